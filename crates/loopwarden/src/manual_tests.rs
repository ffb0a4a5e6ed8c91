//! Holds the manual and `--help` to the command line as it is.

use std::fs;
use std::path::{Path, PathBuf};

use clap::Command;

use crate::{cli, help};

fn top() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn pages() -> Vec<(PathBuf, String)> {
    let files = ["", "docs", "docs/guides"]
        .into_iter()
        .flat_map(|it| fs::read_dir(top().join(it)).unwrap());
    let files =
        files.map(|it| it.unwrap().path()).filter(|it| it.extension() == Some("md".as_ref()));
    files.map(|file| (file.clone(), fs::read_to_string(file).unwrap())).collect()
}

/// Every command that has none below it, with its full name.
fn leaves(command: &Command, name: &str) -> Vec<(String, Command)> {
    let below = command.get_subcommands().filter(|it| !it.is_hide_set() && it.get_name() != "help");
    let below: Vec<_> =
        below.flat_map(|it| leaves(it, &format!("{name} {}", it.get_name()))).collect();
    if below.is_empty() { vec![(name.to_owned(), command.clone())] } else { below }
}

/// What is wrong with the lines of `text` that start our binary.
fn faults_in(text: &str) -> Vec<String> {
    let text = text.replace("\\\n", " ");
    let lines = text.lines().map(|line| line.trim().trim_start_matches("$ "));
    let fault = |line: &str| {
        let words = shlex::split(line).unwrap_or_else(|| panic!("{line}"));
        let words = words
            .into_iter()
            .take_while(|word| !["|", ">", ">>", "<", "&", "&&"].contains(&&**word));
        let error = cli::command().try_get_matches_from(words).err()?;
        error.use_stderr().then(|| format!("{line}\n{error}"))
    };
    lines.filter(|line| line.starts_with("loopwarden ")).filter_map(fault).collect()
}

#[test]
fn every_command_is_in_a_group_and_has_an_example_that_parses() {
    let command = cli::command();
    let mut grouped: Vec<_> =
        help::GROUPS.iter().flat_map(|(_, names)| names.iter().copied()).collect();
    let mut names: Vec<_> = command.get_subcommands().map(Command::get_name).collect();
    grouped.sort_unstable();
    names.sort_unstable();
    assert_eq!(grouped, names);
    for (name, leaf) in leaves(&command, "loopwarden") {
        let after = leaf.get_after_help().map(ToString::to_string).unwrap_or_default();
        assert!(after.contains(&name), "{name} has no example");
        assert_eq!(faults_in(&after), [""; 0]);
    }
}

#[test]
fn every_command_in_the_manual_parses() {
    for (file, page) in pages() {
        let blocks = page.split("```").skip(1).step_by(2);
        let scripts = blocks.filter(|it| it.starts_with("sh") || it.starts_with("console"));
        assert_eq!(faults_in(&scripts.collect::<String>()), [""; 0], "{}", file.display());
    }
}

#[test]
fn every_link_in_the_manual_leads_somewhere() {
    let anchor = |line: &str| {
        let title = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        title.replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "")
    };
    let mut broken = Vec::new();
    for (file, page) in pages() {
        let targets = page.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for target in targets.filter(|it| !it.contains("://")) {
            let (path, place) = target.split_once('#').unwrap_or((target, ""));
            let path = if path.is_empty() { file.clone() } else { file.with_file_name(path) };
            let text = fs::read_to_string(&path).unwrap_or_default();
            let mut headings = text.lines().filter(|it| it.starts_with('#'));
            if !path.exists() || !place.is_empty() && !headings.any(|it| anchor(it) == place) {
                broken.push(format!("{}: {target}", file.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn the_command_reference_is_current_like_the_schemas() {
    let mut page = "# Commands\n\nThis is what `loopwarden help COMMAND` prints. Every command also takes `--config PATH`.\n".to_owned();
    for (title, names) in help::GROUPS {
        page += &format!("\n## {title}\n");
        for name in *names {
            for (name, leaf) in leaves(cli::command().find_subcommand(name).unwrap(), name) {
                let mut leaf = leaf
                    .bin_name(format!("loopwarden {name}"))
                    .term_width(100)
                    .disable_help_flag(true);
                page += &format!(
                    "\n### {name}\n\n```text\n{}\n```\n",
                    leaf.render_help().to_string().trim_end()
                );
            }
        }
    }
    let file = top().join("docs/commands.md");
    if std::env::var_os("UPDATE_SCHEMAS").is_some() {
        fs::write(&file, &page).unwrap();
    }
    assert!(fs::read_to_string(file).unwrap() == page, "run this test with UPDATE_SCHEMAS=1");
}
