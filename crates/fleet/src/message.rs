//! What the fleet says to an agent, and how it is made safe to type.

use std::path::PathBuf;

use loopwarden_core::question::HOW_TO_ASK;
use loopwarden_core::text::{self, fenced, list};
use loopwarden_gate::review::Blocker;
use loopwarden_gate::{Check, Judgement, Verdict};

use crate::{Mission, Task, WorkerKind};

/// Typed after every paste. Claude Code marks a long paste as possibly not the user's own words,
/// and in Codex a last word such as `@file` would make Enter complete it.
pub(crate) const SIGN_OFF: &str = " That is my whole message. Please act on it now.";

/// How that ends, however a screen wraps it.
pub(crate) const LAST_WORDS: &str = "it now.";

/// Without bracketed paste a message is one line, and a terminal's line may be as short as 1,024.
const LONGEST_LINE: usize = 900;

/// The task, for an agent that has just started.
pub(crate) fn opening(
    mission: &Mission,
    task: &Task,
    is_relaunch: bool,
    feedback: Option<&str>,
) -> String {
    let mut text = format!(
        "You are working alone in a git worktree of your own. Stay in this directory and on its branch, and \
         push nothing. Your changes are committed and merged for you once the check passes. {HOW_TO_ASK}\n",
    );
    if is_relaunch && mission.worker == WorkerKind::Headless {
        text += "An earlier round did not finish this. What it did is still here, so look before you redo it.\n";
    } else if is_relaunch {
        text += "An earlier attempt was cut short. What it did is still here, so look before you redo it.\n";
    }
    text += &format!(
        "\n# Task\n\n{}\n\n# The check\n\nThis must exit 0:\n\n{}",
        task.prompt.trim(),
        fenced(&task.verify)
    );
    if let Some(command) = mission.final_verify_of(task) {
        text += &format!("\nAnd then this:\n\n{}", fenced(command));
    }
    text += "\nFix the cause, and do not special-case the check.\n";
    if !mission.allow_test_edits.are_all() {
        text += "New tests are welcome. The existing ones must pass as they were, with no new suppression.\n";
    }
    if let globs @ [_, ..] = mission.allow_test_edits.globs() {
        text += &format!("You may edit these tests: {}\n", globs.join(", "));
    }
    if let globs @ [_, ..] = &mission.protected_from(task)[..] {
        text += &format!("Changes to these files are undone: {}\n", globs.join(", "));
    }
    if let Some(backlog) = &mission.backlog {
        text += "The check may pass already, so a reviewer compares your change with the task. Do this \
                 task and no other, and test what you add.\n";
        text.extend(
            backlog.path().map(|it| {
                format!("Leave the tasks in {it} as they are. Yours is ticked for you.\n")
            }),
        );
    }
    text + feedback.unwrap_or_default()
}

pub(crate) fn nudge(stalled: bool, feedback: &str) -> String {
    let cause =
        if stalled { "You showed no progress for a long time, so I stopped you. " } else { "" };
    format!("{cause}The task is not done yet. Carry on with it.\n{feedback}")
}

pub(crate) fn from_user(text: &str) -> String {
    format!("A note from the person who runs this fleet:\n\n{text}\n")
}

/// What an agent needs to know of a verdict that was not green.
pub(crate) fn feedback(judgement: &Judgement) -> String {
    let note = match &judgement.verdict {
        Verdict::Tampered(files) => {
            return format!(
                "\nYou touched protected files, which have been put back: {}.\n",
                list(files)
            );
        }
        Verdict::TestsEdited { paths, .. } => format!(
            "\nThe check passed only because of your edits to {}. The originals count, so fix the \
             code. If this happens again, the task stops and a person is called.\n",
            list(paths.iter().map(|path| path.display()))
        ),
        _ => {
            let objection = judgement.objection.as_ref();
            objection
                .map(|it| format!("\nThe check passed, but the work is not green: {it}.\n"))
                .unwrap_or_default()
        }
    };
    note + &judgement.checks.last().map(Check::for_agent).unwrap_or_default()
}

pub(crate) fn not_done(finding: &str, remedy: &str) -> String {
    format!("\nThe task is not done: {finding}. {remedy}\n")
}

pub(crate) fn blockers(blockers: &[Blocker]) -> String {
    let items: String = blockers.iter().map(|blocker| format!("- {blocker}\n")).collect();
    format!(
        "\nA reviewer sent the work back for these. Fix each, and keep the check passing.\n\n{items}"
    )
}

pub(crate) fn conflict(paths: &[PathBuf]) -> String {
    format!(
        "\nOther tasks' work has been merged into your worktree, and it conflicts with yours in: {}. \
         Edit those files so that both changes hold and no conflict markers remain. A file with no \
         markers is binary or was deleted on one side, so decide what stays. Do not abort \
         the merge; it is committed for you.\n",
        list(paths.iter().map(|path| path.display()))
    )
}

pub(crate) fn red_when_merged(feedback: &str) -> String {
    format!(
        "\nThe check passed here, but not in a clean checkout of your work merged with that of the \
         other tasks. Theirs is now in your worktree too. Files that git ignores are not merged.\n{feedback}"
    )
}

pub(crate) fn breaks(done: &Task, feedback: &str) -> String {
    format!(
        "\nYour check passed, but your work breaks the finished task {:?}. Its check must still exit 0:\n\n{}{feedback}",
        done.title(),
        fenced(&done.verify)
    )
}

/// A person's answer as one line for a dialog. It holds no key, and starts no command.
pub(crate) fn line(answer: &str) -> String {
    let lead = if answer.starts_with(char::is_alphanumeric) { "" } else { "Answer: " };
    text::one_line(&format!("{lead}{answer}"), LONGEST_LINE)
}

/// The bytes that put `message` into an input box without submitting it, or `None` if it is too
/// long for a program that takes no pastes. No control character survives, so nothing in it can end
/// the paste or press a key. Every message starts with our own words, so none is read as a command.
pub(crate) fn keys(message: &str, takes_pastes: bool) -> Option<Vec<u8>> {
    if takes_pastes {
        return Some(
            format!("\x1b[200~{}\n\x1b[201~", text::printable(message).trim_end()).into_bytes(),
        );
    }
    Some(text::one_line(message, usize::MAX).into_bytes()).filter(|line| line.len() <= LONGEST_LINE)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), ..ProptestConfig::default() })]

        #[test]
        fn no_text_can_press_a_key_or_start_a_command(text in "(\x1b\\[201~|\x1b|\u{9b}|\\[201~|[\r\n\t\x03\x04!/@a ]){0,30}") {
            let task = Task { prompt: text.clone(), verify: text.clone(), ..Task::default() };
            let answer = line(&text);
            prop_assert!(answer.starts_with(char::is_alphanumeric) && !answer.contains(char::is_control));
            for message in [from_user(&text), nudge(false, &text), opening(&Mission::default(), &task, false, None)] {
                let pasted = String::from_utf8(keys(&message, true).unwrap()).unwrap();
                let inside = pasted.strip_prefix("\x1b[200~").unwrap().strip_suffix("\x1b[201~").unwrap();
                prop_assert!(inside.starts_with(char::is_alphabetic));
                prop_assert!(!inside.contains(|c: char| c.is_control() && c != '\n' && c != '\t'));
                let typed = String::from_utf8(keys(&message, false).unwrap_or_default()).unwrap();
                prop_assert!(!typed.contains(char::is_control));
            }
        }
    }
}
