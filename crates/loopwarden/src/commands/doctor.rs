//! `loopwarden doctor`: checks this machine's set-up without spending anything.

use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::Result;
use loopwarden_agents::{Account, Environment, Options, RUNTIMES, Runtime, accounts_for};
use loopwarden_core::text;
use loopwarden_git::Repository;
use loopwarden_process::{clock, run_helper};
use loopwarden_store::Store;
use serde::Serialize;

use crate::config::Config;
use crate::home::Home;
use crate::output;

const VERSION_TIMEOUT: Duration = Duration::from_secs(30);

/// Check git, the agent CLIs, the settings and the state directory, without spending anything
#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Status {
    Ok,
    /// Worth knowing, or not judged.
    Note,
    Problem,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    status: Status,
    message: String,
}

fn check(name: &'static str, result: Result<String>) -> Check {
    match result {
        Ok(message) => Check { name, status: Status::Ok, message },
        Err(error) => Check { name, status: Status::Problem, message: error.to_string() },
    }
}

fn note(name: &'static str, message: String) -> Check {
    Check { name, status: Status::Note, message }
}

pub fn execute(args: Args, home: &Home) -> Result<ExitCode> {
    let git = Repository::git_version().map_err(|error| anyhow::anyhow!("{error}; install git"));
    let mut checks = vec![check("git", git)];
    checks.push(match Repository::discover(&std::env::current_dir()?) {
        Ok(repository) => check("work tree", Ok(repository.top().display().to_string())),
        Err(cause) => note(
            "work tree",
            format!("{cause}; a loop here has no checkpoints and no guard against test edits"),
        ),
    });
    let (store, config) = (home.store(), home.config().and_then(|it| it.classifier().map(|_| it)));
    let again = |error: &anyhow::Error| anyhow::anyhow!("{error}");
    checks.push(check("state", store.as_ref().map_err(again).and_then(probe_state)));
    checks
        .push(check("config", config.as_ref().map_err(again).and_then(|_| describe_config(home))));

    let (installed, absent): (Vec<&dyn Runtime>, Vec<_>) = RUNTIMES
        .iter()
        .copied()
        .filter(|it| it.program().is_some())
        .partition(|it| it.installed().is_some());
    for runtime in &installed {
        checks.push(check(runtime.name(), version(runtime.program().unwrap_or_default())));
        checks.extend(logins(
            *runtime,
            config.as_ref().unwrap_or(&Config::default()),
            store.as_ref().ok(),
        ));
    }
    checks.extend(
        absent.iter().map(|it| note(it.name(), format!("not installed ({})", it.install_hint()))),
    );
    if installed.is_empty() {
        checks.push(check(
            "agent",
            Err(anyhow::anyhow!("no agent CLI is on PATH; install one, or use --agent-command")),
        ));
    }

    let healthy = checks.iter().all(|check| check.status != Status::Problem);
    output::result(&match args.json {
        true => serde_json::json!({"ok": healthy, "checks": checks}).to_string(),
        false => checks.iter().map(line).collect::<Vec<_>>().join("\n"),
    })?;
    Ok(if healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn line(check: &Check) -> String {
    let status = match check.status {
        Status::Ok => "ok",
        Status::Note => "note",
        Status::Problem => "PROBLEM",
    };
    format!("{status:<8}{:<11}{}", check.name, check.message)
}

fn probe_state(store: &Store) -> Result<String> {
    let directory = store.directory();
    tempfile::tempfile_in(directory)
        .map_err(|error| anyhow::anyhow!("cannot write in {}: {error}", directory.display()))?;
    Ok(directory.display().to_string())
}

fn describe_config(home: &Home) -> Result<String> {
    let path = home.config_file()?;
    Ok(format!(
        "{}{}",
        path.display(),
        if path.exists() { "" } else { " (none yet, so the defaults hold)" }
    ))
}

fn version(program: &str) -> Result<String> {
    let output = run_helper(
        Command::new(Path::new(program)).arg("--version"),
        b"",
        VERSION_TIMEOUT,
        1 << 20,
    )?;
    let words = |bytes: &[u8]| text::one_line(&String::from_utf8_lossy(bytes), 200);
    anyhow::ensure!(
        output.status.success(),
        "`{program} --version` failed: {}; reinstall it",
        words(&output.stderr)
    );
    Ok(words(&output.stdout))
}

/// Only a paid call could show that a login works, so these are never more than notes.
fn logins(runtime: &'static dyn Runtime, config: &Config, store: Option<&Store>) -> Vec<Check> {
    let describe = |account: &Account| {
        let login = runtime.login();
        let key = login.billed_key.filter(|key| account.environment.get(key).is_some());
        let mut parts = vec![match key {
            Some(key) => format!("{key} will be billed (not tried)"),
            None if (login.has_subscription)(&account.environment) => {
                "a subscription (not tried)".to_owned()
            }
            None => format!("none was found; if there is none, {}", login.remedy),
        }];
        parts.extend(account.dropped_key.map(|key| format!("{key} is set, and is left out")));
        let parking = store
            .and_then(|store| store.parking(&account.key).ok()?)
            .filter(|it| it.until > clock::now());
        parts.extend(parking.map(|it| {
            format!(
                "at its usage limit until {}",
                it.until.to_zoned_datetime(clock::zone()).strftime("%a %H:%M")
            )
        }));
        note(runtime.name(), format!("{}: {}", account.label(), parts.join("; ")))
    };
    match accounts_for(
        runtime,
        &Options::default(),
        &config.accounts,
        &Environment::inherited(),
        false,
    ) {
        Ok(accounts) => accounts.iter().map(describe).collect(),
        Err(error) => vec![check(runtime.name(), Err(error.into()))],
    }
}
