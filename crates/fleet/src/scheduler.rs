//! Gives tasks to free slots in dependency order, and brings the fleet to its end.

use std::sync::Mutex;
use std::sync::mpsc::channel;
use std::thread::Scope;
use std::time::Duration;

use jiff::Timestamp;
use loopwarden_control::{Control, Order};
use loopwarden_core::duration::after;
use loopwarden_core::recovery::EventKind;
use loopwarden_git::Repository;
use loopwarden_process::clock;

use crate::control::answer_requests;
use crate::error::logged;
use crate::event_log::time_until;
use crate::fleet::Fleet;
use crate::slot::{self, Slot};
use crate::task_states::TaskState;
use crate::{
    Delivery, End, Error, FleetStatus, Result, Task, cleanup, lock, questions, reverts, status,
};

const TICK: Duration = Duration::from_millis(200);

/// Called when no task is left to start. It returns further tasks, after which it is called again.
pub type Deliver<'a> = &'a (dyn Fn(&Idle, &mut Delivery) -> Vec<Task> + Sync);

/// A fleet that has nothing to do.
pub struct Idle<'a> {
    pub status: FleetStatus,
    pub repository: &'a Repository,
    /// Where the mission's branch stands.
    pub tip: String,
    /// Whether another task could still start.
    pub may_spend: bool,
    /// Whether one can start now, as after an answer. Then a delivery should not wait for anything.
    pub has_work: &'a dyn Fn() -> bool,
    pub tell: &'a dyn Fn(EventKind, String),
}

pub(crate) struct Scheduler<'a> {
    pub fleet: &'a Fleet<'a>,
    pub slots: &'a [Slot],
    pub control: Control,
    pub deadline: Option<Timestamp>,
    pub deliver: Option<Deliver<'a>>,
    pub delivery: Mutex<Delivery>,
}

