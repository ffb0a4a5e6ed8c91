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

/// Their scripts are followed, but the rest of that file is a repair's to change.
const PACKAGE_MANAGERS: [&str; 4] = ["npm", "pnpm", "yarn", "bun"];

lazy_regex! {
    // CI may also name the project's own code, which a repair must be free to change.
    SCRIPT = r"(?x) \.(?:sh|bash|ps1)$
        | (?:^|/) (?:\.github|scripts?|ci|tools?|hack|build) / .* \.(?:[cm]?[jt]s|py|rb|pl|php|go|bat|cmd)$
        | ^(?:[^/]*[_-])? (?:lint|check|verify|validate) (?:[_.-][^/]*)? \.(?:[cm]?[jt]s|py|rb|pl|php|go|bat|cmd)$
        | (?:^|/) (?:\.github|scripts?|ci|tools?|hack) / [^./]+ $";
    PROSE = r"(?m)(?:^|[ \t])#.*|^[ \t-]*(?:name|description):.*";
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
    while let Some(file) = unread.pop() {
        let words = words_of(file, &repository.file_at(commit, file).unwrap_or_default());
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

/// The programs and the paths that a file's commands name.
fn words_of(file: &str, text: &[u8]) -> BTreeSet<String> {
    let commands = match is_package(file) {
        true => serde_json::from_slice::<Value>(text).unwrap_or_default()["scripts"]
            .to_string()
            .into_bytes(),
        false => PROSE.replace_all(text, &b""[..]).into_owned(),
    };
    let words =
        WORD.captures_iter(&commands).map(|it| String::from_utf8_lossy(&it[1]).into_owned());
    words
        .map(|it| {
            it.split('/')
                .filter(|part| !["", ".", ".."].contains(part))
                .collect::<Vec<_>>()
                .join("/")
        })
        .collect()
}
