//! Reads the tasks of a backlog, a file for each format.

mod checklist;
mod issues;
mod markdown;
mod prd;
mod sections;
#[cfg(test)]
mod tests;
mod tick;

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use loopwarden_core::{hash, text};
use loopwarden_fleet::{Mission, Task, check_name};
use loopwarden_github::Project;
use unicode_normalization::UnicodeNormalization;

use crate::{Error, Result};
pub(crate) use tick::{only_reopens, spares_tasks, ticked};

const LARGEST_FILE: u64 = 8 << 20;
/// In a title that `after` names.
const MOST_COMMAS: usize = 10;
const LONGEST_SLUG: usize = 40;
const FOLDER: &str = "\n\nThe project is in the folder ";

pub struct Source {
    /// As the user wrote it.
    pub name: String,
    pub(crate) file: Option<PathBuf>,
    pub(crate) is_github: bool,
    /// With the open tasks, in order. A task with no check of its own has an empty one.
    pub mission: Mission,
    /// The line of each.
    pub(crate) lines: Vec<Option<usize>>,
    /// The items that it has as done.
    pub(crate) ticked: Vec<Task>,
    /// What was passed over, and why.
    pub notes: Vec<String>,
}

/// A task as a source has it.
#[derive(Debug, Default)]
struct Item {
    task: Task,
    line: Option<usize>,
    is_done: bool,
    /// Each stretch of the text that changes when it is done, with what it becomes.
    marks: Vec<(std::ops::Range<usize>, &'static str)>,
}

#[derive(Default)]
struct List {
    items: Vec<Item>,
    notes: Vec<String>,
}

/// What is wrong, and on which line.
type Fault = (Option<usize>, String);

impl Source {
    /// The label, if `name` is `github:LABEL`.
    pub fn label_in(name: &str) -> Option<&str> {
        name.strip_prefix("github:").map(str::trim)
    }

    pub fn file(path: &Path) -> Result<Source> {
        let name = path.display().to_string();
        let fault = |(line, cause): Fault| Error::BadSource { name: name.clone(), line, cause };
        if has_ending(path, "toml") {
            return Ok(Source {
                mission: Mission::read(path)?,
                ..Source::of(name, List::default())
            });
        }
        let mut bytes = Vec::new();
        let read = std::fs::File::open(path)
            .and_then(|it| it.take(LARGEST_FILE + 1).read_to_end(&mut bytes));
        read.map_err(|error| {
            fault((None, format!("{error}; name a list of tasks, or github:LABEL")))
        })?;
        if bytes.len() as u64 > LARGEST_FILE {
            return Err(fault((None, "a list may be at most 8 MiB".into())));
        }
        let text = text::decode(&bytes).map_err(|error| fault((None, error.to_string())))?;
        let list = parse(path, &text).map_err(fault)?;
        if list.items.is_empty() {
            let example = if has_ending(path, "json") {
                "a story in \"userStories\""
            } else {
                "a line such as `- [ ] Add a dark theme`"
            };
            return Err(fault((None, format!("it has no task; write {example}"))));
        }
        Ok(Source { file: path.canonicalize().ok(), ..Source::of(name, list) })
    }

    /// Only what the project's own people and the `allowed` logins wrote is read.
    pub fn issues(project: &Project, label: &str, allowed: &[String]) -> Result<Source> {
        let name = format!("github:{label}");
        if label.is_empty() {
            return Err(Error::BadSource {
                name,
                line: None,
                cause: "name a label, as in github:agent".into(),
            });
        }
        let list = issues::read(project, label, allowed)?;
        if list.items.is_empty() {
            let found = format!(
                "{} has no open issue with that label that can be worked on.",
                project.name
            );
            return Err(Error::BadSource {
                name,
                line: None,
                cause: [vec![found], list.notes].concat().join(" "),
            });
        }
        Ok(Source { is_github: true, ..Source::of(name, list) })
    }

    /// One task, whose first line is its title.
    pub fn goal(name: &str, goal: &str) -> Source {
        let title = goal.trim().lines().next().unwrap_or_default().trim_start_matches(['#', ' ']);
        let task = Task {
            id: id_for(goal),
            title: Some(title.into()),
            prompt: goal.into(),
            ..Task::default()
        };
        Source::of(
            name.into(),
            List { items: vec![Item { task, ..Item::default() }], notes: Vec::new() },
        )
    }

    /// Has the tasks and their commands, and `verify`, work in the repository's `folder`.
    pub fn move_into(&mut self, folder: &str, verify: &mut Option<String>) {
        let Mission { tasks, finished, setup, final_verify, .. } = &mut self.mission;
        for task in tasks.iter_mut() {
            task.title = Some(task.title());
            task.prompt += &format!("{FOLDER}{folder}.");
        }
        let commands = tasks
            .iter_mut()
            .chain(finished)
            .map(|it| &mut it.verify)
            .chain(setup)
            .chain(final_verify)
            .chain(verify);
        commands
            .filter(|it| !it.trim().is_empty())
            .for_each(|it| *it = format!("cd {} && {it}", text::shell_word(folder)));
    }

