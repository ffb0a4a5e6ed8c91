//! Checks a mission, puts its fleet together from the parts, and records how it ended.

use std::path::Path;
use std::sync::{Mutex, Once};

use loopwarden_control::Control;
use loopwarden_core::path::StoredPath;
use loopwarden_core::question::{Ask, raised_cap};
use loopwarden_core::recovery::EventKind;
use loopwarden_core::refusal_policy::Patience;
use loopwarden_core::spend::MaxCost;
use loopwarden_core::usage::dollars;
use loopwarden_core::{duration, text};
use loopwarden_git::Repository;
use loopwarden_process::{KeepAwake, clock, make_room_for_terminals};
use loopwarden_runner::{Budget, CallLimits, Cap, Host};
use loopwarden_store::{FleetEvent, LockName, LoopStatus, Scope, Store, create_private_dir};
use loopwarden_workspace::{AgentsWork, GitGuard, Scratch};

use crate::agents::Agents;
use crate::branch::{Branch, starting_point};
use crate::error::logged;
use crate::event_log::EventLog;
use crate::fleet::Fleet;
use crate::history::History;
use crate::judge::Judge;
use crate::merge_queue::MergeQueue;
use crate::opening::open;
use crate::scheduler::Scheduler;
use crate::screen::Rules;
use crate::shutdown::Shutdown;
use crate::slot::{SPARE_SLOTS, Slot};
use crate::socket::Server;
use crate::spend::Spend;
use crate::status::{self, StoredFleet};
use crate::task_states::{SharedTasks, TaskStates};
use crate::worktree::{Dependencies, Worktrees};
use crate::{Deliver, Delivery, End, Error, FleetStatus, Mission, Result, Task};

/// Whoever started a fleet.
#[derive(Clone, Copy)]
pub struct Observer<'a> {
    /// Called once nothing is left that could refuse the mission.
    pub on_start: &'a (dyn Fn() + Sync),
    pub on_event: &'a (dyn Fn(&FleetEvent) + Sync),
    pub deliver: Option<Deliver<'a>>,
    /// Whether `--detach` still waits for a sign that an agent works.
    pub is_starting: &'a (dyn Fn() -> bool + Sync),
}

