//! What a repair of CI may change.

use serde_json::json;

use super::delivery::deliver;
use super::github::GitHub;
use super::*;

#[test]
fn ci_is_repaired_three_times_at_most_and_never_by_changing_the_workflow() {
    let sandbox = project(
        "- [ ] A\n",
        &format!(
            "{DO}; [ $N != 2 ] || echo off | tee lint.sh scripts/style.py > .github/workflows/ci.yml"
        ),
    );
    let github = GitHub::start(
        sandbox
            .write(".github/workflows/ci.yml", "run: sh ./lint.sh; python scripts/style.py\n")
            .write("scripts/style.py", "on\n")
            .write("lint.sh", "on\n")
            .commit(),
    );
    github.state().conclusions = vec!["failure".into()];
    let ended = deliver(&sandbox, &github, &[], 2);
    assert_eq!(
        (&ended["pull_request"]["ci"], sandbox.calls().len(), statuses(&ended)),
        (&json!("failed"), 4, vec!["done"])
    );
    assert!(
        sandbox.prompt(2).contains("\nthe licence is missing")
            && !sandbox.prompt(2).contains("cleaning up")
    );
    assert_eq!(
        sandbox.sh("git --git-dir=../origin show loopwarden/todo:.github/workflows/ci.yml loopwarden/todo:lint.sh loopwarden/todo:scripts/style.py"), "run: sh ./lint.sh; python scripts/style.py\non\non\n"
    );
}

/// Whether a repair that writes `text` to `file` lands, where CI has the one `step`.
fn lands(step: &str, file: &str, text: &str) -> bool {
    let sandbox = project("- [ ] A\n", &format!("[ $N = 1 ] && {DO} || cp $SCENE/repair {file}"));
    for file in [
        "web/ci/lint.sh",
        "scripts/migrate.js",
        "scripts/style",
        "tools/types.py",
        "src/checkout.js",
        "justfile",
        "ruff.toml",
    ] {
        sandbox.write(file, "on\n");
    }
    sandbox
        .write("web/Makefile", ".PHONY: lint db\nall:\nlint: types\ntypes:\n\tpython ../tools/types.py\ndb:\n\tnode ../scripts/migrate.js\n")
        .write("../scene/repair", text);
    sandbox.write(
        "package.json",
        json!({"scripts": {"lint": "./scripts/style", "migrate": "node scripts/migrate.js"}})
            .to_string(),
    );
    let github = GitHub::start(sandbox.write(".gitlab-ci.yml", format!("run: {step}\n")).commit());
    github.state().conclusions = vec!["failure".into()];
    deliver(&sandbox, &github, &["--max-iterations", "1", "--ci-timeout", "0s"], 2);
    subjects(&sandbox).len() > 1
}

#[test]
fn a_repair_may_not_change_what_ci_runs_at_any_remove() {
    for (step, file) in [
        ("make -C web lint", "web/Makefile"),
        ("make -C web lint", "tools/types.py"),
        ("npm run lint", "scripts/style"),
        ("cd web && ./ci/lint.sh", "web/ci/lint.sh"),
        ("$WORKSPACE/web/ci/lint.sh", "web/ci/lint.sh"),
    ] {
        assert!(!lands(step, file, "off\n"), "{step}");
    }
}

#[test]
fn a_repair_may_not_loosen_the_rules_or_the_tests() {
    for (file, text) in [
        ("package.json", r#"{"scripts": {"lint": "true"}}"#),
        ("ruff.toml", "exclude = ['*']\n"),
        // A backslash changes a pattern, so it is no matter of layout.
        ("ruff.toml", "\\on\n"),
        ("src/checkout.js", "// eslint-disable\non\n"),
        ("tests/sum.sh", "true\n"),
        ("conftest.py", "collect_ignore = ['tests']\n"),
    ] {
        assert!(!lands("lint", file, text), "{file}");
    }
}

#[test]
fn a_repair_may_change_what_ci_only_checks_or_mentions() {
    assert!(lands("node --check src/checkout.js", "src/checkout.js", "off\n"));
    let step = "npm run lint; make -C web lint; eslint scripts/migrate.js";
    assert!(lands(step, "scripts/migrate.js", "off\n"));
    assert!(lands("lint", "ruff.toml", " on\n"));
    assert!(lands("docker build . # just in case", "justfile", "off\n"));
}
