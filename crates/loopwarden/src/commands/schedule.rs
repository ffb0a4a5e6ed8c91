//! `loopwarden schedule`: prints what a scheduler needs to run a job and its checker.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use loopwarden_core::duration;
use loopwarden_core::job_policy::Cadence;
use loopwarden_monitor::Settings;
use loopwarden_monitor::config::check_name;
use loopwarden_monitor::schedule::{self, Plan, Scheduler, Task};
use loopwarden_process::clock;

use super::wrap::CadenceFlags;
use crate::home::Home;
use crate::output;

/// Print crontab lines, systemd units, launchd files or Windows tasks for a job and its checker
#[derive(clap::Args)]
#[command(
    after_help = "A timeout, a cap and the job's other settings go under [jobs.NAME] in config.toml."
)]
pub struct Args {
    /// The job. Without --every or --schedule, config.toml says when it runs
    #[arg(long, value_name = "NAME", value_parser = check_name)]
    job: String,
    #[command(flatten)]
    cadence: CadenceFlags,
    /// The scheduler to write for
    #[arg(long, value_enum, default_value_t = Format::Cron)]
    format: Format,
    /// How often the checker runs
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, default_value = "10m")]
    check_every: Duration,
    /// A file of NAME=value lines to read first, for secrets
    #[arg(long, value_name = "FILE")]
    env_file: Option<PathBuf>,
    /// The PATH to run with [default: the folders of the present one that exist]
    #[arg(long, value_name = "PATH")]
    path: Option<String>,
    /// Write the files into this folder instead of printing them
    #[arg(short, long, value_name = "FOLDER")]
    out: Option<PathBuf>,
    /// The job's command and its arguments
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Cron,
    Systemd,
    Launchd,
    Windows,
}

pub fn execute(args: Args, home: &Home) -> Result<ExitCode> {
    let settings = home.settings()?;
    let scheduler = match args.format {
        Format::Cron => Scheduler::Cron,
        Format::Systemd => Scheduler::Systemd,
        Format::Launchd => Scheduler::Launchd,
        Format::Windows => Scheduler::Windows,
    };
    let rendered = schedule::render(&plan(&args, &settings, home)?, scheduler)
        .map_err(|cause| anyhow!(cause))?;
    for (name, text) in &rendered.files {
        if let Some(folder) = &args.out {
            let file = folder.join(name);
            let written =
                std::fs::create_dir_all(folder).and_then(|()| std::fs::write(&file, text));
            written.with_context(|| format!("cannot write {}", file.display()))?;
            output::result(&file.display().to_string())?;
        } else if rendered.files.len() == 1 {
            output::result(text.trim_end())?;
        } else {
            output::result(&format!("# {name}\n{text}"))?;
        }
    }
    output::remark(&rendered.advice);
    warn_of_blind_spots(&args, &settings);
    Ok(ExitCode::SUCCESS)
}

fn plan(args: &Args, settings: &Settings, home: &Home) -> Result<Plan> {
    let declared = settings.jobs.get(&args.job);
    let stated = args.cadence.as_job()?.cadence();
    let cadence = stated.clone().or_else(|| declared?.cadence());
    let cadence = cadence.context(
        "say when the job runs: pass --every or --schedule, or declare either in config.toml",
    )?;
    let directory = declared.and_then(|job| job.directory(&settings.folder));
    let directory = absolute(&directory.unwrap_or_else(|| ".".into()))?;

    let mut ours = vec![absolute(&std::env::current_exe()?)?];
    if home.is_config_named() {
        ours.extend(["--config".into(), absolute(&home.config_file()?)?]);
    }
    let mut wrap = [&ours[..], &["wrap".into(), format!("--job={}", args.job)]].concat();
    wrap.extend(stated.map(|cadence| match cadence {
        Cadence::Every(_) => format!("--every={cadence}"),
        Cadence::Cron(_) => format!("--schedule={cadence}"),
    }));
    let path = args.path.clone().map_or_else(usable_path, Ok)?;
    let program =
        which::which_in(&args.command[0], Some(&path), &directory).with_context(|| {
            format!("{} is not an executable program on PATH or in {directory}", args.command[0])
        })?;
    wrap.extend(
        ["--".into(), absolute(&program)?].into_iter().chain(args.command[1..].iter().cloned()),
    );

    let zone = declared.and_then(|job| job.timezone.clone()).map(|zone| zone.0);
    let (now, own_zone) = (clock::now(), clock::zone());
    let year = || (0..366).map(|day| duration::after(now, Duration::from_hours(24 * day)));
    Ok(Plan {
        job: args.job.clone(),
        wrap: Task { argv: wrap, cadence },
        check: Task {
            argv: [ours, vec!["check".into()]].concat(),
            cadence: Cadence::Every(args.check_every),
        },
        directory,
        environment: [vec![("PATH".into(), path)], state_variables(home)?].concat(),
        env_file: args
            .env_file
            .as_deref()
            .map(|file| sound_env_file(file).and_then(absolute))
            .transpose()?,
        foreign_zone: zone
            .filter(|zone| year().any(|time| zone.to_offset(time) != own_zone.to_offset(time))),
        now,
    })
}

/// The variables that lead to the same history and settings as now.
fn state_variables(home: &Home) -> Result<Vec<(String, String)>> {
    let state = home.state_directory()?;
    let config = home.config_file()?;
    if home.is_config_named() || config.parent() == Some(&state) {
        return Ok(vec![("LOOPWARDEN_HOME".into(), absolute(&state)?)]);
    }
    let above = |path: &Path, levels| absolute(path.ancestors().nth(levels).unwrap_or(path));
    Ok(vec![
        ("XDG_STATE_HOME".into(), above(&state, 1)?),
        ("XDG_CONFIG_HOME".into(), above(&config, 2)?),
    ])
}

fn usable_path() -> Result<String> {
    let mut folders = Vec::new();
    for folder in std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()) {
        if folder.is_absolute() && folder.is_dir() && !folders.contains(&folder) {
            folders.push(folder);
        }
    }
    as_text(&std::env::join_paths(folders)?)
}

fn sound_env_file(file: &Path) -> Result<&Path> {
    let bytes = std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    schedule::check_env_file(&bytes).map_err(|cause| anyhow!("{}: {cause}", file.display()))?;
    Ok(file)
}

fn absolute(path: &Path) -> Result<String> {
    as_text(std::path::absolute(path)?.as_os_str())
}

fn as_text(text: &OsStr) -> Result<String> {
    text.to_str()
        .map(str::to_owned)
        .with_context(|| format!("{} is not valid UTF-8", text.display()))
}

fn warn_of_blind_spots(args: &Args, settings: &Settings) {
    if !settings.jobs.contains_key(&args.job) {
        output::remark(&format!(
            "Declare [jobs.{:?}] in config.toml too, or a job that never starts goes unnoticed.",
            args.job
        ));
    }
    if settings.channels.open(&settings.variables).is_empty() {
        output::remark("No alert will reach you until config.toml has a [[notify]] table.");
    }
    let required = settings.jobs.get(&args.job).into_iter().flat_map(|job| &job.require_env);
    let needed: Vec<_> =
        settings.channels.variables().chain(required.map(String::as_str)).collect();
    if args.env_file.is_none() && !needed.is_empty() {
        output::remark(&format!(
            "A scheduler does not see your shell's {}; pass --env-file.",
            needed.join(", ")
        ));
    }
}