/// Runs a mission in the repository that holds `root`, going on from where it last stood.
pub fn run(
    mission: &Mission,
    file: Option<&Path>,
    root: &Path,
    host: &Host,
    observer: Observer,
) -> Result<(FleetStatus, End)> {
    let mut undone = Vec::new();
    GitGuard::prepare(host.store, root, &mut |warning| undone.push(warning))?;
    let (store, repository) = (host.store, Repository::discover(root)?);
    loopwarden_git::learn_env_files_in(root, Some(&repository));
    let agents = &Agents::of(mission, repository.top(), host)?;
    let start = starting_point(&repository, &mission.branch())?;
    make_room_for_terminals((mission.slots + SPARE_SLOTS).into());

    let row = store.fleet(repository.top(), &mission.name, clock::now())?;
    let (id, directory) = (row.id, store.fleet_directory(row.id));
    let is_taken = || Error::AlreadyRunning(mission.name.clone());
    let lock = store.claim(LockName::fleet(id))?.ok_or_else(is_taken)?;
    let directory = &create_private_dir(&directory)
        .and_then(|()| directory.canonicalize())
        .map_err(Error::io(&directory))?;
    let control = Control::of(directory);
    let _listening = control.listen(&host.interrupt)?;
    let mut supervisor = host.supervisor();
    mission.backlog.iter().flat_map(|it| it.withheld()).for_each(|it| supervisor.unset(it));
    (lock.share().and_then(|file| supervisor.hold(file, lock.step_records())))
        .map_err(Error::io(directory))?;
    let repository = &repository.holding(lock.share().map_err(Error::io(directory))?);
    let staging = Scratch::at(store, directory.join("merge"))?.ok_or_else(is_taken)?;
    let mut states = TaskStates::load(store, id)?;
    states.adopt(store, mission)?;
    let server = Server::bind(directory)?;
    // This run may get past the cap that was asked about.
    for question in store.questions_of(id)?.iter().filter(|it| it.task.is_none()) {
        store.withdraw_question(question.id, clock::now())?;
    }
    let max_cost = raised_cap(&store.questions_of(id)?, mission.max_cost_usd);
    let (budget, cap) = &budget_and_cap(Scope::of_fleet(id), max_cost, agents, host)?;
    let mut stored = stored_fleet(mission, file, agents, cap.as_ref());
    let earlier = store.fleet_state::<StoredFleet>(id)?;
    stored.bases = if start.is_some() { Vec::new() } else { earlier.bases };
    let base = repository.current_branch_name()?.filter(|_| mission.backlog.is_some());
    stored.bases.extend(base.filter(|it| !stored.bases.contains(it)));
    let mut delivery = earlier.delivery.unwrap_or_default();
    delivery.problem = observer.deliver.map(|_| "the branch has not been delivered yet".to_owned());
    // What CI said was of an earlier commit.
    delivery.pull_request = None;
    let to_store = |it: &Delivery| Some(it.clone()).filter(|it| *it != Delivery::default());
    stored.delivery = to_store(&delivery);
    let dependencies = mission
        .backlog
        .as_ref()
        .map(|it| Dependencies::of(repository, directory, store.directory(), it.withheld()));
    let dependencies = dependencies.transpose()?;
    let mut sandbox = host.sandbox.clone();
    let holders = dependencies.iter().flat_map(|it| &it.holders);
    sandbox.hide(holders.map(|it| repository.top().join(it)));
    let supervisor = supervisor.confined(&sandbox);
    store.save_fleet(id, LoopStatus::Running, &stored, clock::now())?;

    let history = &History::new(row, Store::open(store.directory())?);
    let (events, supervisor) = (EventLog::new(history, observer.on_event), &supervisor);
    let shutdown = &Shutdown::new(host.interrupt.clone());
    let deadline = mission.max_duration.map(|limit| duration::after(clock::now(), limit));
    let (prices, unpriced_warning) = (host.prices, Once::new());
    let spend = &Spend {
        budget,
        has_shares: mission.backlog.is_some() && mission.tasks.len() > 1,
        agents: &agents.all,
        prices,
        history,
        shutdown,
        events,
        unpriced_warning,
        reserved: Mutex::default(),
    };
    let (branch, turn) =
        (&Branch::new(&mission.name, repository, directory, events), Mutex::default());
    let warn = &mut |warning| events.add(EventKind::Warning, warning);
    undone.into_iter().for_each(&mut *warn);
    if let Some(MaxCost::Usd(usd)) = max_cost.filter(|_| max_cost != mission.max_cost_usd) {
        events.add(EventKind::Note, format!("an answer has raised the cap to {}", dollars(usd)));
    }
    let (state, git_guard) =
        (store.directory(), &GitGuard::new(store, repository, AgentsWork::InOwnTrees));
    let worktrees = &Worktrees {
        mission,
        repository,
        directory,
        state,
        supervisor,
        branch,
        events,
        git_guard,
        dependencies: dependencies.as_ref(),
        turn,
    };
    let (staging, limits) =
        (Mutex::new(staging), CallLimits::new(Patience::new(mission.max_wait, deadline)));
    let (limits, shared) =
        (CallLimits { options: agents.options.clone(), ..limits }, &host.share());
    let judge =
        |plan| Judge { plan, host: shared, limits, history, spend, events, failures: 0.into() };
    let tasks = &SharedTasks::new(history, states);
    let fleet = &Fleet {
        mission,
        agents,
        rules: Rules::new(&agents.worker.runtime, &mission.screen_rules),
        classifier: &host.classifier,
        host: shared,
        history,
        events,
        shutdown,
        tasks,
        spend,
        branch,
        worktrees,
        merge_queue: MergeQueue {
            mission,
            branch,
            worktrees,
            shutdown,
            tasks,
            events,
            staging,
            last_merged: Mutex::default(),
        },
        judge: agents.review.as_ref().map(judge),
        is_starting: observer.is_starting,
    };
    let slots = &Slot::all(mission, directory);
    let scheduler = Scheduler {
        fleet,
        slots,
        control,
        deadline,
        deliver: observer.deliver,
        delivery: delivery.into(),
    };
    let end = open(fleet, repository, start.as_deref()).map(|()| {
        (observer.on_start)();
        let _awake = KeepAwake::request(supervisor);
        std::thread::scope(|scope| {
            let _serving = server.serve(slots, &fleet.rules, scope);
            scheduler.run(scope)
        })
    });
    git_guard.disarm(warn);
    branch.release();
    // A later night would start from there.
    if let Some(start) = start.filter(|_| mission.backlog.is_some() && tasks.lock().all.is_empty())
    {
        logged("remove the unused branch", repository.delete_branch(&branch.name, &start));
    }
    stored.delivery = to_store(&crate::lock(&scheduler.delivery));
    stored.unproven = fleet.tasks.merged().iter().any(|it| it.evidence.is_unproven);
    // After a fault of ours the fleet must not look as if it had been killed.
    let recorded = *stored.end.insert(*end.as_ref().unwrap_or(&End::Incomplete));
    store.save_fleet(id, recorded.status(), &stored, clock::now())?;
    if let Some(cap) = cap.as_ref().filter(|_| recorded == End::MaxCost) {
        store.ask(id, &mission.name, None, &Ask::cap(cap.usd), clock::now())?;
    }
    Ok((status::read(store, &history.fleet, false, clock::now())?, end?))
}

