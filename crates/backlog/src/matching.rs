//! Matches a list's open items with the tasks of earlier runs. People edit and renumber a list, so an id
//! alone would call new work done, and have done work paid for again.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use loopwarden_core::{lazy_regex, text};
use loopwarden_fleet::Task;
use loopwarden_git::Repository;
use unicode_normalization::UnicodeNormalization;

use crate::Result;
use crate::sources::{comments_of, finished_in, id_for, place_of, wording_of};

/// A task of an earlier run, with its commit if it was done.
pub(crate) type Known = (Task, Option<String>);

/// In a prompt, this starts what the item asked for before.
const EARLIER: &str = "\n\nThis item was worked on before";
const LONGEST_EARLIER: usize = 6000;
/// It leaves room for our ending.
const LONGEST_STEM: usize = 50;
/// Headings with only these words say how an item stands, and not what it is about.
const STANDINGS: &str = "high highest top medium low lowest priority now next later todo to do doing done in \
    progress review completed finished open backlog tasks today tonight x";

lazy_regex! {
    // A box, a bullet or a blank line.
    POINT = r"(?m)^[ \t]*(?:(?:[-*+]|\d+[.)])[ \t]+(?:\[([ xX]?)\])?|\[([ xX]?)\]|$)";
    // Numbers change when a step is put in.
    NUMBER = r"(?i)\A(?:phase|task|iteration) +(?:\d[\w.]*|[a-z]|[ivx]+):";
    // Spec Kit's, which may refer to others of their kind.
    NUMBERED = r"\A\W*T\d{3,}\b";
    REFERENCE = r"\A\W*T\d{3,}\b|\bT\d{3}\b";
}

/// What a list says besides its open items.
pub(crate) struct List<'a> {
    /// Within the repository, if it is a file there.
    pub path: Option<&'a str>,
    pub ticked: &'a [Task],
    /// Whether an id means one item for good, as an issue's number does.
    pub has_fixed_ids: bool,
    pub repository: &'a Repository,
}

impl List<'_> {
    /// Whether `item` may be `task` under another id. It is not if that task is still there, ticked.
    fn may_be(&self, task: &Task, item: &Task) -> bool {
        let is_task = |it: &Task| it.id == task.id && plain(&it.title()) == plain(&task.title());
        match self.has_fixed_ids {
            true => task.id.split("-more").next() == Some(&item.id),
            false => task.id == item.id || !self.ticked.iter().any(is_task),
        }
    }

    /// Whether `item` is ticked in the list that `commit` has.
    fn is_ticked_at(&self, commit: &str, item: &Task) -> bool {
        let finished =
            |path| Some(finished_in(Path::new(path), &self.repository.file_at(commit, path)?));
        self.path.and_then(finished).is_some_and(|all| all.iter().any(|it| covers(it, item)))
    }
}

/// Takes out the items that a `merged` branch has done and could not tick, as in a list that git ignores.
/// Returns their titles. One that was reverted, or was ticked and is open again, is wanted again.
pub(crate) fn drop_merged(
    items: &mut Vec<Task>,
    merged: &[Known],
    list: &List,
) -> Result<Vec<String>> {
    let commits: Vec<_> = merged.iter().filter_map(|it| it.1.as_deref()).collect();
    let reverted = list.repository.reverted("HEAD", &commits)?;
    let is_done = |item: &mut Task| {
        let done = merged.iter().filter_map(|(task, commit)| Some((task, commit.as_ref()?)));
        let mut done = done.filter(|it| !reverted.contains(it.1));
        let is_same = |task: &Task| {
            comments_of(&task.prompt) == comments_of(&item.prompt)
                && covers(task, item)
                && list.may_be(task, item)
        };
        done.rfind(|it| is_same(it.0)).is_some_and(|it| !list.is_ticked_at(it.1, item))
    };
    let done: Vec<_> = items.extract_if(.., is_done).collect();
    items.iter_mut().for_each(|item| item.after.retain(|id| done.iter().all(|it| it.id != *id)));
    Ok(done.iter().map(Task::title).collect())
}

