//! The files that decide what CI checks. A repair that changed them could pass without mending anything.

use std::collections::BTreeSet;
use std::path::Path;

use loopwarden_core::lazy_regex;
use loopwarden_git::Repository;
use loopwarden_workspace::Globs;
use serde_json::Value;

use crate::Result;

const FOLDERS: [&str; 6] =
    [".github/workflows", ".github/actions", ".github/scripts", ".circleci", ".buildkite", ".ci"];
const FILES: [&str; 4] = [".gitlab-ci.yml", ".travis.yml", "azure-pipelines.yml", "Jenkinsfile"];

/// The programs that take their commands from a file that CI's settings need not name.
const TASK_RUNNERS: [(&str, &[&str]); 7] = [
    ("make", &["Makefile", "makefile", "GNUmakefile"]),
    ("just", &["justfile", "Justfile", ".justfile"]),
    ("task", &["Taskfile.yml", "Taskfile.yaml"]),
    ("rake", &["Rakefile"]),
    ("tox", &["tox.ini", "tox.toml"]),
    ("nox", &["noxfile.py"]),
    ("pre-commit", &[".pre-commit-config.yaml"]),
];

/// The scripts of a package that run unasked.
const ON_INSTALL: [&str; 2] = ["install", "prepare"];

/// Their scripts are followed, but the rest of that file is a repair's to change.
const PACKAGE_MANAGERS: [&str; 4] = ["npm", "pnpm", "yarn", "bun"];

lazy_regex! {
    // CI may also name the project's own code, which a repair must be free to change.
    SCRIPT = r"(?x) \.(?:sh|bash|ps1)$
        | (?:^|/) (?:\.github|scripts?|ci|tools?|hack|build) / .* \.(?:[cm]?[jt]s|py|rb|pl|php|go|bat|cmd)$
        | ^(?:[^/]*[_-])? (?:lint|check|verify|validate) (?:[_.-][^/]*)? \.(?:[cm]?[jt]s|py|rb|pl|php|go|bat|cmd)$
        | (?:^|/) (?:\.github|scripts?|ci|tools?|hack) / [^./]+ $";
    // Comments, titles, and the files that a linter only reads.
    NOT_RUN = r"(?mx) (?:^|[\ \t])\#.* | ^[\ \t-]*(?:name|description):.*
        | (?:^|[\ \t@]) (?:shellcheck|shfmt|eslint|prettier|biome|ruff|mypy|flake8|pylint|black|node\ --check) \ [^;&|\n]*";
    TARGET = r"^([\w./%\ -]+):(?:[^=]|$)";
    // Without a variable that stands for the checkout.
    WORD = r"(?:\$\w+)?([A-Za-z0-9_./-]+)";
}

/// Patterns for CI's settings at `commit`, for the scripts that those run, and for what the scripts run in turn.
pub(super) fn of(repository: &Repository, commit: &str) -> Result<Vec<String>> {
    let tracked = repository.paths_at(commit)?;
    let tracked: Vec<_> = tracked.iter().filter_map(|it| it.to_str()).collect();
    let is_setting = |it: &&str| {
        FILES.contains(it) || FOLDERS.iter().any(|folder| Path::new(it).starts_with(folder))
    };
    let mut unread: Vec<_> = tracked.iter().copied().filter(is_setting).collect();
    let (mut found, mut kept): (BTreeSet<_>, _) =
        (unread.iter().copied().collect(), BTreeSet::from(FILES));
    let (mut words, mut parts) = (BTreeSet::from(ON_INSTALL.map(String::from)), Vec::new());
    while !unread.is_empty() {
        for file in unread.drain(..) {
            parts.extend(parts_of(file, &repository.file_at(commit, file).unwrap_or_default()));
        }
        while let Some(at) = parts.iter().position(|it| it.is_run(&words)) {
            words.extend(parts.swap_remove(at).words());
        }
        let runs = |program: &str| words.iter().any(|it| it.split('/').next() == Some(program));
        let recipes: Vec<_> =
            TASK_RUNNERS.iter().filter(|it| runs(it.0)).flat_map(|it| it.1).collect();
        kept.extend(recipes.iter().copied());
        let has_packages = PACKAGE_MANAGERS.into_iter().any(runs);
        // Only those that git has, since a build may write files of these names.
        for path in tracked.iter().copied() {
            // A step may run in any folder.
            let mut endings =
                [path].into_iter().chain(path.match_indices('/').map(|it| &path[it.0 + 1..]));
            let is_run = recipes.iter().any(|it| Path::new(path).ends_with(it))
                || endings.any(|it| words.contains(it)) && SCRIPT.is_match(path.as_bytes());
            kept.extend(is_run.then_some(path));
            if (is_run || has_packages && is_package(path)) && found.insert(path) {
                unread.push(path);
            }
        }
    }
    Ok(FOLDERS
        .iter()
        .map(|it| format!("{it}/**"))
        .chain(kept.into_iter().map(Globs::literal))
        .collect())
}

fn is_package(path: &str) -> bool {
    Path::new(path).ends_with("package.json")
}

/// Commands that run together: a package's script, a target, or a whole file.
#[derive(Default)]
struct Part {
    /// With none, it runs whenever its file does.
    names: Vec<String>,
    text: Vec<u8>,
}

fn parts_of(file: &str, text: &[u8]) -> Vec<Part> {
    if is_package(file) {
        let package = serde_json::from_slice::<Value>(text).unwrap_or_default();
        let part = |(name, command): (&String, &Value)| {
            let around = name.strip_prefix("pre").or(name.strip_prefix("post"));
            // `lint:*` runs `lint:css`.
            let names = around.into_iter().chain([&**name]).chain(name.split(':').next());
            Part {
                names: names.map(str::to_owned).collect(),
                text: command.as_str().unwrap_or_default().into(),
            }
        };
        return package["scripts"].as_object().into_iter().flatten().map(part).collect();
    }
    let has_targets =
        TASK_RUNNERS[..2].iter().flat_map(|it| it.1).any(|it| Path::new(file).ends_with(it));
    let (mut parts, mut is_first) = (vec![Part::default()], true);
    for line in text.split_inclusive(|it| *it == b'\n') {
        match TARGET.captures(line).filter(|_| has_targets) {
            Some(target) => {
                let names = String::from_utf8_lossy(&target[1]);
                // The first runs if none is named. `.PHONY` names them all, and runs none.
                let is_default = !names.starts_with('.') && std::mem::take(&mut is_first);
                let names = names.split_whitespace().filter(|_| !is_default).map(str::to_owned);
                parts.push(Part { names: names.collect(), text: line.to_vec() });
            }
            // A variable may be used by any target.
            None if !line.starts_with(b"\t") && !line.starts_with(b" ") => {
                parts[0].text.extend(line)
            }
            None => parts.last_mut().into_iter().for_each(|it| it.text.extend(line)),
        }
    }
    parts
}

impl Part {
    fn is_run(&self, words: &BTreeSet<String>) -> bool {
        self.names.is_empty() || self.names.iter().any(|it| words.contains(it))
    }

    /// The programs, the targets and the paths that it names.
    fn words(&self) -> Vec<String> {
        let commands = NOT_RUN.replace_all(&self.text, &b" "[..]);
        let words =
            WORD.captures_iter(&commands).map(|it| String::from_utf8_lossy(&it[1]).into_owned());
        let is_name = |part: &&str| !["", ".", ".."].contains(part);
        words.map(|it| it.split('/').filter(is_name).collect::<Vec<_>>().join("/")).collect()
    }
}