/// Refuses what [`run`] would refuse, and says in words what it would do. Nothing is changed.
pub fn dry_run(mission: &Mission, root: &Path, host: &Host) -> Result<String> {
    Repository::git_version()?;
    let (repository, branch) = (Repository::discover(root)?, mission.branch());
    let agents = Agents::of(mission, repository.top(), host)?;
    starting_point(&repository, &branch)?;
    let (budget, cap) =
        budget_and_cap(Scope::of_command(clock::now()), mission.max_cost_usd, &agents, host)?;
    let agent = match mission.command.is_empty() {
        true => agents.worker.to_string(),
        false => mission.command.join(" "),
    };
    let slots = text::count(mission.slots as usize, "slot");
    let mut lines = vec![format!("{slots} of {agent}; work lands on {branch}")];
    lines.extend(agents.confinement.clone());
    lines.extend(budget.notices(agents.all.clone(), host.prices));
    lines.extend(mission.setup.iter().map(|command| format!("setup: {command}")));
    let when = if mission.review_gate == Some(true) { "" } else { ", for work that is in doubt" };
    lines.extend(agents.review.as_ref().map(|plan| format!("judge: {}{when}", plan.judge)));
    lines.push(format!("max_cost_usd: {}", cap.map_or("none".into(), |cap| dollars(cap.usd))));
    let max_duration = mission.max_duration.map_or("none".into(), duration::format);
    lines.push(format!("max_duration: {max_duration}"));
    lines.extend(
        mission.final_verify.iter().map(|command| format!("every task must pass: {command}")),
    );
    for task @ Task { id, prompt, verify, after, title, .. } in &mission.tasks {
        lines.push(format!("\n{id}: {}", text::one_line(title.as_ref().unwrap_or(prompt), 100)));
        lines.extend(
            (!mission.has_only_the_shared_check(task)).then(|| format!("  verify: {verify}")),
        );
        let own = Some(&agents.worker_of(task).0).filter(|it| **it != agents.worker);
        lines.extend(own.map(|it| format!("  agent: {it}")));
        lines.extend((!after.is_empty()).then(|| format!("  after: {}", after.join(", "))));
    }
    Ok(lines.join("\n"))
}

/// The mission's budget, and the cap of it that binds its agents.
fn budget_and_cap(
    scope: Scope,
    max_cost: Option<MaxCost>,
    agents: &Agents,
    host: &Host,
) -> Result<(Budget, Option<Cap>)> {
    let budget = Budget::new(scope.clone()).within(scope, "mission", max_cost);
    let headroom = budget.headroom(host.store, agents.all.clone(), host.prices)?;
    Ok((budget, headroom.map(|it| it.cap)))
}

fn stored_fleet(
    mission: &Mission,
    file: Option<&Path>,
    agents: &Agents,
    cap: Option<&Cap>,
) -> StoredFleet {
    let mut accounts = Vec::new();
    for account in agents.all.iter().map(|it| (it.account.label(), it.account.key.clone())) {
        if !accounts.contains(&account) {
            accounts.push(account);
        }
    }
    StoredFleet {
        mission_file: file
            .and_then(|it| logged("find the mission file", it.canonicalize()))
            .map(StoredPath),
        rerun: mission.backlog.as_ref().map(|it| it.rerun()),
        list: mission.backlog.as_ref().and_then(|it| it.path()).map(str::to_owned),
        bases: Vec::new(),
        delivery: None,
        end: None,
        unproven: false,
        max_cost_usd: cap.map(|cap| cap.usd),
        max_cost_is_default: cap.is_some_and(|cap| cap.is_default),
        max_cost_flag: mission.max_cost_usd.filter(|_| mission.max_cost_is_flag),
        accounts,
    }
}
