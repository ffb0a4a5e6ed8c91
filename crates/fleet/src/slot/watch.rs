//! Watches an agent until it pauses, and says why it has.

use std::time::Duration;

use loopwarden_core::record::Ending;
use loopwarden_core::recovery::{EventKind, Pause};
use loopwarden_core::refusal::Refusal;
use loopwarden_process::clock::Stopwatch;

use super::attempt::Attempt;
use crate::board::Card;
use crate::screen::Meaning;
use crate::workplace::Workplace;
use crate::{Activity, Error, Result};

const TICK: Duration = Duration::from_millis(250);
/// A screen must mean the same for this long before anything is done about it.
const SETTLE: Duration = Duration::from_millis(450);
/// With no transcript to say that a turn is over, a prompt must stand in silence for this long.
const SILENT_PROMPT: Duration = Duration::from_secs(5);
/// What a known CLI gets to start up in, however short `stall_after` is.
const START_UP: Duration = Duration::from_secs(60);
/// What a stalled agent gets to show its prompt in, however long `stall_after` is.
const COME_ROUND: Duration = Duration::from_secs(30);
/// Between two messages. More than this means that a dialog does not do what its labels say.
const MOST_KEYS: u32 = 20;
/// A tool is busy if it uses at least one part in this many of a processor.
const BUSY_SHARE: u32 = 10;

