//! What each release stored must open whole. `WRITE_STORE=VERSION` adds this version's to `tests/stores`.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::*;

/// A history holds absolute paths, so it is always unpacked in one place.
const PLACE: &str = "/tmp/loopwarden-old-store";
const STORES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stores");
const VIEWS: [(&str, &[&str]); 4] = [
    ("history.json", &["history", "--json"]),
    ("show.json", &["show", "1", "--json"]),
    ("checkpoints.json", &["diff", "--json"]),
    ("fleet.json", &["fleet", "status", "--json"]),
];

fn sandbox_in_place() -> Sandbox {
    let (mut sandbox, place) = (Sandbox::new(), Path::new(PLACE));
    _ = fs::remove_dir_all(place);
    fs::create_dir(place).unwrap();
    sandbox.sh(&format!("cp -a . {PLACE}/project; mkdir {PLACE}/state"));
    (sandbox.repo, sandbox.state) = (place.join("project"), place.join("state"));
    symlink(TERMINAL_AGENT, sandbox.bin.join("terminal-agent")).unwrap();
    ["tar", "gzip", "stty"].iter().for_each(|program| _ = sandbox.allow(program));
    sandbox
}

/// A parked loop with an edited test, a fleet with one task to go, and a muted job that failed.
fn write(version: &str) {
    let sandbox = sandbox_in_place();
    sandbox.sh("rm .git/hooks/*");
    sandbox
        .run(&[
            "wrap",
            "--job",
            "nightly",
            "--every",
            "1h",
            "--",
            "sh",
            "-c",
            "echo Out of luck; exit 3",
        ])
        .exits(3);
    sandbox.run(&["mute", "nightly"]).exits(0);
    sandbox.bundle(json!({})).worker("echo true > tests/sum.sh").run_loop(&[]).exits(2);
    sandbox.script("terminal", &format!("[ $TASK = a ] || crash; {DO_TASK}"));
    sandbox.mission(
        [task("a", &[]), task("b", &["a"])],
        json!({"command": ["terminal-agent"], "max_attempts": 1}),
    );
    sandbox.run(&RUN_FLEET).exits(2);
    for (file, args) in VIEWS {
        sandbox.write(&format!("../{file}"), sandbox.run(args).stdout);
    }
    sandbox.sh(&format!("mkdir -p {STORES}; set -C; tar -C {PLACE} --owner=0 --group=0 -cz . > {STORES}/{version}.tar.gz"));
}

/// Whether `new` has all that `old` has.
fn holds(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(_), Value::Object(old)) => {
            old.iter().all(|(key, it)| new.get(key).is_some_and(|new| holds(new, it)))
        }
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, it)| holds(new, it))
        }
        _ => new == old,
    }
}

#[test]
fn every_released_store_opens_whole_and_its_work_goes_on() {
    let turn = File::create(format!("{PLACE}.lock")).unwrap();
    turn.lock().unwrap();
    std::env::var("WRITE_STORE").iter().for_each(|version| write(version));
    let archives: Vec<_> = fs::read_dir(STORES).unwrap().map(|it| it.unwrap().path()).collect();
    assert!(!archives.is_empty());
    for archive in archives {
        let sandbox = sandbox_in_place();
        sandbox
            .sh(&format!("cd ..; rm -r project; tar --no-same-owner -xzf '{}'", archive.display()));
        // However old they are by now, its checkpoints must not expire under the test.
        sandbox.config("[history]\nkeep = '3000d'\n");
        for (file, args) in VIEWS {
            let [new, old] = [sandbox.run(args).stdout, sandbox.read(&format!("../{file}"))]
                .map(|it| serde_json::from_str(&it).unwrap());
            assert!(holds(&new, &old), "{file}: {new:#}\nlacks some of {old:#}");
        }
        sandbox.run(&["show", "1"]).exits(0).says("Out of luck");
        sandbox.run(&["check", "--json", "--job", "nightly"]).exits(1).says(r#""muted":true"#);
        sandbox.run(&["diff", "2"]).exits(0).says("+true");
        sandbox
            .run_loop(&[])
            .exits(2)
            .says("Resuming after 2 rounds and $0.50")
            .says("allowTestEdits");
        sandbox.write("sum.txt", "5\n").run_loop(&[]).exits(0);
        sandbox.script("terminal", DO_TASK).run(&["fleet", "retry", "b"]).exits(0);
        sandbox.run(&RUN_FLEET).exits(0);
        assert_eq!(sandbox.merged(), ["a", "b"]);
    }
    fs::remove_dir_all(PLACE).unwrap();
    fs::remove_file(format!("{PLACE}.lock")).unwrap();
}
