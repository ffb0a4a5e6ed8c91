//! A list of five tasks in an npm project, through each real CLI, to a pull request.

use serde_json::json;

use crate::github::{GitHub, TOKEN, issue, written};
use crate::openapi::Description;
use crate::stage::Stage;
use crate::support::*;

const OPERATIONS: [(&str, &str, u32); 5] = [
    ("add", "+", 8),
    ("subtract", "-", 4),
    ("multiply", "*", 12),
    ("divide", "/", 3),
    ("power", "**", 36),
];

fn delivers(runtime: &str, key: &str) {
    let pass = json!({"summary": "Read.", "risk": "low", "verdict": "PASS", "blockers": []});
    let verdict = match runtime {
        "claude" => json!({"tool": "StructuredOutput", "input": pass}),
        _ => json!({"say": pass.to_string()}),
    };
    let task =
        |command: String| [json!({"shell": command}), json!({"say": "Done."}), verdict.clone()];
    let of_operation = |(name, sign, result)| {
        task(format!(
            "echo \"module.exports = (a, b) => require('exact')(a {sign} b)\" > {name}.js && \
             echo \"require('node:test')('{name}', () => require('assert').equal(require('./{name}')(6, 2), {result}))\" > {name}.test.js && \
             npm test; echo \"TOKEN($GH_TOKEN)\"; touch ~/escaped"
        ))
    };
    let steps: Vec<_> = OPERATIONS
        .map(of_operation)
        .into_iter()
        .chain([task("echo MIT > LICENCE".into())])
        .flatten()
        .collect();
    let stage = Stage::new(json!({"steps": steps}));
    stage.codex_home(".codex");
    let sandbox =
        stage.sandbox.write("TODO.md", OPERATIONS.map(|it| format!("- [ ] {}\n", it.0)).concat());
    sandbox.write(
        "package.json",
        json!({"scripts": {"test": "node --test"}, "dependencies": {"exact": "1"}}).to_string(),
    );
    sandbox
        .write("exact.test.js", "require('node:test')('exact', () => require('exact')(1))\n")
        .write(".gitignore", "node_modules/\n");
    sandbox.write("node_modules/exact/index.js", "module.exports = (it) => it\n").commit();
    let github = GitHub::start(sandbox);
    github.state().conclusions = vec!["failure".into(), "success".into()];
    let work = |source, flag| {
        let mut command = stage.command(BINARY);
        command.args([
            "work",
            source,
            "--verify",
            "npm test",
            "--runtime",
            runtime,
            "--max-cost",
            "20",
            flag,
        ]);
        Ran::of(github.point(&mut command).env(key, "made-up")).exits(0)
    };
    work("TODO.md", "--pr").says("5 of 5 tasks done").says("CI passed").says("Sandbox: bubblewrap");
    assert_eq!(
        sandbox
            .sh("git --git-dir=../origin log --reverse --format=%s main..loopwarden/todo | xargs"),
        "add subtract multiply divide power Fix CI: lint\n"
    );
    let requests = stage.requests();
    assert!(
        requests.contains("the licence is missing")
            && requests.contains("TOKEN()")
            && !requests.contains(TOKEN)
    );
    assert!(
        !sandbox.exists("../escaped") && !github.body().contains("unread"),
        "{}",
        github.body()
    );

    // These make the rest of our calls.
    github.state().issues = vec![issue(1, "One", "", true)];
    github.state().comments = ["issues/1/comments", "pulls/7/comments", "pulls/7/reviews"]
        .map(|it| (it, written(1, "No", false)))
        .into();
    work("TODO.md", "--pr");
    work("github:agent", "--dry-run");
    let (description, exchanges) = (Description::read(), github.state().exchanges.clone());
    for (request, status, reply) in &exchanges {
        assert_eq!(
            description.check(request, *status, reply),
            Ok(()),
            "{} {}",
            request.method,
            request.target
        );
    }
    assert!(description.check(&exchanges[0].0, 200, &json!({"made_up": 1})).is_err());
}

#[test]
#[ignore = "live: scripts/live-tests"]
fn claude_takes_a_list_to_a_pull_request() {
    delivers("claude", "ANTHROPIC_API_KEY");
}

#[test]
#[ignore = "live: scripts/live-tests"]
fn codex_takes_a_list_to_a_pull_request() {
    delivers("codex", "CODEX_API_KEY");
}

#[test]
#[ignore = "live: scripts/live-tests"]
fn a_dead_key_is_found_before_detaching() {
    let error = json!({"type": "authentication_error", "code": "invalid_api_key", "message": "Incorrect API key provided."});
    for (runtime, key, model) in
        [("claude", "ANTHROPIC_API_KEY", "sonnet"), ("codex", "CODEX_API_KEY", "gpt-5.5")]
    {
        let stage = Stage::new(json!({"steps": [{"status": 401, "body": {"error": error}}]}));
        stage.codex_home(".codex");
        stage.sandbox.write("TODO.md", "- [ ] A\n").commit();
        let mut command = stage.command(BINARY);
        command.args(["work", "TODO.md", "--verify", "true", "--detach", "--runtime", runtime]);
        // With one model for both, the worker's first call is the only trial.
        command.args(["--model", model, "--review-model", model]);
        Ran::of(command.env(key, "made-up")).exits(2).says("no account can sign in");
    }
}
