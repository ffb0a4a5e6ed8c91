//! Two crontab lines.

use loopwarden_core::job_policy::Cadence;
use loopwarden_core::text::shell_word;

use super::{Plan, Rendered, Task, on_the_clock, plain_fields};

/// Debian's cron refuses a longer command.
const LONGEST_COMMAND: usize = 998;

pub(super) fn render(plan: &Plan) -> Result<Rendered, String> {
    let text = format!("{}\n{}\n", line(plan, &plan.wrap)?, line(plan, &plan.check)?);
    let advice =
        "Add these lines with `crontab -e`. One check line serves all your jobs.".to_owned();
    Ok(Rendered { files: vec![("crontab".into(), text)], advice })
}

fn line(plan: &Plan, task: &Task) -> Result<String, String> {
    let cron = match &task.cadence {
        Cadence::Cron(cron) => cron.clone(),
        Cadence::Every(interval) => on_the_clock(*interval)?,
    };
    plain_fields(&cron)?;
    let directory =
        plan.directory_of(task).map(|it| format!("cd {} && ", shell_word(it))).unwrap_or_default();
    // Set on the line itself, they leave the crontab's other lines alone.
    let variables =
        plan.environment.iter().map(|(name, value)| format!("{name}={}", shell_word(value)));
    let words: Vec<_> = variables.chain(task.argv.iter().map(|word| shell_word(word))).collect();
    let command =
        escape_percent(&format!("{}{directory}{} >/dev/null", plan.sourcing(), words.join(" ")));
    if command.len() > LONGEST_COMMAND {
        return Err(format!(
            "the line has {} bytes and cron takes {LONGEST_COMMAND}; put the command in a script, or shorten --path",
            command.len()
        ));
    }
    Ok(format!("{} {command}", with_ranges(&cron.to_string())))
}

/// Cron ends a command at a bare `%`, and reads backslashes itself before the shell does. Every
/// backslash here is either within single quotes or escapes one.
fn escape_percent(command: &str) -> String {
    command
        .replace("\\%", "\\''%")
        .replace("\\\\", "\\''\\")
        .replace("\\\\", "\\''\\")
        .replace('%', "\\%")
}

/// Spells `5/20` as `5-59/20` and `?` as `*`, which not every cron takes.
fn with_ranges(expression: &str) -> String {
    let field = |(field, last): (&str, u8)| {
        let part = |part: &str| match part.split_once('/') {
            Some((first, step)) if !first.contains(['*', '-']) => format!("{first}-{last}/{step}"),
            _ => part.replace('?', "*"),
        };
        field.split(',').map(part).collect::<Vec<_>>().join(",")
    };
    expression.split(' ').zip([59, 23, 31, 12, 7]).map(field).collect::<Vec<_>>().join(" ")
}
