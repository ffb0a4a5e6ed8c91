//! Shows a backlog's progress, and tells `--detach` when it is under way.

use std::io;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use loopwarden_backlog::{Plan, Publisher, Report};
use loopwarden_core::recovery::EventKind;
use loopwarden_core::usage::dollars;
use loopwarden_fleet::{Deliver, Delivery, End, FleetStatus, Idle, Observer, TaskPhase};
use loopwarden_process::clock::{self, Stopwatch};
use loopwarden_runner::Host;
use loopwarden_store::{FleetEvent, Store};

use crate::answering::TerminalPrompt;
use crate::commands::fleet::{colour, event_line};
use crate::output;
use crate::views::words;

/// Only a call shows whether a login works. A CLI may first start its servers, and then retry for 18 seconds.
const LOGIN_TRIAL: Duration = Duration::from_secs(30);
const TICK: Duration = Duration::from_millis(500);

pub fn run_showing_progress(
    plan: &Plan,
    publisher: Option<&Publisher>,
    host: &Host,
    started_file: Option<PathBuf>,
) -> anyhow::Result<(Report, End)> {
    publisher.iter().flat_map(|it| &it.warnings).for_each(output::warn);
    let bar = match output::is_live(&io::stderr()) {
        true => ProgressBar::no_length().with_style(ProgressStyle::with_template("{wide_msg}")?),
        false => ProgressBar::hidden(),
    };
    let (zone, started_file, launched) =
        (clock::zone(), Mutex::new(started_file), std::sync::OnceLock::new());
    let is_starting = || started_file.lock().is_ok_and(|it| it.is_some());
    let report_start = || {
        let file = started_file.lock().ok().and_then(|mut it| it.take());
        if let Some(Err(error)) = file.map(|it| std::fs::write(it, "")) {
            output::warn(format!("--detach cannot be told that the work has started: {error}"));
        }
    };
    let on_event = |event: &FleetEvent| {
        bar.suspend(|| output::coloured_remark(colour(event.kind), &event_line(event, &zone)));
        match event.kind {
            EventKind::Launched => _ = launched.get_or_init(Stopwatch::start),
            EventKind::Refused if is_starting() => {
                output::warn("the first call was refused, so no work has been seen to start")
            }
            EventKind::Nudged
            | EventKind::Reviewed
            | EventKind::Merged
            | EventKind::Waiting
            | EventKind::Asking => report_start(),
            _ => {}
        }
    };
    let on_start = || {
        publisher.iter().for_each(|it| output::remark(&format!("At the end, {}.", it.describe())))
    };
    let (store, (running, ended)) = (Store::open(host.store.directory())?, channel::<()>());
    let (status_bar, is_live) = (bar.clone(), !bar.is_hidden());
    // The status line would be drawn over what the person types.
    let make_room = move |is_asking: bool| {
        status_bar.set_message("");
        status_bar.set_draw_target(if is_live && !is_asking {
            ProgressDrawTarget::stderr()
        } else {
            ProgressDrawTarget::hidden()
        });
    };
    let _prompt = TerminalPrompt::for_fleet(
        store.directory(),
        plan.root.clone(),
        plan.mission.name.clone(),
        make_room,
    );
    let result = std::thread::scope(|scope| {
        let (bar, launched, is_starting, report_start) =
            (&bar, &launched, &is_starting, &report_start);
        scope.spawn(move || {
            tick_until(&ended, || {
                let Some(launched) = launched.get() else { return };
                let row = (!bar.is_hidden() || is_starting()).then(|| plan.fleet(&store)).flatten();
                let status =
                    row.and_then(|it| loopwarden_fleet::status(&store, &it, clock::now()).ok());
                status.iter().for_each(|it| bar.set_message(status_line(it)));
                if status.as_ref().is_some_and(has_used_a_tool) {
                    report_start();
                } else if is_starting() && launched.elapsed() > LOGIN_TRIAL {
                    output::warn("no tool call or reply of the agent has been seen yet, so its login is in doubt");
                    report_start();
                }
            })
        });
        let _running = running;
        let deliver = publisher
            .map(|it| move |idle: &Idle, delivery: &mut Delivery| it.deliver(plan, idle, delivery));
        let deliver = deliver.as_ref().map(|it| it as Deliver);
        plan.run(host, Observer { on_start: &on_start, on_event: &on_event, deliver, is_starting })
    });
    bar.finish_and_clear();
    Ok(result?)
}

fn tick_until(ended: &Receiver<()>, tick: impl Fn()) {
    while ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
        tick();
    }
}

/// A headless worker's screen has its tool calls, which only a model that answers can make.
fn has_used_a_tool(status: &FleetStatus) -> bool {
    status.slots.iter().flatten().any(|it| !it.screen.is_empty())
}

fn status_line(status: &FleetStatus) -> String {
    let tasks = || status.tasks.iter().filter(|it| it.state != TaskPhase::Dropped);
    let done = format!(
        "{}/{} done",
        tasks().filter(|it| it.state == TaskPhase::Merged).count(),
        tasks().count()
    );
    let busy = status
        .slots
        .iter()
        .flatten()
        .filter_map(|it| Some(format!("{}: {}", it.task.as_ref()?, words(it.activity))));
    [done]
        .into_iter()
        .chain(status.cost_usd.map(dollars))
        .chain(busy)
        .collect::<Vec<_>>()
        .join(" · ")
}
