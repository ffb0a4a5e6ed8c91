//! Names a backlog that was given no name, so that a rerun finds its branch and no other work does.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use loopwarden_fleet::{TRAILER, Task, branch_of};
use loopwarden_git::Repository;
use loopwarden_process::clock;
use loopwarden_store::{FleetRow, Store};

use crate::sources::id_for;
use crate::{Error, Result, Source};

/// The name for the `open` tasks of the source `name`, and its earlier fleets, which the user has merged.
/// `path` is that of its `file` within the repository, and `fleets` are the repository's.
pub(crate) fn choose(
    (name, file, path): (&str, Option<&Path>, Option<&str>),
    open: &[Task],
    fleets: &[FleetRow],
    repository: &Repository,
    store: &Store,
) -> Result<(String, Vec<FleetRow>)> {
    let list_of = |name: &str| {
        let fleet = fleets.iter().find(|it| it.name == name);
        fleet.map(|it| loopwarden_fleet::list_of(store, it)).transpose()
    };
    // Another list may have the name, as `web/TODO.md` may, or as `sprint-2.md` has that of a second night.
    // One that has moved keeps its name.
    let is_anothers = |name: &str| -> Result<bool> {
        let other = list_of(name)?.flatten().filter(|_| path.is_some() || file.is_none());
        Ok(other.is_some_and(|it| Some(&*it) != path && repository.top().join(it).exists()))
    };
    let (short, whole) = (stem_of(name, file), id_of(path.unwrap_or(name)));
    let has_whole = list_of(&whole)?.is_some_and(|it| it.as_deref() == path);
    let stem = if has_whole || is_anothers(&short)? { whole } else { short };
    let (mut merged, mut name) = (Vec::<FleetRow>::new(), stem.clone());
    for number in 2.. {
        let Some(fleet) = fleets.iter().find(|it| it.name == name) else { break };
        if !is_anothers(&name)? {
            merged.push(fleet.clone());
        }
        name = format!("{stem}-{number}");
    }
    // A run that found nothing to do was no night.
    if let Some(last) = merged.last()
        && loopwarden_fleet::known_tasks(store, last)?.is_empty()
    {
        name.clone_from(&last.name);
        merged.pop();
    }
    // So each pull request has a branch and a budget of its own.
    if let Some(last) = merged.last()
        && !is_merged(last, open, path, repository, store)?
    {
        name.clone_from(&last.name);
        merged.pop();
    }
    let mut standing = Vec::new();
    for fleet in merged {
        if !is_taken_back(&fleet, path, repository, store)? {
            standing.push(fleet);
        }
    }
    Ok((name, standing))
}

/// Refuses to go on with `fleet` from another branch than before, since its tasks would get the other's code.
pub(crate) fn check_base(fleet: &FleetRow, repository: &Repository, store: &Store) -> Result<()> {
    let (branch, bases) = (branch_of(&fleet.name), loopwarden_fleet::bases_of(store, fleet)?);
    let Some(tip) = repository.tip_of(&branch)? else { return Ok(()) };
    if repository.current_branch_name()?.is_some_and(|it| bases.contains(&it))
        || repository.has_work_of("HEAD", &tip)?
        || repository.commit_of("HEAD")? == Some(repository.last_commit_without(&tip, TRAILER)?)
    {
        return Ok(());
    }
    for base in bases {
        if repository.tip_of(&base)?.is_some() {
            return Err(Error::OtherStart { branch, base });
        }
    }
    Ok(())
}

/// A name after the source. Spec Kit's files all have one name, so there it is the folder's.
fn stem_of(name: &str, file: Option<&Path>) -> String {
    let path = file.map(|it| {
        it.parent()
            .filter(|_| it.ends_with("tasks.md"))
            .map_or(it.with_extension(""), Path::to_owned)
    });
    let stem = path.and_then(|it| Some(it.file_name()?.to_string_lossy().into_owned()));
    let words = stem.unwrap_or(Source::label_in(name).unwrap_or(name).to_owned());
    id_of(&words)
}

fn id_of(path: &str) -> String {
    id_for(&path.replace(['-', '_', '.', '/', ':'], " "))
}

/// The ids of a fleet's done tasks, and the commit at which its branch stands or last stood. `None` with no such task.
fn work_of(
    fleet: &FleetRow,
    repository: &Repository,
    store: &Store,
) -> Result<Option<(Vec<String>, String)>> {
    let tasks = loopwarden_fleet::status(store, fleet, clock::now())?.tasks.into_iter();
    let (ids, mut commits): (Vec<_>, Vec<_>) =
        tasks.filter_map(|it| Some((it.id, it.commit?))).unzip();
    let Some(last) = commits.pop() else { return Ok(None) };
    Ok(Some((ids, repository.tip_of(&branch_of(&fleet.name))?.unwrap_or(last))))
}

/// The files but the `list` that differ between two commits.
fn changed(
    repository: &Repository,
    list: Option<&str>,
    from: &str,
    to: &str,
) -> Result<HashSet<PathBuf>> {
    let paths = repository.changes_between(from, to)?.into_iter().map(|it| it.path);
    Ok(paths.filter(|it| Some(&**it) != list.map(Path::new)).collect())
}

/// Whether HEAD has none of a merged fleet's work, because the merge has been reverted.
fn is_taken_back(
    fleet: &FleetRow,
    list: Option<&str>,
    repository: &Repository,
    store: &Store,
) -> Result<bool> {
    let Some((_, tip)) = work_of(fleet, repository, store)? else { return Ok(false) };
    if repository.commit_of(&tip)?.is_none() {
        return Ok(false);
    }
    let start = repository.last_commit_without(&tip, TRAILER)?;
    let work = changed(repository, list, &start, &tip)?;
    let Some(file) = work.iter().next() else { return Ok(false) };
    // New files that have moved since are gone too.
    Ok(work.is_disjoint(&changed(repository, list, &start, "HEAD")?)
        && repository.has_revert_of(file, &start)?)
}

fn is_merged(
    fleet: &FleetRow,
    open: &[Task],
    list: Option<&str>,
    repository: &Repository,
    store: &Store,
) -> Result<bool> {
    let Some((done, tip)) = work_of(fleet, repository, store)? else { return Ok(false) };
    let is_closed = open.iter().all(|task| !done.contains(&task.id));
    if repository.commit_of(&tip)?.is_none() {
        return Ok(is_closed);
    }
    let Some(fork) = repository.fork_point(&tip) else { return Ok(is_closed) };
    // Any HEAD has all that a branch has changed, if that has been reverted there.
    if fork != tip && repository.tree_at(&fork)? == repository.tree_at(&tip)? {
        return Ok(false);
    }
    // After a squash and further edits, HEAD has changed each file that the branch did. A ticked box alone
    // shows nothing, since people also tick what they have only seen done.
    let (work, users) =
        (changed(repository, list, &fork, &tip)?, changed(repository, list, &fork, "HEAD")?);
    Ok(is_closed && !work.is_empty() && work.is_subset(&users)
        || repository.has_work_of("HEAD", &tip)?)
}