/// Gives each item the id of the `known` task that it is. One that asks for more than its id's commit
/// did, or is open again since that was merged, gets an id like `phase-2-more`. Returns the list's id for each new one.
pub(crate) fn assign_ids(
    items: &mut [Task],
    known: &[Known],
    list: &List,
) -> Result<HashMap<String, String>> {
    let commits: Vec<_> = known.iter().filter_map(|it| it.1.as_deref()).collect();
    let in_head = list.repository.contained("HEAD", &commits)?;
    let is_reopened =
        |item: &Task, commit: &str| in_head.contains(commit) && list.is_ticked_at(commit, item);
    let listed: HashSet<_> = items.iter().map(|it| it.id.clone()).collect();
    let by_id: HashMap<_, _> = known.iter().map(|it| (&it.0.id, it)).collect();
    let mut by_title: HashMap<_, Vec<_>> = HashMap::new();
    known.iter().for_each(|it| by_title.entry(plain(&it.0.title())).or_default().push(it));
    let is_same = |(task, commit): &Known, item: &Task| match commit {
        Some(commit) => covers(task, item) && !is_reopened(item, commit),
        None => listed.contains(&task.id) && is_namesake(task, item),
    };
    let (same, others): (Vec<_>, Vec<_>) =
        items.iter_mut().partition(|item| by_id.get(&item.id).is_some_and(|it| is_same(it, item)));
    let mut claimed: HashSet<_> = same.iter().map(|it| it.id.clone()).collect();
    let (mut new_ids, mut unmatched) = (HashMap::new(), Vec::new());
    for item in others {
        let namesakes = by_title.get(&plain(&item.title())).map_or(&[][..], Vec::as_slice);
        match namesakes.iter().find(|it| {
            list.may_be(&it.0, item) && is_same(it, item) && claimed.insert(it.0.id.clone())
        }) {
            Some((task, _)) => _ = new_ids.insert(item.id.clone(), task.id.clone()),
            None => unmatched.push((item, namesakes)),
        }
    }
    for (item, namesakes) in unmatched {
        let is_done = |id: &String| by_id.get(id).is_some_and(|it| it.1.is_some());
        if is_done(&item.id) || claimed.contains(&item.id) {
            let stem = format!("{}-more", &item.id[..item.id.len().min(LONGEST_STEM)]);
            let mut ids = [stem.clone()].into_iter().chain((2..).map(|it| format!("{stem}-{it}")));
            let id =
                ids.find(|it| !is_done(it) && !listed.contains(it) && claimed.insert(it.clone()));
            new_ids.extend(id.map(|id| (item.id.clone(), id)));
        }
        let is_earlier =
            |it: &&&Known| it.1.is_some() && is_namesake(&it.0, item) && !covers(&it.0, item);
        if let Some((task, _)) = namesakes.iter().rfind(is_earlier) {
            let words = text::fenced(&text::head(own_words(task), LONGEST_EARLIER));
            item.prompt += &format!(
                "{EARLIER}, so look at what is there, and do only what is missing. It then read:\n\n{words}"
            );
        }
    }
    for id in items.iter_mut().flat_map(|it| it.after.iter_mut().chain([&mut it.id])) {
        new_ids.get(id).into_iter().for_each(|it| id.clone_from(it));
    }
    Ok(new_ids.into_iter().map(|(listed, new)| (new, listed)).collect())
}

/// The same title may stand under two headings, for two things. An id that the list gives settles it.
fn is_namesake(task: &Task, item: &Task) -> bool {
    let subject = |it| {
        let place = plain(place_of(without_earlier(it)));
        let words = place.split(|it: char| !it.is_alphanumeric()).filter(|it| !it.is_empty());
        let is_standing = |word: &&str| STANDINGS.split(' ').any(|it| it == *word);
        words.filter(|it| !is_standing(it)).collect::<Vec<_>>().join(" ")
    };
    let has_given_id = || task.id == item.id && item.id != id_for(&item.title());
    plain(&task.title()) == plain(&item.title())
        && (has_given_id() || subject(task) == subject(item))
}

/// Whether the work on `done` was all that `item` asks for: each point that is not ticked reads as it did.
fn covers(done: &Task, item: &Task) -> bool {
    is_namesake(done, item) && {
        let had: HashSet<_> = points_of(done).into_iter().map(|it| it.0).collect();
        points_of(item).iter().all(|(words, is_ticked)| *is_ticked || had.contains(words))
    }
}

/// Each paragraph or list item, with whether it is ticked.
fn points_of(task: &Task) -> Vec<(String, bool)> {
    let (words, mut points, mut open) = (own_words(task), Vec::new(), (0, false));
    for found in POINT.captures_iter(words.as_bytes()) {
        let (mark, inside) = (found.get_match().range(), found.get(1).or(found.get(2)));
        points.push((plain(&words[open.0..mark.start]), open.1));
        open = (mark.end, inside.is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(b"x")));
    }
    points.push((plain(&words[open.0..]), open.1));
    points.retain(|it| !it.0.is_empty());
    points
}

/// Without what says nothing of the work: numbering, case, spacing, emphasis and stops.
fn plain(words: &str) -> String {
    let words: String = words.nfc().collect();
    let numbers = if NUMBERED.is_match(words.as_bytes()) { &REFERENCE } else { &NUMBER };
    let words = numbers.replace_all(words.as_bytes(), &b""[..]);
    let words = String::from_utf8_lossy(&words).to_lowercase().replace("**", "").replace('`', "");
    let words = words.split_whitespace().map(|it| it.trim_end_matches(['.', ',', ':', ';']));
    words.filter(|it| !it.is_empty()).collect::<Vec<_>>().join(" ")
}

fn own_words(task: &Task) -> &str {
    wording_of(without_earlier(task))
}

fn without_earlier(task: &Task) -> &str {
    task.prompt.split(EARLIER).next().unwrap_or_default()
}
