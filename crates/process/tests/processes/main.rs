//! The supervisor against real processes.
#![cfg(unix)]

mod deaths;
mod helpers;
mod steps;
mod terminals;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use loopwarden_core::record::Ending;
use loopwarden_process::{Capture, Interrupt, Launch, Supervisor};

const PROGRAM: &str = env!("CARGO_BIN_EXE_test-supervisor");
const LONG: Duration = Duration::from_secs(60);
/// Leaves an orphan in a session of its own, deaf to polite signals and holding the pipes.
const STRAY: &str = r#"(setsid sh -c 'trap "" INT TERM; echo $$ > stray; exec sleep 60' &)
    until [ -s stray ]; do sleep 0.01; done"#;

struct Scene(tempfile::TempDir);

impl Scene {
    fn new() -> Scene {
        Scene(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn shell(&self, script: &str) -> Launch {
        Launch::shell(script, self.0.path(), LONG)
    }

    fn script(&self, name: &str, text: &str) {
        // Written by another process, or a test forking meanwhile could make the file busy.
        let mut write = self.shell(&format!("cat > {name}; chmod +x {name}"));
        write.stdin = loopwarden_process::Input::Bytes(text.into());
        assert!(run(&write).0.is_success());
    }

    /// Waits for a script to write its process id to this file.
    fn pid(&self, name: &str) -> i32 {
        let read = || std::fs::read_to_string(self.path(name)).ok()?.trim().parse().ok();
        wait_until(name, || read().is_some());
        read().unwrap()
    }

    fn is_alive(&self, name: &str) -> bool {
        let status = std::fs::read_to_string(format!("/proc/{}/stat", self.pid(name)));
        status.is_ok_and(|status| !status.contains(") Z "))
    }
}

fn supervisor() -> Supervisor {
    Supervisor::new(PROGRAM.into(), Interrupt::default())
}

fn run(launch: &Launch) -> (Ending, String) {
    let mut output = Capture::new(4096);
    (supervisor().run(launch, &mut output).ending, output.text())
}

fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(30), "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}
