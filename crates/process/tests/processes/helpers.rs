//! Short commands that run without a keeper.

use std::process::{Command, Output};

use loopwarden_process::{HelperError, run_helper};

use super::*;

fn helper(
    scene: &Scene,
    script: &str,
    stdin: &[u8],
    timeout: Duration,
) -> Result<Output, HelperError> {
    let mut command = Command::new("sh");
    run_helper(command.args(["-c", script]).current_dir(scene.path("")), stdin, timeout, 2_000_000)
}

#[test]
fn a_helper_can_read_and_write_more_than_a_pipe_holds() {
    let input = vec![b'x'; 1_000_000];
    let output = helper(&Scene::new(), "cat; echo no >&2; exit 4", &input, LONG).unwrap();
    assert_eq!((output.status.code(), &output.stderr[..]), (Some(4), &b"no\n"[..]));
    assert!(output.stdout == input);
}

#[test]
fn a_child_that_holds_the_pipes_is_not_waited_for() {
    let scene = Scene::new();
    let output = helper(&scene, "sleep 600 & echo $! > child; echo done", b"", LONG).unwrap();
    assert_eq!(output.stdout, b"done\n");
    wait_until("the child to end", || !scene.is_alive("child"));
}

#[test]
fn the_deadline_ends_the_whole_group() {
    let scene = Scene::new();
    let script = "trap '' TERM; sleep 600 & echo $! > child; exec >&- 2>&-; wait";
    let error = helper(&scene, script, b"", Duration::from_secs(2)).unwrap_err();
    assert_eq!(error.to_string(), "sh did not finish within 2s");
    wait_until("the child to end", || !scene.is_alive("child"));
}

#[test]
fn endless_output_and_a_missing_program_are_errors() {
    let flood = helper(&Scene::new(), "yes", b"", LONG);
    assert!(matches!(flood, Err(HelperError::TooMuchOutput { .. })));
    let missing = run_helper(&mut Command::new("no-such-helper"), b"", LONG, 0);
    assert!(matches!(missing, Err(HelperError::Spawn { .. })));
}
