//! Plans in which a section is one task: Spec Kit's phases, and ralphex's tasks. A section may open
//! with tests that are meant to fail, so one of its boxes alone cannot be green.

use std::path::Path;

use loopwarden_core::{lazy_regex, text};
use loopwarden_fleet::Task;

use super::markdown::{Document, Line, add_notes, marks};
use super::{Item, given_id};

/// In a prompt, this starts what is said of the whole plan.
pub(super) const CONTEXT: &str = "\n\nThis is one ";
const LONGEST_OVERVIEW: usize = 6000;

lazy_regex! {
    PHASE = r"^(?i)(phase +\w[\w.]*) *[:-]? *(.*)$";
    NUMBERED_BOX = r"^\**T\d{3,}\b";
    PLAN_TASK = r"^((?:Task|Iteration) +\d[\w.]*): *(.*)$";
    // The usual template has such a step near its end.
    ONLY_VERIFIES = r"(?i)^(?:(?:verify|validate) (?:all |the )*acceptance criteria|final (?:verification|validation))\.?$";
}

/// `None` if the document is no such plan.
pub(super) fn read(document: &Document, path: &Path) -> Option<Vec<Item>> {
    let lines = &document.lines[..];
    let boxes = || lines.iter().filter_map(|it| it.checkbox.as_ref());
    let is_spec_kit = boxes().any(|it| NUMBERED_BOX.is_match(it.label.as_bytes()));
    let pattern = if is_spec_kit { &*PHASE } else { &*PLAN_TASK };
    let start_of = |(at, line): (usize, &Line)| {
        let (level, words) = line.heading.as_ref().filter(|it| is_spec_kit || it.0 == 3)?;
        let parts = pattern.captures(words.as_bytes())?.extract::<2>().1;
        Some((at, *level, parts.map(|it| String::from_utf8_lossy(it).into_owned())))
    };
    let starts: Vec<_> = lines.iter().enumerate().filter_map(start_of).collect();
    let overview: Vec<_> = lines[..starts.first()?.0].iter().map(|it| it.text).collect();
    let context = match is_spec_kit {
        true => format!("phase of {}. Read the spec.md and the plan.md beside it.", path.display()),
        false => format!(
            "step of a plan, which begins:\n\n{}",
            text::head(overview.join("\n").trim(), LONGEST_OVERVIEW)
        ),
    };
    let mut items = Vec::<Item>::new();
    for (index, (at, level, [number, title])) in starts.iter().enumerate() {
        let below = &lines[at + 1..starts.get(index + 1).map_or(lines.len(), |it| it.0)];
        let is_within = |it: &&Line| {
            it.heading.as_ref().is_none_or(|it| it.0 > *level || it.0 > 2 && !is_spec_kit)
        };
        let body = &below[..below.iter().take_while(is_within).count()];
        let has_boxes = body.iter().any(|it| it.checkbox.is_some());
        if is_spec_kit && !has_boxes {
            continue;
        }
        let mut task = Task {
            id: given_id(&number.to_lowercase().split_whitespace().collect::<Vec<_>>().join("-")),
            title: Some(if title.is_empty() { number } else { title }.clone()),
            prompt: format!("{number}: {title}"),
            after: items
                .iter()
                .rfind(|it| !it.is_done)
                .map(|it| it.task.id.clone())
                .into_iter()
                .collect(),
            ..Task::default()
        };
        add_notes(&mut task, body);
        task.prompt.extend([CONTEXT, &context]);
        let marks = marks(body);
        items.push(Item {
            task,
            line: Some(lines[*at].number),
            is_done: has_boxes && marks.is_empty(),
            marks,
        });
    }
    Some(join_verifications(items)).filter(|it| !it.is_empty())
}

/// A section that only verifies may rightly change nothing, and could then never be done. So it becomes part of
/// the open one before it, or else of the one after it.
fn join_verifications(mut items: Vec<Item>) -> Vec<Item> {
    let only_verifies = |it: &Item| {
        !it.is_done
            && it.task.verify.is_empty()
            && ONLY_VERIFIES.is_match(it.task.title().as_bytes())
    };
    while let Some(at) = items.iter().rposition(only_verifies) {
        let is_open = |at: &usize| items.get(*at).is_some_and(|it| !it.is_done);
        let Some(host) = at.checked_sub(1).filter(is_open).or(Some(at + 1).filter(is_open)) else {
            break;
        };
        let Item { task, marks, .. } = items.remove(at);
        let host = &mut items[host.min(at)];
        let words = task.prompt.split(CONTEXT).next().unwrap_or_default();
        host.task.prompt += &format!("\n\nThis step is part of your task too:\n\n{words}");
        host.marks.extend(marks);
        host.marks.sort_by_key(|it| it.0.start);
        for after in
            items.iter_mut().map(|it| &mut it.task.after).filter(|it| it.contains(&task.id))
        {
            after.retain(|it| *it != task.id);
            after.extend(task.after.clone());
        }
    }
    items
}
