//! A sandbox with a real CLI on its `PATH`, and the model stub on loopback.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{BINARY, BUNDLE, FIX, Sandbox, Started, wait_for};

pub struct Stage {
    pub sandbox: Sandbox,
    /// The stub's address.
    pub url: String,
    _stub: Started,
}

/// A model that mends the project with one shell command.
pub fn fixing() -> Value {
    json!([{"shell": format!("{FIX} && sh tests/sum.sh")}, {"say": "The sum is right now."}])
}

impl Stage {
    /// `scenario` is described at the top of `model_stub.py`.
    pub fn new(scenario: Value) -> Stage {
        assert_offline();
        let sandbox = Sandbox::new();
        fs::remove_file(sandbox.bin.join("claude")).unwrap();
        for folder in ["tmp", "scene/requests"] {
            fs::create_dir(sandbox.root.join(folder)).unwrap();
        }
        fs::write(sandbox.scene.join("scenario.json"), scenario.to_string()).unwrap();
        let mut stub = Command::new("python3");
        stub.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/live/model_stub.py"));
        stub.args([
            "scenario.json",
            "--port-file",
            "port",
            "--log",
            "requests.log",
            "--dump",
            "requests",
        ]);
        let stub = Started(stub.current_dir(&sandbox.scene).spawn().unwrap());
        wait_for("the model stub", || !sandbox.lines("port").is_empty());
        Stage {
            url: format!("http://127.0.0.1:{}", sandbox.lines("port")[0]),
            sandbox,
            _stub: stub,
        }
    }

    /// A command that finds the real CLIs, and no login.
    pub fn command(&self, program: &str) -> Command {
        let mut command = self.sandbox.command(program);
        command
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("TMPDIR", self.sandbox.root.join("tmp"));
        command.env("LANG", "C.UTF-8").env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
        command.env("ANTHROPIC_BASE_URL", &self.url);
        command
    }

    /// `loopwarden run` on the bundle.
    pub fn run_loop(&self) -> Command {
        let mut command = self.command(BINARY);
        command.args(["run", BUNDLE]);
        command
    }

    /// The same as a user who is not root.
    pub fn run_loop_as_user(&self) -> Command {
        let mut command = self.command("unshare");
        command.args(["--map-user=1000", "--map-group=1000", BINARY, "run", BUNDLE]);
        command
    }

    /// Points a Codex home, relative to `HOME`, at the stub.
    pub fn codex_home(&self, name: &str) {
        let config = format!("openai_base_url = \"{}/v1\"\n", self.url);
        self.sandbox.write(&format!("../{name}/config.toml"), config);
    }

    /// The last eight characters of the key of each request that took a step of the scenario.
    pub fn keys_used(&self) -> Vec<String> {
        let requests = self
            .sandbox
            .lines("requests.log")
            .into_iter()
            .map(|it| serde_json::from_str::<Value>(&it).unwrap());
        requests
            .filter(|it| it["side"] == false)
            .map(|it| it["key_tail"].as_str().unwrap().to_owned())
            .collect()
    }

    /// Everything that the model was sent.
    pub fn requests(&self) -> String {
        let files = fs::read_dir(self.sandbox.scene.join("requests")).unwrap();
        files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap()).collect()
    }
}

/// A real CLI must never see this machine's network or logins.
fn assert_offline() {
    let routes = fs::read_to_string("/proc/self/net/route").unwrap();
    let expected = ["HOME", "PATH", "TERM", "LANG", "PWD", "SHLVL", "_"];
    let is_bare = std::env::vars().all(|(name, _)| expected.contains(&&*name));
    assert!(
        routes.lines().count() <= 1 && is_bare,
        "not isolated: run these with scripts/live-tests"
    );
}
