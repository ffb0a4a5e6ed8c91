//! A slot: one task at a time, with its agent, seen through from its work tree to its merge.

mod attempt;
mod console;
mod reviewing;
mod typing;
mod verdict;
mod watch;
mod worker;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};

pub(crate) use console::Console;
pub(crate) use worker::work;

use loopwarden_core::recovery::EventKind;
use loopwarden_core::text::count;

use crate::fleet::{Fleet, lock};
use crate::{Activity, SlotStatus};

/// What a slot's thread shares with those who watch and steer it.
pub(crate) struct Slot(Mutex<Desk>);

pub(crate) struct Desk {
    /// All but the screen, which is read from the console when someone asks.
    pub status: SlotStatus,
    pub console: Option<Arc<Console>>,
    /// From `fleet send`, until the input box is ready.
    pub inbox: VecDeque<String>,
}

impl Slot {
    pub fn new(number: u32) -> Slot {
        let status = SlotStatus { slot: number, ..SlotStatus::default() };
        Slot(Mutex::new(Desk { status, console: None, inbox: VecDeque::new() }))
    }

    pub fn desk(&self) -> MutexGuard<'_, Desk> {
        lock(&self.0)
    }

    pub fn assign(&self, task: &str) {
        let status = &mut self.desk().status;
        (status.task, status.activity) = (Some(task.to_owned()), Activity::Preparing);
    }

    pub fn release(&self, fleet: &Fleet) {
        let (task, unsent) = {
            let mut desk = self.desk();
            let free = SlotStatus { slot: desk.status.slot, ..SlotStatus::default() };
            (std::mem::replace(&mut desk.status, free).task, desk.inbox.drain(..).count())
        };
        if unsent > 0 {
            let text =
                format!("it ended with {} from `fleet send` not typed", count(unsent, "message"));
            fleet.tell(task.as_deref(), EventKind::Warning, text);
        }
    }

    /// Shows an activity that is the fleet's own, not one read from the agent.
    pub fn show(&self, activity: Activity, until: Option<jiff::Timestamp>) {
        let status = &mut self.desk().status;
        (status.activity, status.until, status.quiet_s) = (activity, until, None);
    }

    pub fn status(&self, rules: &crate::screen::Rules) -> SlotStatus {
        let (mut status, console) = {
            let desk = self.desk();
            (desk.status.clone(), desk.console.clone())
        };
        if let Some(view) = console.map(|console| console.view()) {
            let rule = rules.read(&view);
            status.rule = rule.map(|rule| rule.name.clone());
            status.rule_patterns = rule.map(|rule| rule.patterns()).unwrap_or_default();
            (status.screen, status.title) = (view.lines, Some(view.title));
            status.before_cursor = Some(view.before_cursor);
        }
        status
    }
}