impl Attempt<'_> {
    /// `None` when the fleet is stopping.
    pub fn watch(&mut self, card: &mut Card, place: &mut Workplace) -> Result<Option<Pause>> {
        loop {
            let ended = self.console.wait(TICK);
            self.look();
            self.settle_up(card)?;
            if !self.fleet.may_spend() {
                return Ok(None);
            }
            let pause = match ended.map(|ended| ended.ending) {
                Some(Ending::FailedToSpawn(cause)) => return Err(Error::Input(cause)),
                Some(ending) => Some(self.refused(Some(ending), place)?.unwrap_or(Pause::Dead)),
                None => self.attend(card, place)?,
            };
            if pause.is_some() {
                return Ok(pause);
            }
        }
    }

    fn attend(&mut self, card: &Card, place: &mut Workplace) -> Result<Option<Pause>> {
        let is_held = self.console.is_held();
        self.publish(is_held);
        if is_held {
            self.progressed("a person's typing");
            return Ok(None);
        }
        if let Some(refusal) = self.followed().and_then(|it| it.refusal(&self.fleet.classifier)) {
            return self.pause_for(refusal, place).map(Some);
        }
        let stall_after = self.fleet.mission.stall_after;
        let meaning = self.meaning().filter(|_| self.steady.elapsed() >= SETTLE);
        let is_their_draft =
            self.meaning() == Some(Meaning::Draft) && self.console.was_touched_since(self.sent);
        if meaning == Some(Meaning::Asking) || (is_their_draft && self.quiet() >= stall_after) {
            return self.meet_dialog(card, place);
        }
        if self.meaning() != Some(Meaning::Asking) && self.asked.take().is_some() {
            self.fleet.tell(
                Some(&card.task.id),
                EventKind::Note,
                "its question is gone from the screen",
            );
            self.progressed("an answered question");
        }
        if self.pending.is_none() && matches!(meaning, Some(Meaning::Idle | Meaning::Background)) {
            self.pending =
                self.slot.desk().inbox.pop_front().map(|note| (note, Stopwatch::start()));
        }
        match (meaning, &self.pending) {
            (Some(Meaning::Idle | Meaning::Background), Some(_)) => {
                return Ok((!self.deliver(place)?).then_some(Pause::Deaf));
            }
            // Only text of our own is cleared away.
            (Some(Meaning::Draft), Some(_))
                if !is_their_draft && self.delivered + self.failed_deliveries > 0 =>
            {
                self.press_rules_keys()
            }
            (Some(Meaning::Idle), None) if self.turn_has_ended() => {
                return self.at_rest(place).map(Some);
            }
            _ => {}
        }
        let is_overdue = self.sent.elapsed() >= self.fleet.mission.turn_timeout;
        if !is_overdue && (self.quiet() < self.patience() || self.shows_life(place)?) {
            return Ok(None);
        }
        let stuck = match meaning {
            _ if self.pending.is_some() => Pause::Deaf,
            // What it left running, such as a server, may never end.
            Some(Meaning::Background) if self.turn_has_ended() => {
                return self.at_rest(place).map(Some);
            }
            _ => Pause::Stalled,
        };
        Ok(Some(self.refused(None, place)?.unwrap_or(stuck)))
    }

    fn turn_has_ended(&self) -> bool {
        match self.followed() {
            Some(conversation) => !conversation.facts().turn_is_open,
            None => self.silent.elapsed() >= SILENT_PROMPT.min(self.fleet.mission.stall_after / 2),
        }
    }

    fn at_rest(&mut self, place: &mut Workplace) -> Result<Pause> {
        let refusal = match self.followed() {
            // A turn that ended in an error says nothing about the task being done.
            Some(conversation) if conversation.facts().has_failed() => return Ok(Pause::Stalled),
            Some(_) => None,
            None => self.exchange.refusal_at_rest(&self.view, &self.fleet.classifier),
        };
        refusal.map_or(Ok(Pause::TurnEnded), |refusal| self.pause_for(refusal, place))
    }

    /// Gives a known dialog its safe answer, one key at a time, and leaves any other to a person.
    fn meet_dialog(&mut self, card: &Card, place: &mut Workplace) -> Result<Option<Pause>> {
        if let Some(asked) = self.asked {
            return Ok((asked.elapsed() > self.fleet.mission.limits().max_wait)
                .then_some(Pause::Unanswered));
        }
        // The screen may have moved on since the look, and then the key would land elsewhere.
        let view = self.console.view();
        let rule = self.fleet.rules.read(&view).filter(|rule| rule.means == Meaning::Asking);
        let answer = rule.and_then(|rule| Some((rule, rule.keys_to_answer(&view)?)));
        if let Some((rule, keys)) = answer.filter(|_| self.keys_pressed < MOST_KEYS) {
            // The last key's effect must be on the screen before the next is chosen.
            if self.answered.as_ref() != Some(&view.bottom(usize::MAX).concat())
                && self.console.press(keys)
            {
                (self.keys_pressed, self.steady) = (self.keys_pressed + 1, Stopwatch::start());
                self.answered = Some(view.bottom(usize::MAX).concat());
                if keys == b"\r" {
                    let text = format!("gave the safe answer to a known dialog ({})", rule.name);
                    self.fleet.tell(Some(&card.task.id), EventKind::Answered, text);
                }
            }
            if self.steady.elapsed() < COME_ROUND {
                return Ok(None);
            }
        } else if rule.is_none() && self.meaning() == Some(Meaning::Asking) {
            return Ok(None);
        }
        if let Some(pause) = self.refused(None, place)? {
            return Ok(Some(pause));
        }
        self.asked = Some(Stopwatch::start());
        Ok(Some(Pause::Asking))
    }

    /// Interrupts a working agent, or empties a draft, with the keys that the rule in force names.
    fn press_rules_keys(&mut self) {
        if let Some(keys) =
            self.rule.and_then(|rule| rule.keys.as_ref()).filter(|_| self.keys_pressed < MOST_KEYS)
        {
            self.console.press(keys.as_bytes());
            self.keys_pressed += 1;
            // Pressed twice, the same keys quit the CLI.
            self.await_change(COME_ROUND.min(self.fleet.mission.stall_after));
            self.steady = Stopwatch::start();
        }
    }

    /// Stops whatever a stalled agent is doing, so that its work holds still for the check.
    pub fn interrupt(&mut self) {
        if self.meaning() == Some(Meaning::Working) {
            self.press_rules_keys();
        }
    }

    /// Has `message` typed once the input box is ready.
    pub fn say(&mut self, message: String) {
        self.progressed("a message to it");
        (self.pending, self.sent) = (Some((message, Stopwatch::start())), Stopwatch::start());
    }

    fn patience(&self) -> Duration {
        let stall_after = self.fleet.mission.stall_after;
        match &self.pending {
            Some(_) if self.delivered == 0 && self.conversation.is_some() => {
                stall_after.max(START_UP)
            }
            Some((_, since)) if self.delivered > 0 && since.elapsed() < 2 * COME_ROUND => {
                stall_after.min(COME_ROUND)
            }
            _ => stall_after,
        }
    }

    /// Looks for the dearer signs of progress: a changed file, or a busy tool.
    fn shows_life(&mut self, place: &mut Workplace) -> Result<bool> {
        if let Some(age) = place.last_change()?.filter(|age| *age < self.patience()) {
            (self.progress, self.tool_only) = ((age, Stopwatch::start(), "a changed file"), None);
            return Ok(true);
        }
        let tools = self
            .console
            .processes()
            .into_iter()
            .filter(|(pid, _)| !self.own_processes.contains(pid));
        let time: Duration = tools.map(|(_, time)| time).sum();
        let used = time.saturating_sub(std::mem::replace(&mut self.tool_time, time));
        let is_busy = match self.followed() {
            Some(conversation) => !conversation.facts().running_tools.is_empty(),
            None => self.delivered > 0 && used >= self.quiet() / BUSY_SHARE,
        };
        let since = self.tool_only.unwrap_or(self.progress.1);
        let is_at_prompt = self.meaning() == Some(Meaning::Idle) && self.followed().is_some();
        if !is_busy || is_at_prompt || since.elapsed() >= self.fleet.mission.tool_timeout {
            return Ok(false);
        }
        self.progressed("a busy tool");
        self.tool_only = Some(since);
        Ok(true)
    }

    /// The provider's refusal: by the transcript where there is one, and else by the screen.
    fn refused(&mut self, ending: Option<Ending>, place: &mut Workplace) -> Result<Option<Pause>> {
        let classifier = &self.fleet.classifier;
        let refusal = match self.followed() {
            Some(conversation) => conversation.refusal(classifier),
            // A resumed conversation shows its past, old banners included.
            None if self.is_resumed && self.delivered == 0 => None,
            None => self.exchange.refusal(&self.view, classifier, ending),
        };
        refusal.map(|refusal| self.pause_for(refusal, place)).transpose()
    }

    fn pause_for(&mut self, refusal: Refusal, place: &mut Workplace) -> Result<Pause> {
        let answered = self.run.usage.tokens.is_some_and(|tokens| tokens.output > 0);
        let served = answered || Some(place.snapshot()?.tree) != self.tree_at_launch;
        self.run.refusal = Some(refusal.clone());
        Ok(Pause::Refused { refusal, account: self.account.key.clone(), served })
    }

    fn publish(&self, is_held: bool) {
        let status = &mut self.slot.desk().status;
        status.activity = match self.meaning() {
            _ if is_held => Activity::Attended,
            _ if self.asked.is_some() => Activity::Asking,
            Some(Meaning::Asking) => Activity::Asking,
            _ if self.delivered == 0 => Activity::Starting,
            Some(Meaning::Idle | Meaning::Draft) => Activity::Idle,
            Some(Meaning::Background) => Activity::Background,
            _ if self.pending.is_some() => Activity::Stalled,
            Some(_) => Activity::Working,
            None if self.quiet() < SILENT_PROMPT => Activity::Working,
            None => Activity::Unknown,
        };
        (status.quiet_s, status.until) = (Some(self.quiet().as_secs()), None);
        if status.last_progress.as_deref() != Some(self.progress.2) {
            status.last_progress = Some(self.progress.2.to_owned());
        }
    }
}
