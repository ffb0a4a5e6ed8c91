//! A systemd service and timer for each task.

use loopwarden_core::cron::Cron;
use loopwarden_core::job_policy::Cadence;

use super::{Plan, Rendered, Task, on_the_clock, plain_fields};

const WEEKDAYS: [&str; 7] = ["Sun", "Mon", "Tue", "Wed", "Thu", "Fri", "Sat"];

pub(super) fn render(plan: &Plan) -> Result<Rendered, String> {
    let (mut files, mut timers) = (Vec::new(), Vec::new());
    for (name, task) in plan.tasks() {
        files.push((format!("{name}.service"), service(plan, &name, task)));
        files.push((format!("{name}.timer"), timer(plan, &name, task)?));
        timers.push(format!("{name}.timer"));
    }
    let advice = format!(
        "Save these in ~/.config/systemd/user, then run:\n  systemctl --user daemon-reload\n  \
         systemctl --user enable --now {}\n  loginctl enable-linger    # or they stop when you log out",
        timers.join(" ")
    );
    Ok(Rendered { files, advice })
}

fn service(plan: &Plan, name: &str, task: &Task) -> String {
    let mut text = format!("[Unit]\nDescription={name}\n\n[Service]\nType=oneshot\n");
    match plan.directory_of(task) {
        // Only `wrap` gets the signal to stop, and then stops the agent so that it reports its cost.
        Some(directory) => {
            text += &format!("WorkingDirectory={}\nKillMode=mixed\n", directory.replace('%', "%%"))
        }
        // A finding is no failure of the checker's.
        None => text += "SuccessExitStatus=1\n",
    }
    text.extend(
        plan.environment
            .iter()
            .map(|(name, value)| format!("Environment={}\n", quote(&format!("{name}={value}")))),
    );
    text.extend(
        plan.env_file.iter().map(|file| format!("EnvironmentFile=-{}\n", file.replace('%', "%%"))),
    );
    let words: Vec<_> = task.argv.iter().map(|word| quote(word).replace('$', "$$")).collect();
    text + &format!("ExecStart={}\n", words.join(" "))
}

fn quote(word: &str) -> String {
    format!("\"{}\"", word.replace('\\', "\\\\").replace('"', "\\\"").replace('%', "%%"))
}

fn timer(plan: &Plan, name: &str, task: &Task) -> Result<String, String> {
    let when = match &task.cadence {
        Cadence::Cron(cron) => calendar(cron, plan)?,
        Cadence::Every(interval) => match on_the_clock(*interval) {
            Ok(cron) => calendar(&cron, plan)?,
            Err(_) => format!("OnActiveSec=1s\nOnUnitActiveSec={}s\n", interval.as_secs().max(1)),
        },
    };
    Ok(format!(
        "[Unit]\nDescription={name}\n\n[Timer]\n{when}AccuracySec=1s\n\n[Install]\nWantedBy=timers.target\n"
    ))
}

fn calendar(cron: &Cron, plan: &Plan) -> Result<String, String> {
    let zone = match &plan.foreign_zone {
        Some(zone) => format!(
            " {}",
            zone.iana_name().ok_or("systemd needs a timezone's name, not an offset")?
        ),
        None => String::new(),
    };
    let list = |values: &[u16], all: usize| match values.len() == all {
        true => "*".to_owned(),
        false => values.iter().map(|value| format!("{value:02}")).collect::<Vec<_>>().join(","),
    };
    let lines = plain_fields(cron)?.into_iter().map(|it| {
        let names: Vec<_> = it.weekdays.iter().map(|&day| WEEKDAYS[usize::from(day)]).collect();
        let weekdays = if names.len() == 7 { String::new() } else { names.join(",") + " " };
        let (date, time) = (
            [list(&it.months, 12), list(&it.days, 31)],
            [list(&it.hours, 24), list(&it.minutes, 60)],
        );
        format!("OnCalendar={weekdays}*-{} {}:00{zone}\n", date.join("-"), time.join(":"))
    });
    Ok(lines.collect())
}
