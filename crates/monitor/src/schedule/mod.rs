//! Writes what a scheduler needs to run a job and its checker, a file per scheduler.

mod crontab;
mod env_file;
mod launchd;
mod systemd;
mod windows;

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use loopwarden_core::cron::{Cron, Fields};
use loopwarden_core::job_policy::Cadence;
use loopwarden_core::text::shell_word;
use loopwarden_core::{duration, hash};

pub use env_file::check_env_file;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheduler {
    Cron,
    Systemd,
    Launchd,
    Windows,
}

/// A job and its checker. Every path is absolute.
#[derive(Clone, Debug)]
pub struct Plan {
    pub job: String,
    pub wrap: Task,
    pub check: Task,
    pub directory: String,
    pub environment: Vec<(String, String)>,
    /// A file of `NAME=value` lines, for secrets.
    pub env_file: Option<String>,
    /// The zone of the job's schedule, where its clocks are not the machine's.
    pub foreign_zone: Option<TimeZone>,
    pub now: Timestamp,
}

#[derive(Clone, Debug)]
pub struct Task {
    pub argv: Vec<String>,
    pub cadence: Cadence,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rendered {
    /// Each file's name and text.
    pub files: Vec<(String, String)>,
    /// How to install them.
    pub advice: String,
}

pub fn render(plan: &Plan, scheduler: Scheduler) -> Result<Rendered, String> {
    let words = plan.wrap.argv.iter().chain(plan.environment.iter().map(|it| &it.1));
    if words
        .chain([&plan.directory])
        .chain(&plan.env_file)
        .any(|word| word.contains(char::is_control))
    {
        return Err("a scheduler's line cannot hold a line break or another control character; put the command in a script".into());
    }
    let is_zoned = plan.foreign_zone.is_some() && matches!(plan.wrap.cadence, Cadence::Cron(_));
    match scheduler {
        Scheduler::Systemd => systemd::render(plan),
        _ if is_zoned => {
            Err("this scheduler keeps the machine's time zone, and the job's timezone differs; \
                              remove that key or use --format systemd"
                .into())
        }
        Scheduler::Cron => crontab::render(plan),
        Scheduler::Launchd => launchd::render(plan),
        Scheduler::Windows => windows::render(plan),
    }
}

impl Plan {
    /// Each task under a name that is safe for a file or a unit. All jobs share one checker.
    fn tasks(&self) -> [(String, &Task); 2] {
        let is_safe = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
        let mut name: String =
            self.job.chars().take(60).map(|c| if is_safe(c) { c } else { '-' }).collect();
        if name != self.job {
            name = format!("{name}-{}", &hash::short_hash(self.job.as_bytes())[..6]);
        }
        [
            (format!("loopwarden-job-{name}"), &self.wrap),
            ("loopwarden-check".to_owned(), &self.check),
        ]
    }

    /// The checker must not depend on the job's directory, whose loss it is there to notice.
    fn directory_of(&self, task: &Task) -> Option<&str> {
        std::ptr::eq(task, &self.wrap).then_some(&self.directory)
    }

    /// Shell commands that export the variables of `env_file`.
    fn sourcing(&self) -> String {
        let line = |file: &String| format!("set -a; . {}; set +a; ", shell_word(file));
        self.env_file.as_ref().map(line).unwrap_or_default()
    }
}

fn xml(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

fn plain_fields(cron: &Cron) -> Result<Vec<Fields>, String> {
    cron.fields()
        .ok_or_else(|| format!("the scheduler has nothing like the L, W or # in \"{cron}\""))
}

/// The interval as a schedule on the clock, if it divides an hour or a day evenly.
fn on_the_clock(interval: Duration) -> Result<Cron, String> {
    let minutes = interval.as_secs() / 60;
    let expression = match minutes {
        _ if interval != Duration::from_mins(minutes) => None,
        1 => Some("* * * * *".to_owned()),
        2..60 if 60 % minutes == 0 => Some(format!("*/{minutes} * * * *")),
        60 => Some("0 * * * *".to_owned()),
        61..1440 if minutes.is_multiple_of(60) && 1440 % minutes == 0 => {
            Some(format!("0 */{} * * *", minutes / 60))
        }
        1440 => Some("0 0 * * *".to_owned()),
        10_080 => Some("0 0 * * 1".to_owned()),
        _ => None,
    };
    expression.and_then(|it| it.parse().ok()).ok_or_else(|| {
        let interval = duration::format_exactly(interval);
        format!("cron cannot keep an interval of {interval}; choose minutes that divide an hour or hours that divide a day")
    })
}
