//! Knows which files are tests, and which tell the test runner what to do.

use std::path::Path;

use super::protect::is_in_cache;
use super::runner_config::Shared;

const TEST_FOLDERS: &[&str] = &[
    "test",
    "tests",
    "spec",
    "specs",
    "e2e",
    "testdata",
    "__tests__",
    "__snapshots__",
    "__mocks__",
    "__fixtures__",
    "integration_tests",
    "unit_tests",
    "cypress",
];
const RUNNER_FILES: &[&str] = &[
    "conftest.py",
    "pytest.ini",
    ".pytest.ini",
    "pytest.toml",
    ".pytest.toml",
    "tox.ini",
    "noxfile.py",
    ".coveragerc",
    ".rspec",
    "phpunit.xml",
    "phpunit.xml.dist",
    "nextest.toml",
    "bunfig.toml",
    ".npmrc",
    "setup_suite.bash",
    // Python imports these ahead of, or in place of, the real runner.
    "sitecustomize.py",
    "usercustomize.py",
    "pytest.py",
    "unittest.py",
];
const RUNNER_PREFIXES: &[&str] = &[
    "jest.config.",
    "jest.setup.",
    "vitest.config.",
    "vitest.setup.",
    "vitest.workspace.",
    "setuptests.",
    ".mocharc.",
    "playwright.config.",
    "cypress.config.",
    "karma.conf.",
    "ava.config.",
];
/// Task files, and the word in a check that shows one to be its runner.
const TASK_FILES: &[(&str, &str)] = &[
    ("makefile", "make"),
    ("gnumakefile", "make"),
    ("justfile", "just"),
    (".justfile", "just"),
    ("taskfile.yml", "task"),
    ("taskfile.yaml", "task"),
    ("rakefile", "rake"),
];
/// A script that the check names is part of it if its name has one of these words.
const CHECKING_WORDS: &[&str] =
    &["check", "checks", "verify", "test", "tests", "runtests", "ci", "smoke"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// May be added. A green must survive the undoing of any other change.
    Test,
    /// Adding one is a change like any other, since it alters how existing tests run.
    RunnerConfig,
    /// Holds the runner's configuration beside things that are the agent's to change.
    Shared(Shared),
}

/// Tells files' roles, for a check that consists of `commands`.
pub struct Layout {
    words: Vec<String>,
    /// Scripts that are a whole command by themselves.
    whole_checks: Vec<String>,
}

impl Layout {
    /// `commands` are the check's command lines, and `scripts` the text of scripts that they run.
    pub fn new(commands: &[&str], scripts: &[String]) -> Layout {
        let words_of = |text: &str| -> Vec<String> {
            let words = text.split(|c: char| c.is_whitespace() || ";&|()<>'\"`".contains(c));
            words
                .filter(|it| !it.is_empty())
                .map(|it| it.trim_start_matches("./").to_owned())
                .collect()
        };
        let whole_checks = commands.iter().filter_map(|command| match &words_of(command)[..] {
            [script] => Some(script.clone()),
            [shell, script] if ["sh", "bash", "zsh"].contains(&&**shell) => Some(script.clone()),
            _ => None,
        });
        let texts = commands.iter().copied().chain(scripts.iter().map(String::as_str));
        Layout { whole_checks: whole_checks.collect(), words: texts.flat_map(words_of).collect() }
    }

    /// `path` is relative to the loop's root.
    pub fn role(&self, path: &Path) -> Option<Role> {
        if is_in_cache(path) {
            return None;
        }
        let exact_name = path.file_name()?.to_string_lossy();
        let name = exact_name.to_lowercase();
        if let Some(shared) = Shared::named(&name) {
            return Some(Role::Shared(shared));
        }
        if self.is_runner_config(path, &name) {
            return Some(Role::RunnerConfig);
        }
        let mut folders = path.parent()?.iter().map(|it| it.to_string_lossy().to_lowercase());
        let is_test = folders.any(|folder| TEST_FOLDERS.contains(&&*folder))
            || is_test_name(&exact_name)
            || self.is_check_script(path, &name);
        is_test.then_some(Role::Test)
    }

    fn is_runner_config(&self, path: &Path, name: &str) -> bool {
        let is_used = |tool: &str| self.words.iter().any(|word| word == tool);
        RUNNER_FILES.contains(&name)
            || RUNNER_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
            || [".cargo/config.toml", ".cargo/config"].iter().any(|it| path.ends_with(it))
            || TASK_FILES.iter().any(|(file, tool)| *file == name && is_used(tool))
    }

    fn is_check_script(&self, path: &Path, name: &str) -> bool {
        let is_this = |word: &String| Path::new(word) == path;
        let stem = name.split('.').next().unwrap_or_default();
        let sounds_like_one = stem.split(['-', '_']).any(|word| CHECKING_WORDS.contains(&word));
        self.whole_checks.iter().any(is_this) || sounds_like_one && self.words.iter().any(is_this)
    }
}

fn is_test_name(name: &str) -> bool {
    let Some((stem, extension)) = name.rsplit_once('.') else { return false };
    let lower = stem.to_lowercase();
    let mut words = lower.split(['.', '_', '-']);
    let (first, last) = (words.next().unwrap_or_default(), words.next_back());
    ["bats", "snap", "t"].contains(&extension)
        || ["test", "tests"].contains(&first)
        || last.is_some_and(|last| ["test", "tests", "spec", "cy"].contains(&last))
        || ["Test", "Tests", "Spec"].iter().any(|suffix| stem.ends_with(suffix))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn role(command: &str, path: &str) -> Option<Role> {
        Layout::new(&[command], &[]).role(Path::new(path))
    }

    #[test]
    fn the_usual_layouts_are_known() {
        let tests = "test_calc.py pkg/calc_test.py app/tests.py src/sum.test.tsx a/b.spec.js \
            __tests__/a.js sum_test.go pkg/testdata/want.json crates/x/tests/it.rs src/tests.rs \
            test.sh run-tests.sh cli.bats spec/a_spec.rb src/SumTest.java Tests/Sum.swift";
        for path in tests.split_whitespace() {
            assert_eq!(role("true", path), Some(Role::Test), "{path}");
        }
        for path in ["conftest.py", "tests/conftest.py", "jest.config.ts", ".cargo/config.toml"] {
            assert_eq!(role("true", path), Some(Role::RunnerConfig), "{path}");
        }
    }

    #[test]
    fn source_that_only_sounds_like_a_test_is_the_agents() {
        let source = "src/latest.py contest.go src/attest/a.rs spec.md testing.py Makefile \
            tests/__pycache__/test_a.pyc check.py";
        for path in source.split_whitespace() {
            assert_eq!(role("pytest", path), None, "{path}");
        }
    }

    #[test]
    fn the_checks_own_scripts_count_but_not_the_program_that_it_runs() {
        assert_eq!(role("make -s test", "Makefile"), Some(Role::RunnerConfig));
        assert_eq!(role("python3 ./tools/check_sum.py -v", "tools/check_sum.py"), Some(Role::Test));
        assert_eq!(role("bash gate.sh", "gate.sh"), Some(Role::Test));
        assert_eq!(role("sh greet.sh | grep hello", "greet.sh"), None);
        assert_eq!(role("python3 main.py", "main.py"), None);
    }
}
