//! `watch`, in a real terminal and without one.

use std::io::{Read, Write};

use rustix::process::{Pid, Signal, kill_process};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};
use serde_json::json;

use super::{HOURLY, WORK, wake};
use crate::support::*;

/// An agent that shows a tool and an escape sequence, and waits to be let go in each round.
const PATIENT: &str = r"tool ls; printf '\e]0;retitled\a\e[2Jplain words\n' >&3
until [ -e $SCENE/go$N ]; do sleep 0.1; done; echo $N > sum.txt";

struct Watching {
    terminal: Terminal,
    screen: vt100::Parser,
}

fn screen(rows: u16, columns: u16) -> vt100::Parser {
    let [rows, columns] = [rows, columns].map(|it| it.max(2).try_into().unwrap());
    vt100::Parser::new(rows, columns, 0)
}

impl Watching {
    fn start(sandbox: &Sandbox, args: &[&str]) -> Watching {
        // In a session of its own, or it would take the size of the terminal that runs the tests.
        let mut command = sandbox.command(sandbox.bin.join("setsid"));
        command.args([BINARY, "watch"]).args(args);
        Watching { terminal: Terminal::start(command, 100), screen: screen(24, 100) }
    }

    fn contents(&mut self) -> String {
        let seen = self.terminal.written.len();
        let _ = self.terminal.master.read_to_end(&mut self.terminal.written);
        self.screen.process(&self.terminal.written[seen..]);
        self.screen.screen().contents()
    }

    #[track_caller]
    fn shows(&mut self, words: &str) -> &mut Watching {
        wait_for(words, || self.contents().contains(words));
        self
    }

    fn types(&mut self, keys: &str) -> &mut Watching {
        self.terminal.master.write_all(keys.as_bytes()).unwrap();
        self
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.terminal.process.0), signal).unwrap();
    }

    fn resize(&mut self, rows: u16, columns: u16) -> &mut Watching {
        self.contents();
        // A new screen, so that only what is drawn from now on counts.
        self.screen = screen(rows, columns);
        self.screen.process(b"\x1b[?1049h");
        tcsetwinsize(
            &self.terminal.master,
            Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 },
        )
        .unwrap();
        self.signal(Signal::WINCH);
        self
    }

    #[track_caller]
    fn ends_in_good_order(&mut self) {
        wait_for("the ordinary screen", || {
            (self.contents(), !self.screen.screen().alternate_screen()).1
        });
        assert!(self.terminal.process.0.wait().unwrap().success());
        assert!(!self.screen.screen().hide_cursor());
        assert!(
            tcgetattr(&self.terminal.master)
                .unwrap()
                .local_modes
                .contains(LocalModes::ICANON | LocalModes::ECHO)
        );
    }
}

fn patient_loop(sandbox: &Sandbox) -> Started {
    sandbox.bundle(json!({"maxCostUsd": 5})).worker(PATIENT);
    let started = in_background(&mut sandbox.loopwarden(&["run", BUNDLE]));
    wait_for("the agent", || !sandbox.calls().is_empty());
    started
}

#[test]
fn a_loop_is_followed_and_steered_by_keys() {
    let sandbox = Sandbox::new();
    let mut running = patient_loop(&sandbox);
    let mut watching = Watching::start(&sandbox, &[BUNDLE]);
    watching.shows("round 1 of 8 · agent for").shows("▸ Bash ls").shows("plain words");
    assert!(!String::from_utf8_lossy(&watching.terminal.written).contains("retitled"));

    watching.types("\x1b[200~xy\x1b[201~p").shows("pauses after this round");
    watching.types("hquit?\x7f never\r").shows("The next round gets the hint");
    sandbox.write("../scene/go1", "");
    watching.shows("paused for").shows("FAIL sum: want 5, got 1").shows("$0.25 of $5.00");
    watching.types("r").shows("round 2 of 8").shows("▸ Bash ls");
    has(&sandbox.prompt(2), "quit never");

    watching.types("x").shows("Stop it now?").types("n").shows("q quit");
    assert!(running.0.try_wait().unwrap().is_none());
    watching.types("xy").shows("▲ stopped");
    watching.types("q").ends_in_good_order();
}

