//! The files that decide what CI checks. A repair that changed them could pass without mending anything.

use std::collections::BTreeSet;

use loopwarden_core::lazy_regex;
use loopwarden_git::Repository;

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

const WORD: &str = r"[A-Za-z0-9_./-]+";

lazy_regex! {
    // A workflow may also name the project's own code, which a repair must be free to change.
    SCRIPT = r"(?x) \.(?:sh|bash|ps1)$
        | (?: (?:^|/) (?:\.github|scripts?|ci|tools?|hack|build) / | (?:^|[/_-]) (?:lint|check|verify|validate) [^/]*? )
          .* \.(?:[cm]?[jt]s|py|rb|pl|php|go|bat|cmd)$
        | ^(?:\.github|scripts?|ci|tools?|hack) / [^./]+ $";
}

/// Patterns for CI's settings at `commit`, and for the scripts that those run.
pub(super) fn of(repository: &Repository, commit: &str) -> Result<Vec<String>> {
    let words = repository.search(commit, WORD, &[&FOLDERS[..], &FILES].concat())?;
    let words: BTreeSet<_> = words.iter().map(|it| it.trim_start_matches("./")).collect();
    let is_script =
        |it: &&str| !it.starts_with('/') && !it.contains("..") && SCRIPT.is_match(it.as_bytes());
    let is_run = |runner| words.iter().any(|it| it.split('/').next() == Some(runner));
    let names: Vec<_> = TASK_RUNNERS.iter().filter(|it| is_run(it.0)).flat_map(|it| it.1).collect();
    // Not by a pattern, since a build may write files of these names.
    let tracked = repository.paths_at(commit)?;
    let nested = tracked.iter().filter(|path| names.iter().any(|it| path.ends_with(it)));
    let nested = nested.filter_map(|it| it.to_str()).filter(|it| !it.contains(['[', '{', '\\']));
    let scripts = words.iter().copied().filter(is_script);
    let files = FILES.into_iter().chain(scripts).chain(names.iter().map(|it| **it)).chain(nested);
    Ok(FOLDERS.iter().map(|it| format!("{it}/**")).chain(files.map(str::to_owned)).collect())
}
