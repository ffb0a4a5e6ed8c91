//! Lets a person steer a loop from another process, through files in the loop's own directory.

use std::cmp::Reverse;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::time::Duration;

use loopwarden_process::{Interrupt, clock};
use loopwarden_store::{LockName, LoopRow, LoopStatus, Store, create_private_dir};

use crate::driver::work_tree::WorkTree;
use crate::gate::write_whole;
use crate::{Error, Result, list, own_tree};

pub(crate) const LOOK_EVERY: Duration = Duration::from_millis(200);
const LONGEST_HINT: usize = 16 << 10;
const SIGTERM: i32 = 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Stop,
    StopAfterRound,
    Pause,
}

const ORDERS: [Order; 3] = [Order::Stop, Order::StopAfterRound, Order::Pause];

pub struct Steering {
    folder: PathBuf,
}

impl Steering {
    pub fn of(store: &Store, row: &LoopRow) -> Steering {
        Steering { folder: store.loop_directory(row.id).join("steering") }
    }

    fn file(&self, order: Order) -> PathBuf {
        self.folder.join(["stop", "stop-after-round", "pause"][order as usize])
    }

    pub fn give(&self, order: Order) -> Result<()> {
        create_private_dir(&self.folder)
            .and_then(|()| fs::write(self.file(order), ""))
            .map_err(Error::io(&self.folder))
    }

    pub fn stands(&self, order: Order) -> bool {
        self.file(order).exists()
    }

    pub(crate) fn standing(&self) -> Vec<Order> {
        ORDERS.into_iter().filter(|order| self.stands(*order)).collect()
    }

    /// Withdraws an order, and says whether it stood.
    pub fn lift(&self, order: Order) -> bool {
        fs::remove_file(self.file(order)).is_ok()
    }

    /// Leaves a hint for the next round.
    pub fn say(&self, hint: &str) -> Result<()> {
        check_hint(hint)?;
        create_private_dir(&self.folder).map_err(Error::io(&self.folder))?;
        let file = self.folder.join(format!(
            "{:020}-{}.hint",
            clock::now().as_microsecond(),
            std::process::id()
        ));
        write_whole(&file, |file| std::io::Write::write_all(file, hint.as_bytes()))
    }

    /// The hints that no round has had yet, oldest first, each with the file to delete when one has.
    pub(crate) fn hints(&self) -> Vec<(PathBuf, String)> {
        let files = fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|it| it.path());
        let files = files.filter(|file| file.extension().is_some_and(|it| it == "hint"));
        let mut hints: Vec<_> =
            files.filter_map(|file| Some((file.clone(), fs::read_to_string(file).ok()?))).collect();
        hints.sort();
        hints
    }

    /// Clears old orders, and turns a new stop into an interrupt until the result is dropped.
    pub(crate) fn listen(&self, interrupt: &Interrupt) -> SyncSender<()> {
        for order in ORDERS {
            self.lift(order);
        }
        let (listening, dropped) = mpsc::sync_channel(0);
        let (stop, interrupt) = (self.file(Order::Stop), interrupt.clone());
        std::thread::spawn(move || {
            while dropped.recv_timeout(LOOK_EVERY) == Err(RecvTimeoutError::Timeout) {
                if stop.exists() {
                    return interrupt.raise(SIGTERM);
                }
            }
        });
        listening
    }
}

pub fn is_running(store: &Store, row: &LoopRow) -> Result<bool> {
    // A killed loop's row still says running, while a later loop may hold the lock.
    let latest = store.loops_in(&row.work_tree)?.into_iter().next();
    let is_latest = latest.is_some_and(|it| it.id == row.id && it.status == LoopStatus::Running);
    Ok(is_latest && store.is_locked(&LockName::work_tree(&row.work_tree))?)
}

/// The loop that a person means: one of the project at `root`, running or else unfinished, or a
/// running one elsewhere that `name` fits.
pub fn find(store: &Store, root: &Path, name: Option<&str>) -> Result<LoopRow> {
    let fits = |row: &LoopRow| name.is_none_or(|name| is_called(row, name));
    let mut running = Vec::new();
    for row in store.running_loops()?.into_iter().filter(fits) {
        running.extend(is_running(store, &row)?.then_some(row));
    }
    let tree = WorkTree::at(root, store)?;
    if let Some(here) = running.iter().find(|row| row.work_tree == tree.top) {
        return Ok(here.clone());
    }
    let (own_trees, mut loops) = (own_tree::all_of(&tree.top, store), tree.loops);
    for own in &own_trees {
        loops.extend(store.loops_in(own)?);
    }
    let latest = loops.iter().filter(|row| fits(row)).min_by_key(|row| Reverse(row.updated_at));
    let unfinished = latest.filter(|row| row.status.is_resumable());
    // Another project's loop is meant only if it is named, and none of this one's fits.
    let is_ours = |row: &LoopRow| own_trees.contains(&row.work_tree);
    if name.is_none() || unfinished.is_some() || running.iter().any(is_ours) {
        running.retain(is_ours);
    }
    match (&running[..], unfinished) {
        ([only], _) | ([], Some(only)) => Ok(only.clone()),
        ([], None) => Err(Error::Input(format!(
            "no loop {}is running here; `loopwarden status` lists all, and `loopwarden fleet` steers fleets",
            name.map(|it| format!("called {it} ")).unwrap_or_default()
        ))),
        (several, _) => Err(Error::Input(format!(
            "several loops are running; name one, by its bundle or its number: {}",
            list(several.iter().map(|row| format!("{} ({})", row.job, row.id.0)))
        ))),
    }
}

/// The loop that a person wants to look at, which may be over: one that runs, else the latest.
/// One in the project at `root` comes before others.
pub fn latest(store: &Store, root: &Path, name: &str) -> Result<Option<LoopRow>> {
    let mut found = Vec::new();
    for row in store
        .loops_since(jiff::Timestamp::UNIX_EPOCH)?
        .into_iter()
        .filter(|row| is_called(row, name))
    {
        // A loop under --worktree runs elsewhere, under this project's name.
        let is_here = root.starts_with(&row.work_tree)
            || root.file_name() == row.job.split('/').next().map(std::ffi::OsStr::new);
        let is_running = row.status == LoopStatus::Running && is_running(store, &row)?;
        let is_exact = name == row.job || name == row.id.0.to_string();
        found.extend(
            (is_here || is_running || is_exact).then_some(((is_exact, is_running, is_here), row)),
        );
    }
    Ok(found.into_iter().rev().max_by_key(|(rank, _)| *rank).map(|(_, row)| row))
}

fn is_called(row: &LoopRow, name: &str) -> bool {
    let name = name.trim_end_matches('/');
    name == row.job
        || name == row.id.0.to_string()
        || name.rsplit('/').next() == row.job.rsplit('/').next()
}

pub fn check_hint(hint: &str) -> Result<()> {
    match hint.trim().is_empty() || hint.len() > LONGEST_HINT {
        true => Err(Error::Input("a hint is some text of at most 16 KiB".into())),
        false => Ok(()),
    }
}