#[test]
fn any_size_of_window_is_survived_and_the_state_is_the_last_thing_to_go() {
    let sandbox = Sandbox::new();
    let _running = patient_loop(&sandbox);
    let mut watching = Watching::start(&sandbox, &["sum"]);
    watching.shows("plain words");
    watching.resize(5, 20).shows("● running").shows("q quit");
    assert!(!watching.contents().contains("plain words"));
    for (rows, columns) in [(1, 1), (0, 0), (2, 3), (40, 2), (3, 200)] {
        let before = watching.resize(rows, columns).terminal.written.len();
        wait_for("a redraw", || (watching.contents(), watching.terminal.written.len() > before).1);
    }
    watching.resize(1, 12).shows("● running");
    watching.resize(50, 160).shows("plain words").shows("Esc all jobs");
    assert!(watching.screen.screen().rows(0, 160).last().unwrap().starts_with("q quit"));
    watching.signal(Signal::TERM);
    watching.ends_in_good_order();
}

#[test]
fn everything_is_listed_worst_first_and_a_fleet_can_be_opened_and_told() {
    let sandbox = Sandbox::new();
    sandbox.config(HOURLY).mission([task("a", &[])], json!({"stall_after": "10m"}));
    sandbox.script(
        "terminal",
        "echo on screen $N; until [[ -e $SCENE/go ]]; do sleep 0.1; done; [[ $N == 1 ]] || spin",
    );
    wake(&sandbox, "j", WORK);
    let mut watching = Watching::start(&sandbox, &[]);
    watching.shows("✓ All is well");
    let mut fleet = in_background(&mut sandbox.loopwarden(&RUN_FLEET));
    wake(&sandbox, "j", "echo no luck; exit 1");
    watching.shows("✗ 1 job needs you now").shows("no luck").shows("running");

    watching
        .types("j\r")
        .shows("fleet m")
        .shows("on screen 1")
        .types("hTry again.\r")
        .shows("It is typed once");
    sandbox.write("../scene/go", "");
    wait_for("the message", || sandbox.message("a", 2).contains("Try again."));
    watching.types("xy").shows("stopped on request");
    fleet.0.wait().unwrap();
    watching.types("\x1b").shows("HEARTBEAT").types("\x03").ends_in_good_order();
}

#[test]
fn without_a_terminal_there_is_a_frame_a_pulse_or_a_line_for_each_change() {
    let sandbox = Sandbox::new();
    sandbox.run(&["watch", BUNDLE]).exits(1).says("no loop or fleet called");
    let running = patient_loop(&sandbox);
    let alias = |flag| Ran::of(&mut sandbox.alias("agent-loop", &["watch", BUNDLE, flag])).exits(0);
    wait_for("the tool", || alias("--snapshot").stdout.contains("▸ Bash ls"));
    alias("--pulse").says(": running").says("last output");
    sandbox.run(&["watch", "--snapshot"]).exits(0).says("my repo/sum");

    let following = sandbox
        .loopwarden(&["watch", BUNDLE])
        .stdout(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    sandbox.write("../scene/go1", "");
    wait_for("the second round", || sandbox.calls().len() == 2);
    running.stop(Signal::KILL);
    let lines = String::from_utf8(following.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!(
        ["phase: agent", "round 1 of 8", "round 2 of 8"].map(|it| lines.matches(it).count()),
        [2, 1, 1],
        "{lines}"
    );
    assert!(lines.ends_with(": killed\n") && !lines.contains('\x1b'), "{lines}");
    alias("--pulse").says(": killed");
}

#[test]
fn closing_the_terminal_ends_it() {
    let sandbox = Sandbox::new();
    let mut watching = Watching::start(&sandbox, &[]);
    watching.shows("No job is being watched");
    let Terminal { mut process, master, .. } = watching.terminal;
    drop(master);
    wait_for("its end", || process.0.try_wait().unwrap().is_some());
}
