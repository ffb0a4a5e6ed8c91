//! Runs a loop on this machine, from taking the work tree to the closing summary.

mod opening;
mod rerun;
mod rounds;
pub(crate) mod saved;
pub(crate) mod session;
pub(crate) mod work_tree;

use loopwarden_agents::{AccountConfig, Prices};
use loopwarden_core::classify::Classifier;
use loopwarden_process::{Interrupt, KeepAwake, Supervisor, clock};
use loopwarden_store::{LoopRow, Store};

use crate::bundle::{Request, agent_choice};
use crate::gate::Site;
use crate::{Error, Event, Result, Summary, ending};
use saved::Saved;
use session::Session;
use work_tree::WorkTree;

/// What this machine lends to a loop.
pub struct Host<'a> {
    pub store: &'a Store,
    /// The program that acts as keeper: our own binary, unless we are embedded.
    pub keeper: std::path::PathBuf,
    pub interrupt: Interrupt,
    pub classifier: Classifier,
    pub prices: &'a Prices,
    pub accounts: &'a [AccountConfig],
}

/// How to treat earlier runs and logins. None of this is a bundle's to say.
#[derive(Clone, Copy, Debug, Default)]
pub struct Choices {
    pub fresh: bool,
    pub skip_if_green: bool,
    pub use_api_key: bool,
    pub retry_accounts: bool,
    pub frozen_changes: Option<FrozenChanges>,
}

/// What to do with frozen files that changed since the loop last ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrozenChanges {
    Keep,
    Undo,
}

pub fn run(
    request: &Request,
    choices: Choices,
    host: &Host<'_>,
    observe: &mut dyn FnMut(Event),
) -> Result<Summary> {
    let store = host.store;
    let mut tree = WorkTree::at(&request.root, store)?;
    let lock = tree.claim(store, observe)?;
    let mut supervisor = Supervisor::new(host.keeper.clone(), host.interrupt.clone());
    supervisor.hold(lock.share().map_err(Error::io(store.directory()))?);

    // Frozen files come first: until they are settled, loop.json may be an agent's work.
    let key = request.key();
    let mut resumed = None;
    if let Some(row) = rerun::resumable(&tree.loops, &key) {
        let saved: Saved = store.loop_state(row.id)?;
        let mut site = open_site(request, &tree, row, store)?;
        let choice = choices.frozen_changes.or(choices.fresh.then_some(FrozenChanges::Keep));
        let undecided = rerun::settle_frozen(store, row, &mut site, choice, observe)?;
        site.take_checkpoints().iter().try_for_each(|it| store.add_checkpoint(row.id, it))?;
        if !undecided.is_empty() {
            return Ok(ending::frozen_changed(request, &saved, &site, &undecided));
        }
        resumed = (!choices.fresh).then_some((row.clone(), saved, site));
    }

    let mut bundle = request.load()?;
    bundle.warnings.drain(..).for_each(|warning| observe(Event::Warning(warning)));
    agent_choice::check(&bundle.settings, host.prices)?;
    let accounts = session::accounts(&bundle.settings, choices, host, observe)?;
    bundle.notes.drain(..).for_each(|note| observe(Event::Note(note)));
    if let Err(cause) = &tree.repository {
        observe(Event::Warning(format!(
            "{cause}, so checkpoints (diff, restore) and the guard against test edits are off; \
             frozen files and protect still hold"
        )));
    }

    let predecessor =
        if choices.fresh { None } else { rerun::predecessor(store, &tree.loops, &key)? };
    let (row, saved, site) = match resumed {
        Some(resumed) => resumed,
        None => {
            let row = store.create_loop(&tree.top, &key, &request.job(), clock::now())?;
            let site = open_site(request, &tree, &row, store)?;
            (row, Saved::default(), site)
        }
    };
    let _awake = KeepAwake::request(&supervisor);
    let context = session::Context {
        request,
        choices,
        host,
        supervisor: &supervisor,
        lock: lock.name(),
        accounts,
    };
    let mut session = Session::begin(context, bundle, row, saved, site, predecessor, observe)?;
    // Services that setup started live until the run is over.
    let (early_end, services) = session.open()?;
    let end = match early_end {
        Some(end) => end,
        None => session.play_rounds()?,
    };
    drop(services);
    session.close(end)
}

fn open_site(request: &Request, tree: &WorkTree, row: &LoopRow, store: &Store) -> Result<Site> {
    let repository = tree.repository.as_ref().ok().cloned();
    let (directory, taken) = (store.loop_directory(row.id), store.checkpoints(row.id)?);
    Site::open(&request.root, repository, directory, ref_folder(row), &taken)
}

/// A loop's folder under `refs/loopwarden`. The time keeps two histories' loops apart.
pub(crate) fn ref_folder(row: &LoopRow) -> String {
    format!("{}-{}", row.started_at.strftime("%Y%m%d-%H%M%S"), row.id.0)
}
