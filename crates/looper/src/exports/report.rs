//! Writes `run-report.md`, for the person who comes back in the morning.

use std::fmt::Write;

use loopwarden_core::{duration, text};

use crate::ending::Facts;
use crate::prompt::fenced;
use crate::{Summary, list};

pub(super) fn render(summary: &Summary, facts: &Facts<'_>) -> String {
    let settings = facts.settings;
    let mut report = format!(
        "# {}: {}\n\n{}\n\n**Next:** {}\n\n| | |\n|---|---|\n",
        summary.verdict(),
        inert(&facts.request.name()),
        inert(&summary.reason),
        summary.advice
    );
    let tokens = summary.usage.tokens.map(|it| {
        format!(
            "{} in, {} out, {} cache read, {} cache write",
            it.input, it.output, it.cache_read, it.cache_write
        )
    });
    let rows = [
        (
            "Agent",
            format!("{} {}", settings.runtime, settings.model.as_deref().unwrap_or_default()),
        ),
        ("Check", settings.verify.clone()),
        ("Rounds", format!("{} of {}", summary.rounds, settings.max_iterations)),
        ("Time", duration::format(summary.elapsed)),
        ("Cost", summary.cost()),
        ("Tokens", tokens.unwrap_or("not reported".into())),
    ];
    for (name, value) in rows {
        let _ = writeln!(report, "| {name} | {} |", inert(&value));
    }
    if let Some(evidence) = &summary.evidence {
        let title = if facts.test_edits().is_some_and(|(_, diff)| diff == evidence) {
            "Edits to the tests"
        } else {
            "Last failure"
        };
        let _ = write!(report, "\n## {title}\n\n{}", fenced(&text::printable(evidence)));
    }
    let _ = match summary.changes.as_deref() {
        None => write!(report, "\n## Changes\n\nNot measured: this is not a git repository.\n"),
        Some("") => write!(report, "\n## Changes\n\nNone.\n"),
        Some(changes) => write!(report, "\n## Changes\n\n{}", fenced(&text::printable(changes))),
    };
    if !facts.saved.memory.attempts.is_empty() {
        report += "\n## Rounds\n";
    }
    for attempt in &facts.saved.memory.attempts {
        let _ = write!(
            report,
            "\n### Iteration {}\n\n- Result: {}\n",
            attempt.round,
            inert(&attempt.line())
        );
        if let Some(changed) = attempt.changed.as_ref().filter(|changed| !changed.is_empty()) {
            let _ = writeln!(report, "- Changed: {}", inert(&list(changed)));
        }
        if !attempt.said.is_empty() {
            let _ = writeln!(report, "- The agent said: {}", inert(&attempt.said));
        }
    }
    report
}

/// Outside text on one line, where it cannot become a link, an image, HTML or a table cell.
fn inert(text: &str) -> String {
    let line = text::one_line(text, 2000);
    line.replace('\\', r"\\").replace('<', r"\<").replace("](", r"]\(").replace('|', r"\|")
}
