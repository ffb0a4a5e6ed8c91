//! Steps that run in a pseudo-terminal.

use loopwarden_process::{Input, Terminal};

use super::*;

fn in_terminal(scene: &Scene, script: &str) -> (Terminal, Launch) {
    let (terminal, mut launch) = (Terminal::open(30, 90).unwrap(), scene.shell(script));
    launch.stdin = Input::Terminal(terminal.clone());
    (terminal, launch)
}

#[test]
fn a_step_owns_its_terminal_and_its_last_words_arrive() {
    let scene = Scene::new();
    let (terminal, launch) =
        in_terminal(&scene, "read word </dev/tty; stty size; echo got $word >&2; exit 3");
    terminal.press(b"hello\r").unwrap();
    assert_eq!(run(&launch), (Ending::Exited(3), "hello\r\n30 90\r\ngot hello\r\n".into()));
}

#[test]
fn nothing_outlives_a_step_that_is_killed_in_its_terminal() {
    let scene = Scene::new();
    let (_terminal, launch) = in_terminal(&scene, &format!("{STRAY}; kill -9 $$"));
    assert_eq!(run(&launch).0, Ending::Signalled(9));
    assert!(!scene.is_alive("stray"));
}

#[test]
#[cfg(target_os = "linux")]
fn a_busy_child_shows_in_the_terminals_processes() {
    let scene = Scene::new();
    let (terminal, launch) =
        in_terminal(&scene, "sh -c 'echo $$ > busy; until [ -e stop ]; do :; done'; true");
    let step = std::thread::spawn(move || run(&launch).0);
    let busy = scene.pid("busy");
    wait_until("CPU time", || {
        terminal.processes().iter().any(|it| it.0 == busy && !it.1.is_zero())
    });
    std::fs::write(scene.path("stop"), "").unwrap();
    assert!(step.join().unwrap().is_success());
}