    fn of(name: String, List { mut items, notes }: List) -> Source {
        // `after` may name a task by its title.
        let titles = items.iter().map(|it| (key_of(&it.task.title()), it.task.id.clone()));
        let ids: HashMap<_, _> =
            titles.chain(items.iter().map(|it| (it.task.id.clone(), it.task.id.clone()))).collect();
        for task in items.iter_mut().map(|it| &mut it.task) {
            task.after = task.after.iter().flat_map(|names| ids_in(names, &ids)).collect();
        }
        let (done, open): (Vec<_>, Vec<_>) = items.into_iter().partition(|it| it.is_done);
        let finished: Vec<_> = done.into_iter().map(|it| it.task).collect();
        let mut done: HashSet<_> = finished.iter().map(|it| it.id.clone()).collect();
        open.iter().for_each(|it| _ = done.remove(&it.task.id));
        let (mut mission, lines) = (Mission::default(), open.iter().map(|it| it.line).collect());
        mission.slots = 1;
        mission.finished = finished.iter().filter(|it| !it.verify.is_empty()).cloned().collect();
        mission.tasks = open.into_iter().map(|it| it.task).collect();
        mission.tasks.iter_mut().for_each(|task| task.after.retain(|it| !done.contains(it)));
        Source { name, file: None, is_github: false, mission, lines, ticked: finished, notes }
    }
}

/// The tasks that a line names. Commas part the names, except within a task's title.
fn ids_in(names: &str, ids: &HashMap<String, String>) -> Vec<String> {
    let known = |parts: &[&str]| {
        let name = parts.join(",");
        ids.get(&given_id(&name)).or(ids.get(&key_of(&name))).cloned()
    };
    let (parts, mut found, mut at) = (names.split(',').collect::<Vec<_>>(), Vec::new(), 0);
    while at < parts.len() {
        let mut ends = (at + 1..=parts.len().min(at + MOST_COMMAS)).rev();
        let longest = ends.find_map(|end| Some((known(&parts[at..end])?, end)));
        let (id, end) = longest.unwrap_or_else(|| (given_id(parts[at]), at + 1));
        found.push(id);
        at = end;
    }
    found
}

/// The same for a title, whether its accents are typed with their letters or after them.
fn key_of(title: &str) -> String {
    id_for(&title.nfc().collect::<String>())
}

fn has_ending(path: &Path, ending: &str) -> bool {
    path.extension().is_some_and(|it| it.eq_ignore_ascii_case(ending))
}

fn parse(path: &Path, text: &str) -> std::result::Result<List, Fault> {
    if has_ending(path, "json") {
        return prd::read(text);
    }
    let document = markdown::Document::of(text);
    let items = sections::read(&document, path).unwrap_or_else(|| checklist::read(&document));
    Ok(List { items, notes: document.notes() })
}

/// The finished items of a list's file.
pub(crate) fn finished_in(path: &Path, bytes: &[u8]) -> Vec<Task> {
    let list = text::decode(bytes).ok().and_then(|it| parse(path, &it).ok()).unwrap_or_default();
    list.items.into_iter().filter(|it| it.is_done).map(|it| it.task).collect()
}

/// An item's own part of a prompt, without what we say of the list around it.
pub(crate) fn wording_of(prompt: &str) -> &str {
    let starts = [sections::CONTEXT, checklist::PLACE, prd::PURPOSE, issues::COMMENT, FOLDER];
    &prompt[..starts.iter().filter_map(|it| prompt.find(it)).min().unwrap_or(prompt.len())]
}

/// What people have written below an issue.
pub(crate) fn comments_of(prompt: &str) -> &str {
    prompt.split_once(issues::COMMENT).map_or("", |it| it.1)
}

/// The headings and items under which a prompt's item stands.
pub(crate) fn place_of(prompt: &str) -> &str {
    prompt.split_once(checklist::PLACE).and_then(|it| it.1.lines().next()).unwrap_or_default()
}

/// A name for a branch or a task that stays the same as long as `words` do, and differs if they do.
pub(crate) fn id_for(words: &str) -> String {
    let words = words.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
    let parts = words.split(|c: char| !c.is_ascii_alphanumeric()).filter(|it| !it.is_empty());
    let slug = parts.collect::<Vec<_>>().join("-");
    if slug.len() <= LONGEST_SLUG && !slug.is_empty() && slug.replace('-', " ") == words {
        return slug;
    }
    let start = slug[..slug.len().min(LONGEST_SLUG - 9)].trim_end_matches('-');
    format!("{start}-{}", &hash::hash(words.as_bytes())[..8]).trim_start_matches('-').to_owned()
}

/// The id that a file gives, made fit for a branch's name if it is not.
fn given_id(id: &str) -> String {
    let id = id.trim().trim_start_matches('#');
    check_name(id).map_or_else(|_| id_for(id), |()| id.to_owned())
}
