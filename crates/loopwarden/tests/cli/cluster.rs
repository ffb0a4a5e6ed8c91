//! `cluster` hands over to another program. That one's tests are in `crates/temporal`.

use std::fs;

use crate::support::{BINARY, Ran, Sandbox};

#[test]
fn cluster_hands_over_or_says_what_is_missing() {
    let sandbox = Sandbox::new();
    // A copy, since the real one may have the other program beside it.
    let alone = sandbox.root.join("loopwarden");
    fs::hard_link(BINARY, &alone).unwrap_or_else(|_| _ = sandbox.sh(&format!("cp '{BINARY}' ..")));
    let run = |args: &[&str]| Ran::of(sandbox.command(&alone).args(args));
    run(&["cluster", "status"])
        .exits(1)
        .says("neither beside loopwarden nor on PATH")
        .says("cargo install");

    for place in ["bin/", ""] {
        let file = format!("../{place}loopwarden-temporal");
        sandbox.sh(&format!(
            "printf '#!/bin/sh\\necho \"{place}$*\"; exit 7' > {file}; chmod +x {file}"
        ));
        assert_eq!(run(&["cluster", "--help"]).exits(7).stdout, format!("{place}--help\n"));
    }
    let ran = run(&["--config", "a.toml", "cluster", "submit", "--wait", "--", "-x"]);
    assert_eq!(ran.stdout, "--config a.toml submit --wait -- -x\n");
}
