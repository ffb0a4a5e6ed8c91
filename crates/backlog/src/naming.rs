//! Names a backlog that was given no name, so that a rerun finds its branch.

use std::collections::HashSet;
use std::path::Path;

use loopwarden_fleet::{Task, branch_of};
use loopwarden_git::Repository;
use loopwarden_process::clock;
use loopwarden_store::{FleetRow, Store};

use crate::sources::id_for;
use crate::{Result, Source};

/// The name for the `open` tasks of the source `name`, and its earlier fleets, which the user has merged.
/// `path` is that of its `file` within the repository, and `fleets` are the repository's.
pub(crate) fn choose(
    (name, file, path): (&str, Option<&Path>, Option<&str>),
    open: &[Task],
    fleets: &[FleetRow],
    repository: &Repository,
    store: &Store,
) -> Result<(String, Vec<FleetRow>)> {
    let stem = free_stem(stem_of(name, file), path, fleets, repository, store)?;
    let name = |number: usize| if number == 1 { stem.clone() } else { format!("{stem}-{number}") };
    let series = (1..).map_while(|number| fleets.iter().find(|it| it.name == name(number)));
    let mut merged: Vec<_> = series.cloned().collect();
    // So each pull request has a branch and a budget of its own.
    if let Some(last) = merged.last()
        && !is_merged(last, open, path, repository, store)?
    {
        merged.pop();
    }
    Ok((name(merged.len() + 1), merged))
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
    id_for(&words.replace(['-', '_', '.', '/', ':'], " "))
}

/// `stem`, unless another list has that name, as `web/TODO.md` may. Then it is named by its whole path.
fn free_stem(
    stem: String,
    path: Option<&str>,
    fleets: &[FleetRow],
    repository: &Repository,
    store: &Store,
) -> Result<String> {
    let first = fleets.iter().find(|it| it.name == stem);
    let other = first.map(|it| loopwarden_fleet::list_of(store, it)).transpose()?.flatten();
    Ok(match path.zip(other) {
        Some((path, other)) if path != other => {
            let own = id_for(&path.replace(['-', '_', '.', '/'], " "));
            let is_known = fleets.iter().any(|it| it.name == own);
            // A list that has moved keeps its name.
            if is_known || repository.top().join(other).exists() { own } else { stem }
        }
        _ => stem,
    })
}

fn is_merged(
    fleet: &FleetRow,
    open: &[Task],
    list: Option<&str>,
    repository: &Repository,
    store: &Store,
) -> Result<bool> {
    let mut done = loopwarden_fleet::status(store, fleet, clock::now())?.tasks;
    done.retain(|it| it.commit.is_some());
    let tip = repository
        .tip_of(&branch_of(&fleet.name))?
        .or(done.last().and_then(|it| it.commit.clone()));
    let Some(tip) = tip.filter(|_| !done.is_empty()) else { return Ok(false) };
    let is_closed = done.iter().all(|it| open.iter().all(|task| task.id != it.id));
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
    let changed = |commit| -> Result<HashSet<_>> {
        let paths = repository.changes_between(&fork, commit)?.into_iter().map(|it| it.path);
        Ok(paths.filter(|it| Some(&**it) != list.map(Path::new)).collect())
    };
    let (work, users) = (changed(&tip)?, changed("HEAD")?);
    Ok(is_closed && !work.is_empty() && work.is_subset(&users)
        || repository.has_work_of("HEAD", &tip)?)
}
