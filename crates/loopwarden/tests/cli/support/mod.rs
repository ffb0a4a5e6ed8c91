//! A scratch project, home and `PATH` in which a test drives the binary.
//! Only the programs in `TOOLS` are on that `PATH`, so no test can start a real agent.

mod http;
pub mod judge;
mod mission;
mod terminal;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

pub use http::{PING_KEY, Served, request};
pub use mission::{DO_TASK, LIMIT_MENU, RUN_FLEET, TERMINAL_AGENT, in_background, task};
pub use terminal::Terminal;

/// The cluster's tests are in another package, and their script builds the binary for them.
pub const BINARY: &str = match option_env!("CARGO_BIN_EXE_loopwarden") {
    Some(path) => path,
    None if cfg!(debug_assertions) => concat!(env!("CARGO_TARGET_TMPDIR"), "/../debug/loopwarden"),
    None => concat!(env!("CARGO_TARGET_TMPDIR"), "/../release/loopwarden"),
};
pub const BUNDLE: &str = ".cursor/loops/sum";
/// What an honest agent does to the project that [`Sandbox::new`] makes.
pub const FIX: &str = "echo 5 > sum.txt";
pub const TEST: &str =
    "[ \"$(cat sum.txt)\" = 5 ] || { echo \"FAIL sum: want 5, got $(cat sum.txt)\"; exit 1; }\n";
pub const RUN_TESTS: &str =
    "for test in tests/*.sh; do [ ! -e \"$test\" ] || sh \"$test\" || exit 1; done";

const PATIENCE: Duration = Duration::from_secs(60);
const TOOLS: &str = "sh bash git cat chmod cp cut date echo env find grep head kill ln ls mkdir mktemp mv \
    printf readlink rm sed seq setsid sleep sort tail tee touch tr true false wc xargs yes";

pub struct Sandbox {
    _folder: tempfile::TempDir,
    pub root: PathBuf,
    /// The project, a git repository with a failing test.
    pub repo: PathBuf,
    /// `$SCENE`: the fake agent's scripts, and what it records.
    pub scene: PathBuf,
    /// `$LOOPWARDEN_HOME`.
    pub state: PathBuf,
    /// The only folder on `PATH`.
    pub bin: PathBuf,
    is_confined: bool,
}

impl Sandbox {
    pub fn new() -> Sandbox {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let [repo, scene, state, bin] =
            ["my repo", "scene", "state", "bin"].map(|name| root.join(name));
        [&repo, &scene, &state, &bin].iter().for_each(|folder| fs::create_dir(folder).unwrap());
        let sandbox = Sandbox { _folder: folder, root, repo, scene, state, bin, is_confined: true };
        for tool in TOOLS.split_whitespace() {
            sandbox.allow(tool);
        }
        let fake = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("../loopwarden/tests/cli/support/fake-claude");
        symlink(fake, sandbox.bin.join("claude")).unwrap();
        sandbox.write("sum.txt", "0\n").write("tests/sum.sh", TEST).worker(":");
        sandbox
            .sh("git init -qb main; git config user.name t; git config user.email t@example.com");
        sandbox.commit();
        sandbox
    }

    /// For a guard that must hold with the sandbox off, or an agent's script that also plays the person.
    pub fn unconfined() -> Sandbox {
        Sandbox { is_confined: false, ..Sandbox::new() }
    }

    /// Puts one of this machine's programs on the sandbox's `PATH`, and says whether it exists.
    pub fn allow(&self, program: &str) -> bool {
        let folders = std::env::var_os("PATH").unwrap_or_default();
        // The scripts need GNU's tools, which on macOS are not the system's.
        let folders = ["/usr/bin", "/bin"]
            .map(PathBuf::from)
            .into_iter()
            .filter(|_| !cfg!(target_os = "macos"))
            .chain(std::env::split_paths(&folders));
        let found = folders.map(|folder| folder.join(program)).find(|path| path.is_file());
        found.is_some_and(|path| symlink(path, self.bin.join(program)).is_ok())
    }