impl Scheduler<'_> {
    pub fn run<'scope>(&'scope self, scope: &'scope Scope<'scope, '_>) -> End {
        let (Fleet { shutdown, tasks, .. }, (freed, wake)) = (self.fleet, channel());
        let (mut is_checked, started, mut told) = (false, clock::now(), None);
        self.clean_up();
        loop {
            let last_asked = self.poll();
            let (starts, is_idle) = self.next_starts();
            let is_done = is_idle && (is_checked || shutdown.is_halting());
            if is_done {
                let until =
                    last_asked.map(|it| after(it.max(started), self.fleet.mission.answer_wait()));
                match until.filter(|it| shutdown.may_spend() && clock::now() < *it) {
                    Some(until) if told.replace(until) != Some(until) => {
                        let text =
                            format!("only an answer is missing; waiting for {}", time_until(until));
                        self.fleet.events.add(EventKind::Waiting, text);
                    }
                    Some(_) => shutdown.interrupt.sleep(TICK),
                    None => break,
                }
            }
            is_checked = is_idle && (is_checked || !is_done && self.check_branch(scope));
            for (slot, state) in starts {
                tracing::debug!(task = state.task.id, slot = slot.number, "giving a task a slot");
                slot.assign(&state.task.id);
                let freed = freed.clone();
                scope.spawn(move || {
                    slot::work(self.fleet, slot, state);
                    slot.release();
                    logged("wake the scheduler", freed.send(()));
                });
            }
            if !is_idle && wake.recv_timeout(TICK).is_ok() {
                tracing::debug!("a slot is free");
            }
        }
        self.clean_up();
        let is_delivered = lock(&self.delivery).problem.is_none();
        match shutdown.cause() {
            _ if is_checked && is_delivered && tasks.lock().current().all(TaskState::is_merged) => {
                End::Complete
            }
            Some(cause) => cause,
            None if !shutdown.is_halting() => End::Incomplete,
            None if self.control.stands(Order::Stop) => End::Stopped,
            None => End::Interrupted,
        }
    }

    /// Each slot's task.
    fn running(&self) -> Vec<Option<String>> {
        self.slots.iter().map(|slot| slot.lock().status.task.clone()).collect()
    }

    /// The tasks to start now, and whether there is neither such a task nor a busy slot.
    fn next_starts(&self) -> (Vec<(&Slot, TaskState)>, bool) {
        // Read before the tasks, since a slot saves its task's end before it is free.
        let running = self.running();
        let at_dialogs = self.slots.iter().filter(|slot| slot.lock().awaits_person).count();
        let room = (self.fleet.mission.slots as usize + at_dialogs)
            .saturating_sub(running.iter().flatten().count());
        let free = self.slots.iter().zip(&running).filter(|(_, task)| task.is_none()).take(room);
        let is_waiting = |state: &&TaskState| {
            self.fleet.shutdown.may_spend()
                && !running.iter().flatten().any(|id| *id == state.task.id)
        };
        let states = self.fleet.tasks.lock();
        let waiting = states.startable().filter(is_waiting).cloned();
        let starts: Vec<_> = free.map(|(slot, _)| slot).zip(waiting).collect();
        let is_idle = starts.is_empty() && running.iter().all(Option::is_none);
        (starts, is_idle)
    }

    /// Returns whether every merged task was checked, and no new task has come of the delivery. It has a thread of its own, so that
    /// max_duration binds it and requests are still answered.
    fn check_branch<'scope>(&'scope self, scope: &'scope Scope<'scope, '_>) -> bool {
        let Fleet { merge_queue, shutdown, events, .. } = self.fleet;
        let checking = scope.spawn(|| {
            reverts::settle(self.fleet)?;
            Ok::<_, Error>(merge_queue.check_branch()? && self.deliver()?)
        });
        while !checking.is_finished() {
            self.poll();
            std::thread::sleep(TICK / 10);
        }
        let checked = checking.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        checked.unwrap_or_else(|error| {
            if !shutdown.is_halting() {
                let text = match error {
                    Error::RedAtTheEnd { .. } => {
                        lock(&self.delivery).problem.insert(error.to_string()).clone()
                    }
                    _ => format!("the finished branch could not be checked: {error}"),
                };
                events.add(EventKind::Warning, text);
                shutdown.halt(End::Incomplete);
            }
            false
        })
    }

    /// Returns false if that has added tasks.
    fn deliver(&self) -> Result<bool> {
        let Fleet { history, branch, worktrees, shutdown, events, tasks, .. } = self.fleet;
        let Some(deliver) = self.deliver.filter(|_| !shutdown.is_halting()) else {
            return Ok(true);
        };
        worktrees.undo_git_changes();
        let status = status::read(&history.store(), &history.fleet, false, clock::now())?;
        let (repository, tell) =
            (worktrees.repository, &|kind, text: String| events.add(kind, text));
        let has_work = &|| !self.next_starts().0.is_empty();
        let idle = Idle {
            status,
            repository,
            tip: branch.tip()?,
            may_spend: shutdown.may_spend(),
            has_work,
            tell,
        };
        let further = deliver(&idle, &mut lock(&self.delivery));
        let is_over = further.is_empty() && !has_work();
        further
            .into_iter()
            .try_for_each(|it| tasks.change(|states, store| states.add(store, it, false)))?;
        Ok(is_over)
    }

    /// Takes in requests, answers and the time. Returns when an agent last asked something that is still open.
    fn poll(&self) -> Option<Timestamp> {
        answer_requests(&self.control, self.slots, self.fleet.tasks, self.fleet.events);
        if self.deadline.is_some_and(|deadline| clock::now() >= deadline) {
            match self.deliver {
                // What is done is still to be delivered.
                Some(_) => self.fleet.shutdown.stop_spending(End::MaxDuration),
                None => self.fleet.shutdown.halt(End::MaxDuration),
            }
        }
        let (Fleet { tasks, shutdown, events, .. }, running) = (self.fleet, self.running());
        for (slot, task) in self.slots.iter().zip(&running) {
            if task.as_ref().is_some_and(|it| !shutdown.may_spend() || tasks.lock().is_skipped(it))
            {
                slot.lock().stop.stop();
            }
        }
        let is_in_a_slot = |id: &str| running.iter().flatten().any(|it| it == id);
        let news = tasks.change(|states, store| questions::settle(states, store, is_in_a_slot));
        let news = logged("look for answers", news)?;
        for question in &news.answered {
            let (Some(task), Some(answer)) = (&question.task, &question.answer) else { continue };
            let text = format!("question {} has its answer, from {}", question.id, answer.via);
            events.of(task).add(EventKind::Answered, text);
        }
        news.last_asked
    }

    fn clean_up(&self) {
        self.fleet.worktrees.undo_git_changes();
        cleanup::leftovers(self.fleet.worktrees, self.fleet.tasks, self.fleet.events);
        logged("remove the staging worktree", self.fleet.merge_queue.remove_staging());
    }
}
