//! Puts a message into an agent's input box, submits it, and sees that it was taken.

use std::time::Duration;

use loopwarden_process::clock::Stopwatch;

use super::attempt::Attempt;
use crate::message::{self, SIGN_OFF};
use crate::screen::{Exchange, Meaning, squash};
use crate::workplace::Workplace;
use crate::{Activity, Error, Result};

const GLANCE: Duration = Duration::from_millis(25);
/// Enter that follows other keys sooner than this is taken for part of a paste.
const PAUSE_BEFORE_ENTER: Duration = Duration::from_millis(300);
/// How long a CLI may take to show what was typed, and to react to Enter.
const REACTION: Duration = Duration::from_secs(3);
const MOST_ENTERS: u32 = 3;
const MOST_DELIVERIES: u32 = 3;

impl Attempt<'_> {
    /// Types the pending message. Returns false once the agent has shown that it takes none.
    pub fn deliver(&mut self, place: &Workplace) -> Result<bool> {
        let Some((text, _)) = self.pending.clone() else { return Ok(true) };
        let keys = match message::keys(&text, self.view.takes_pastes) {
            Some(keys) => keys,
            None => {
                let file = place.logs.join("message.md");
                std::fs::write(&file, &text).map_err(Error::io(&file))?;
                let pointer = format!("Read the file {} and do what it says.", file.display());
                message::keys(&pointer, false).unwrap_or_default()
            }
        };
        if let (0, Some(conversation)) = (self.delivered, &mut self.conversation) {
            conversation.begin();
        }
        self.slot.show(Activity::Typing, None);
        let prompts = self.prompts();
        self.own_processes = self.console.processes().into_iter().map(|(pid, _)| pid).collect();
        self.exchange = Exchange::new(&format!("{text}{SIGN_OFF}"), &self.view);
        if self.console.press(&[&keys, SIGN_OFF.as_bytes()].concat()) && self.submit(prompts) {
            (self.pending, self.failed_deliveries, self.keys_pressed) = (None, 0, 0);
            (self.delivered, self.sent) = (self.delivered + 1, Stopwatch::start());
            (self.tool_time, self.steady, self.answered) = (Duration::ZERO, self.sent, None);
            self.progressed("a message to it");
        } else if !self.console.is_held() {
            self.failed_deliveries += 1;
        }
        Ok(self.failed_deliveries < MOST_DELIVERIES)
    }

    fn submit(&mut self, prompts: u64) -> bool {
        let is_known = self.conversation.is_some();
        let echo = if is_known { 4 * REACTION } else { REACTION };
        if !self.await_until(echo, |it| it.holds_our_draft()) && !is_known {
            self.await_until(3 * REACTION, |it| it.holds_our_draft() || it.shows_input_box());
        }
        let echoed = Stopwatch::start();
        self.await_until(PAUSE_BEFORE_ENTER, |_| echoed.elapsed() >= PAUSE_BEFORE_ENTER);
        for enters in 0..MOST_ENTERS {
            // An unknown CLI need not echo, so there the first Enter only needs its input box.
            let may_be_unechoed = !is_known && enters == 0 && self.shows_input_box();
            if !self.holds_our_draft() && !may_be_unechoed {
                break;
            }
            let version = self.console.version();
            if !self.console.press(b"\r") {
                return false;
            }
            let is_taken = |it: &Self| match is_known {
                true => it.prompts() > prompts,
                false => it.console.version() != version,
            };
            if self.await_until(REACTION, is_taken) {
                return true;
            }
            // The watch goes on from here: silence after this is a stall like any other.
            if !self.holds_our_draft() && (!is_known || self.meaning() == Some(Meaning::Working)) {
                return true;
            }
        }
        is_known && self.await_until(3 * REACTION, |it| it.prompts() > prompts)
    }

    /// Whether the end of our message stands in the input box.
    fn holds_our_draft(&self) -> bool {
        let ending = SIGN_OFF.rsplit(' ').next().unwrap_or_default();
        let before_cursor = self.view.before_cursor.trim();
        let is_at_cursor = !before_cursor.is_empty()
            && (before_cursor.ends_with(ending) || ending.ends_with(before_cursor));
        match self.meaning() {
            Some(Meaning::Draft) => self.view.bottom(12).iter().any(|line| line.ends_with(ending)),
            _ => is_at_cursor && self.conversation.is_none(),
        }
    }

    /// A screen that no rule knows may be a dialog, unless it ends with our own words.
    fn shows_input_box(&self) -> bool {
        match self.meaning() {
            Some(Meaning::Idle | Meaning::Background | Meaning::Draft) => true,
            Some(Meaning::Asking) => false,
            _ => squash(&self.view.bottom(2).concat()).ends_with(&squash(SIGN_OFF)),
        }
    }

    fn prompts(&self) -> u64 {
        self.conversation.as_ref().map_or(0, |conversation| conversation.facts().prompts)
    }

    /// Waits until another rule fires than the one that does now.
    pub fn await_change(&mut self, patience: Duration) {
        let meaning = self.meaning();
        self.await_until(patience, |it| it.meaning() != meaning);
    }

    /// Keeps looking until `condition` holds, time runs out or the agent ends.
    fn await_until(&mut self, patience: Duration, condition: impl Fn(&Self) -> bool) -> bool {
        let watch = Stopwatch::start();
        loop {
            let has_ended = self.console.wait(GLANCE).is_some();
            self.look();
            if condition(self) {
                return true;
            } else if has_ended || watch.elapsed() >= patience {
                return false;
            }
        }
    }
}