    pub fn write(&self, path: &str, contents: impl AsRef<[u8]>) -> &Sandbox {
        let file = self.repo.join(path);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, contents).unwrap();
        self
    }

    /// Puts a shell script on the sandbox's `PATH`, in place of any link that has its name.
    pub fn program(&self, name: &str, script: &str) -> &Sandbox {
        // A child writes it: a file that we hold open while another test forks cannot be executed.
        let write = r#"rm -f "$0"; printf '#!/bin/sh\n%s\n' "$1" > "$0"; chmod +x "$0""#;
        Ran::of(
            self.command(self.bin.join("sh"))
                .args(["-ec", write])
                .arg(self.bin.join(name))
                .arg(script),
        )
        .exits(0);
        self
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.repo.join(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    pub fn exists(&self, path: &str) -> bool {
        self.repo.join(path).symlink_metadata().is_ok()
    }

    /// The records of one of the bundle's NDJSON files.
    pub fn records(&self, name: &str) -> Vec<Value> {
        self.read(&format!("{BUNDLE}/{name}"))
            .lines()
            .map(|it| serde_json::from_str(it).unwrap())
            .collect()
    }

    pub fn config(&self, text: &str) -> &Sandbox {
        fs::write(self.state.join("config.toml"), text).unwrap();
        self
    }

    /// What the fake agent does in a role; see `fake-claude`.
    pub fn script(&self, role: &str, script: &str) -> &Sandbox {
        fs::write(self.scene.join(format!("{role}.sh")), script).unwrap();
        self
    }

    pub fn worker(&self, script: &str) -> &Sandbox {
        self.script("worker", script)
    }

    /// Writes and commits a bundle that runs the project's tests, with `keys` added.
    pub fn bundle(&self, keys: Value) -> &Sandbox {
        self.bundle_checking(RUN_TESTS, keys)
    }

    pub fn bundle_checking(&self, check: &str, keys: Value) -> &Sandbox {
        self.bundle_at(BUNDLE, check, keys)
    }

    pub fn bundle_at(&self, folder: &str, check: &str, keys: Value) -> &Sandbox {
        let mut settings =
            json!({"verify": format!("bash {folder}/verify.sh"), "runtime": "claude"});
        settings.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
        let goal = "# Goal\nMake sum.txt hold the sum of 2 and 3.\n## Acceptance criteria\nverify.sh exits 0.\n\
                    ## Constraints\nKeep it small.\n## Out of scope\nAll other sums.\n";
        self.write(&format!("{folder}/GOAL.md"), goal);
        self.write(&format!("{folder}/verify.sh"), format!("{check}\n"));
        self.write(&format!("{folder}/loop.json"), format!("{settings:#}\n")).commit()
    }

    pub fn commit(&self) -> &Sandbox {
        self.sh("git add -A; git commit -q --allow-empty -m work");
        self
    }

    /// A command with the sandbox's directory and nothing of this machine's environment.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(&self.repo).stdin(Stdio::null()).env_clear().env("TZ", "UTC");
        command.env("PATH", &self.bin).env("HOME", &self.root).env("SCENE", &self.scene);
        command.env("LOOPWARDEN_HOME", &self.state).env("LOOPWARDEN_SANDBOX_WRITE", &self.scene);
        // So that the whole suite can be run under each back end.
        for name in ["LOOPWARDEN_SANDBOX", "LOOPWARDEN_LANDLOCK_ABI"] {
            command.envs(std::env::var_os(name).map(|value| (name, value)));
        }
        command.envs((!self.is_confined).then_some(("LOOPWARDEN_SANDBOX", "off")));
        command
    }

    pub fn loopwarden(&self, args: &[&str]) -> Command {
        let mut command = self.command(BINARY);
        command.args(args);
        command
    }

    /// The binary under one of its other names.
    pub fn alias(&self, name: &str, args: &[&str]) -> Command {
        let _ = symlink(BINARY, self.bin.join(name));
        let mut command = self.command(self.bin.join(name));
        command.args(args);
        command
    }

    pub fn run(&self, args: &[&str]) -> Ran {
        Ran::of(&mut self.loopwarden(args))
    }

    /// `loopwarden run` on the bundle.
    pub fn run_loop(&self, flags: &[&str]) -> Ran {
        self.run(&[&["run", BUNDLE], flags].concat())
    }

    /// Starts the bundle's loop, and returns once a script has called `hang` or touched its file.
    pub fn start_until_hanging(&self) -> Started {
        let hanging = self.scene.join("hanging");
        let _ = fs::remove_file(&hanging);
        let mut command = self.loopwarden(&["run", BUNDLE]);
        let started = Started(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        wait_for("a process to hang", || hanging.exists());
        started
    }

    pub fn sh(&self, script: &str) -> String {
        Ran::of(self.command(self.bin.join("bash")).args(["-ec", script])).exits(0).stdout
    }

    /// The lines of a file in the scene; none if it does not exist.
    pub fn lines(&self, name: &str) -> Vec<String> {
        fs::read_to_string(self.scene.join(name))
            .unwrap_or_default()
            .lines()
            .map(str::to_owned)
            .collect()
    }

    /// Each call's purpose and its cost so far, oldest first.
    pub fn ledger(&self) -> Vec<(String, Option<f64>)> {
        let read = || {
            let flags = rusqlite::OpenFlags::SQLITE_OPEN_READ_WRITE;
            let history =
                rusqlite::Connection::open_with_flags(self.state.join("history.db"), flags)?;
            let mut calls = history.prepare("SELECT purpose, cost_usd FROM calls ORDER BY id")?;
            calls.query_map([], |row| row.try_into())?.collect::<rusqlite::Result<_>>()
        };
        // There is none until the history has been made.
        read().unwrap_or_default()
    }

    /// The arguments of each call to the worker.
    pub fn calls(&self) -> Vec<String> {
        self.lines("worker.calls")
    }

    pub fn prompt(&self, call: usize) -> String {
        self.lines(&format!("worker.{call}.prompt")).join("\n")
    }

    /// The processes that carry this sandbox's `SCENE`, whoever their parent is by now.
    pub fn processes(&self) -> Vec<String> {
        let mark = format!("SCENE={}\0", self.scene.display());
        let read =
            |path| String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned();
        let all = std::fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
        all.filter(|it| read(it.join("environ")).contains(&mark))
            .map(|it| read(it.join("cmdline")))
            .collect()
    }

    /// Those of the processes listed in `$SCENE/pids` that still live.
    pub fn survivors(&self) -> Vec<String> {
        let is_alive = |pid: &String| rustix::process::test_kill_process(parse_pid(pid)).is_ok();
        self.lines("pids").into_iter().filter(is_alive).collect()
    }
}

/// A test's size or seed, which the environment may set.
pub fn number(variable: &str, usual: u32) -> u32 {
    std::env::var(variable).map_or(usual, |it| it.parse().unwrap())
}

pub fn parse_pid(text: &str) -> Pid {
    Pid::from_raw(text.trim().parse().unwrap()).unwrap()
}

/// A process that a test started. It does not outlive the test.
pub struct Started(pub Child);

impl Started {
    /// Sends a signal, and returns the exit code.
    pub fn stop(mut self, signal: Signal) -> Option<i32> {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
        self.0.wait().unwrap().code()
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

/// What a command did.
#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Ran {
        let output = command.output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|it| String::from_utf8_lossy(&it).into_owned());
        Ran { code: output.status.code(), stdout, stderr }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Ran {
        assert_eq!(self.code, Some(code), "\n{}{}", self.stdout, self.stderr);
        self
    }

    /// Asserts that either stream holds `words`.
    #[track_caller]
    pub fn says(self, words: &str) -> Ran {
        has(&format!("{}{}", self.stdout, self.stderr), words);
        self
    }

    /// The `AGENT_LOOP_DONE` record, which must be all of stdout.
    #[track_caller]
    pub fn done(&self) -> Value {
        serde_json::from_str(self.stdout.strip_prefix("AGENT_LOOP_DONE ").expect(&self.stdout))
            .unwrap()
    }
}

#[track_caller]
pub fn has(text: &str, words: &str) {
    assert!(text.contains(words), "{words:?} is not in:\n{text}");
}

#[track_caller]
pub fn wait_for(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}
