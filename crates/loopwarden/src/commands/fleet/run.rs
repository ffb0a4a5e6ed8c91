//! `loopwarden fleet run`: runs a mission, passes its alerts on, and reports its end.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc::{Receiver, sync_channel};

use anyhow::Result;
use loopwarden_core::recovery::EventKind;
use loopwarden_core::spend::MaxCost;
use loopwarden_fleet::{End, FleetStatus, Mission, Observer};
use loopwarden_monitor::{Settings, alerts};
use loopwarden_notify::{Event, Message};
use loopwarden_process::{Interrupt, clock};
use loopwarden_store::{FleetEvent, Store};

use super::{flag_to_reach, view};
use crate::answering::{self, TerminalPrompt};
use crate::commands::run::detach;
use crate::home::{Home, project_root};
use crate::output::{self, Colour};

/// More alerts than this can wait only if a channel hangs, and then they are among the events.
const MOST_WAITING_ALERTS: usize = 4096;

/// Run a mission, or go on with one that was cut short
#[derive(clap::Args)]
#[command(
    after_help = "Exit codes: 0 every task is merged; 2 some are not; 1 bad usage, already running, or our own fault."
)]
pub struct Args {
    /// The mission file
    #[arg(value_name = "MISSION.toml")]
    mission: PathBuf,
    /// The project [default: the current directory]
    #[arg(long, value_name = "PATH")]
    repo_root: Option<PathBuf>,
    /// The most to spend over all reruns, in dollars, or none [default: max_cost_usd, or 20 on a metered key]
    #[arg(long, value_name = "USD", allow_hyphen_values = true)]
    max_cost: Option<MaxCost>,
    /// Go on in the background, even when this terminal closes
    #[arg(long)]
    detach: bool,
    /// Check the mission and show what it would do, but start nothing
    #[arg(long, conflicts_with = "detach")]
    dry_run: bool,
    /// Set by --detach: the file to create once the fleet has started
    #[arg(long, hide = true)]
    started_file: Option<PathBuf>,
    /// Bill an inherited API key even where there is a subscription
    #[arg(long)]
    use_api_key: bool,
    #[command(flatten)]
    sandbox: crate::home::SandboxFlag,
}

pub fn execute(args: Args, home: &Home) -> Result<ExitCode> {
    let mut mission = Mission::read(&args.mission)?;
    args.max_cost.into_iter().for_each(|cap| mission.override_max_cost(cap));
    let root = project_root(args.repo_root.as_deref())?;
    if args.detach && args.started_file.is_none() {
        let (name, place) = (&mission.name, flag_to_reach(&root, "--repo-root"));
        return detach::start(home, &format!("loopwarden fleet stop --name {name}{place}"), false);
    }
    let (config, interrupt, zone) = (home.config()?, Interrupt::on_signals()?, clock::zone());
    let (settings, store) = (home.monitor_settings(&config)?, home.store()?);
    let host = config.host(
        &store,
        interrupt.clone(),
        args.use_api_key,
        home.sandbox(&config, args.sandbox.mode)?,
    )?;
    if args.dry_run {
        output::result(&loopwarden_fleet::dry_run(&mission, &root, &host)?)?;
        return Ok(ExitCode::SUCCESS);
    }
    let relay = answering::relay(&store, &settings);
    // A slow channel must not hold up a slot, so alerts leave from a thread of their own.
    let (outgoing, waiting) = sync_channel(MOST_WAITING_ALERTS);
    let alerts_store = home.store()?;
    let sender = std::thread::spawn(move || deliver(&waiting, &alerts_store, &settings));
    let on_event = |event: &FleetEvent| {
        output::coloured_remark(colour(event.kind), &view::event_line(event, &zone));
        if let Some(message) = alert(&mission.name, event)
            && let Err(error) = outgoing.try_send(message)
        {
            output::warn(format!("an alert was not sent: {error}"));
        }
    };
    let on_start = || {
        if let Some(Err(error)) = args.started_file.as_ref().map(|it| std::fs::write(it, "")) {
            output::warn(format!("--detach cannot be told that the fleet has started: {error}"));
        }
    };
    let observer = Observer {
        on_start: &on_start,
        on_event: &on_event,
        deliver: None,
        is_starting: &|| false,
    };
    let prompt =
        TerminalPrompt::for_fleet(store.directory(), root.clone(), mission.name.clone(), drop);
    let (status, end) =
        loopwarden_fleet::run(&mission, Some(&args.mission), &root, &host, observer)?;
    drop((prompt, relay));
    // The exit code must tell the end even if nobody reads this.
    if let Err(error) = output::result(&format!("\n{}", view::report(&status, &zone))) {
        tracing::warn!("cannot print the report: {error}");
    }
    // Whoever stopped a fleet knows.
    let is_queued = matches!(end, End::Stopped | End::Interrupted)
        || outgoing.send(closing(&status, end)).is_ok();
    drop(outgoing);
    if sender.join().is_err() || !is_queued {
        output::warn(
            "some alerts were not sent, by a fault in loopwarden itself; please report it",
        );
    }
    crate::commands::prune::after_a_run(&store, &config);
    Ok(exit_code(end, &interrupt))
}

pub fn exit_code(end: End, interrupt: &Interrupt) -> ExitCode {
    ExitCode::from(match (end, interrupt.received()) {
        (End::Complete, _) => 0,
        (End::Interrupted, Some(signal)) => 128 + signal as u8,
        _ => 2,
    })
}

pub fn colour(kind: EventKind) -> Option<Colour> {
    match kind {
        EventKind::Merged => Some(Colour::Green),
        EventKind::GaveUp | EventKind::Asking | EventKind::Blocked => Some(Colour::Red),
        EventKind::Warning | EventKind::Stalled | EventKind::Died | EventKind::Refused => {
            Some(Colour::Yellow)
        }
        _ => None,
    }
}

/// What the fleet recovers from by itself wakes nobody, and the relay sends its questions.
fn alert(name: &str, event: &FleetEvent) -> Option<Message> {
    let (kind, state) = match event.kind {
        EventKind::Blocked => ("asking", "needs a person"),
        EventKind::GaveUp => ("gave_up", "was given up"),
        _ => return None,
    };
    Some(Message {
        event: Event::Problem,
        job: Some(name.to_owned()),
        kinds: vec![kind.into()],
        title: format!("{name}: task {} {state}", event.task.as_ref()?),
        body: event.text.clone(),
        at: event.at,
        question: None,
    })
}

fn closing(status: &FleetStatus, end: End) -> Message {
    Message {
        event: if end == End::Complete { Event::FleetComplete } else { Event::FleetStopped },
        job: Some(status.name.clone()),
        kinds: Vec::new(),
        title: format!("{}: {end}", status.name),
        body: format!("{}\n{}", view::tally(status), view::advice(status).join("\n")),
        at: clock::now(),
        question: None,
    }
    .asking(status.questions.iter().find(|it| it.is_open() && it.task.is_none()))
}

fn deliver(waiting: &Receiver<Message>, store: &Store, settings: &Settings) {
    for message in waiting {
        match alerts::announce(store, settings, message) {
            Ok(undelivered) => undelivered.iter().for_each(output::warn),
            Err(error) => output::warn(format!("an alert was not sent: {error}")),
        }
    }
}
