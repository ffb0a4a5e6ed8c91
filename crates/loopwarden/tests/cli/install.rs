//! The other names, the man pages and the completions.

use crate::support::*;

#[test]
fn link_adds_the_old_names_and_replaces_nothing_unasked() {
    let sandbox = Sandbox::new();
    sandbox.write("../bin/loopguard", "the old tool");
    sandbox.run(&["link", "../bin"]).exits(1).says("--force");
    assert!(!sandbox.exists("../bin/agent-loop"));
    sandbox.run(&["link", "../bin", "--force"]).exits(0).says("12 names");
    sandbox.run(&["link", "../bin"]).exits(0).says("0 names");
    assert_eq!(sandbox.read("../bin/loopguard.old"), "the old tool");
    has(&sandbox.sh("loopguard --help"), "--stale-after");
    has(&sandbox.sh("agent-loop -v run --help"), "--max-cost");
    assert_eq!(sandbox.sh("agent-loop --version"), sandbox.run(&["--version"]).stdout);
    has(&sandbox.sh("agent-loop-batch --help"), "--skip-sync");
}

#[test]
fn bash_completes_commands_and_each_has_a_man_page() {
    let sandbox = Sandbox::new();
    sandbox.write("../completions", sandbox.run(&["completions", "bash"]).exits(0).stdout);
    let complete = ". ../completions; COMP_WORDS=(loopwarden rest); COMP_CWORD=1; _loopwarden loopwarden rest loopwarden; echo $COMPREPLY";
    assert_eq!(sandbox.sh(complete), "restore\n");
    sandbox.run(&["man", "../man1"]).exits(0);
    has(&sandbox.read("../man1/loopwarden.1"), "SUBCOMMANDS");
    has(&sandbox.read("../man1/loopwarden-fleet-run.1"), r"\-\-detach");
}
