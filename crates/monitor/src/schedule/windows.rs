//! A Windows Task Scheduler definition for each task.

use std::time::Duration;

use loopwarden_core::cron::Cron;
use loopwarden_core::duration;
use loopwarden_core::job_policy::Cadence;

use super::{Plan, Rendered, Task, plain_fields, xml};

const MOST_TRIGGERS: usize = 48;
const WEEKDAYS: &str = "Sunday Monday Tuesday Wednesday Thursday Friday Saturday";
const MONTHS: &str =
    "January February March April May June July August September October November December";

pub(super) fn render(plan: &Plan) -> Result<Rendered, String> {
    if plan.env_file.is_some() {
        return Err(
            "a Windows task reads no --env-file; set secrets as your user's environment variables"
                .into(),
        );
    }
    let files = plan
        .tasks()
        .into_iter()
        .map(|(name, task)| Ok((format!("{name}.xml"), definition(plan, task)?)));
    let advice = "Save these, then run for each:\n  schtasks /Create /TN NAME /XML FILE".to_owned();
    Ok(Rendered { files: files.collect::<Result<_, String>>()?, advice })
}

fn definition(plan: &Plan, task: &Task) -> Result<String, String> {
    // The day before, so that no zone's clock is still short of it.
    let day = duration::before(plan.now, Duration::from_hours(24)).strftime("%Y-%m-%d").to_string();
    let triggers = match &task.cadence {
        Cadence::Every(interval) if !(60..=31 * 86_400).contains(&interval.as_secs()) => {
            return Err("Task Scheduler repeats every minute to every 31 days".into());
        }
        // With no duration, and nothing that stops it at a duration's end, it repeats for good.
        Cadence::Every(interval) => format!(
            "    <TimeTrigger><StartBoundary>{day}T00:00:00</StartBoundary><Repetition><Interval>PT{}S</Interval>\
             <StopAtDurationEnd>false</StopAtDurationEnd></Repetition></TimeTrigger>\n",
            interval.as_secs()
        ),
        Cadence::Cron(cron) => calendar(cron, &day)?,
    };
    let directory = plan
        .directory_of(task)
        .map(|it| format!("      <WorkingDirectory>{}</WorkingDirectory>\n", xml(it)));
    Ok(format!(
        "<Task version=\"1.2\" xmlns=\"http://schemas.microsoft.com/windows/2004/02/mit/task\">\n  \
         <Triggers>\n{triggers}  </Triggers>\n  <Settings>\n    \
         <MultipleInstancesPolicy>Parallel</MultipleInstancesPolicy>\n    \
         <DisallowStartIfOnBatteries>false</DisallowStartIfOnBatteries>\n    \
         <StopIfGoingOnBatteries>false</StopIfGoingOnBatteries>\n    \
         <ExecutionTimeLimit>PT0S</ExecutionTimeLimit>\n  </Settings>\n  <Actions>\n    <Exec>\n      \
         <Command>cmd.exe</Command>\n      <Arguments>{}</Arguments>\n{}    </Exec>\n  </Actions>\n</Task>\n",
        xml(&arguments(plan, task)?),
        directory.unwrap_or_default()
    ))
}

/// A task has no environment of its own, so `cmd` sets it.
fn arguments(plan: &Plan, task: &Task) -> Result<String, String> {
    let mut words = task.argv.iter().chain(plan.environment.iter().map(|it| &it.1));
    if words.any(|word| word.contains(['"', '%'])) {
        return Err("cmd cannot pass on \" or % safely; put the command in a script".into());
    }
    let variables: String = plan
        .environment
        .iter()
        .map(|(name, value)| format!("set \"{name}={value}\" && "))
        .collect();
    // Backslashes before a closing quote are doubled, or they would escape it.
    let quote = |word: &String| format!("\"{word}{}\"", &word[word.trim_end_matches('\\').len()..]);
    Ok(format!(
        "/d /v:off /s /c \"{variables}{}\"",
        task.argv.iter().map(quote).collect::<Vec<_>>().join(" ")
    ))
}

fn calendar(cron: &Cron, day: &str) -> Result<String, String> {
    let tags = |names: &str, first: u16, values: &[u16]| -> String {
        let chosen = (first..).zip(names.split(' ')).filter(|(number, _)| values.contains(number));
        chosen.map(|(_, name)| format!("<{name}/>")).collect()
    };
    let mut triggers = Vec::new();
    for it in plain_fields(cron)? {
        let days: String = it.days.iter().map(|day| format!("<Day>{day}</Day>")).collect();
        let dates = match (it.weekdays.len() == 7, it.days.len() == 31 && it.months.len() == 12) {
            (_, true) => format!(
                "<ScheduleByWeek><WeeksInterval>1</WeeksInterval><DaysOfWeek>{}</DaysOfWeek></ScheduleByWeek>",
                tags(WEEKDAYS, 0, &it.weekdays)
            ),
            (true, false) => format!(
                "<ScheduleByMonth><DaysOfMonth>{days}</DaysOfMonth><Months>{}</Months></ScheduleByMonth>",
                tags(MONTHS, 1, &it.months)
            ),
            (false, false) => {
                return Err(format!(
                    "a Windows task cannot limit both weekdays and dates, as \"{cron}\" does"
                ));
            }
        };
        for (hour, minute) in
            it.hours.iter().flat_map(|hour| it.minutes.iter().map(move |minute| (hour, minute)))
        {
            triggers.push(format!("    <CalendarTrigger><StartBoundary>{day}T{hour:02}:{minute:02}:00</StartBoundary>{dates}</CalendarTrigger>\n"));
        }
    }
    if triggers.len() > MOST_TRIGGERS {
        return Err(format!(
            "\"{cron}\" needs more than the {MOST_TRIGGERS} triggers that a Windows task takes; use an interval"
        ));
    }
    Ok(triggers.concat())
}
