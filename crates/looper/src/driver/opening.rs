//! What comes before the first round: `setup`, and one run of the check.

use std::path::Path;
use std::time::Duration;

use loopwarden_core::loop_policy::{End, Park, RoundReport};
use loopwarden_core::record::{Ending, StopReason};
use loopwarden_core::text;
use loopwarden_core::usage::dollars;
use loopwarden_process::{Launch, Services};
use loopwarden_store::LoopStatus;

use super::saved::save_frozen;
use super::session::Session;
use crate::desk::{Desk, usage_of};
use crate::gate::{COMMAND_NOT_FOUND, Gate, OnTestEdits, Verdict};
use crate::people::commands::Captured;
use crate::review::{self, ReviewPlan, Work};
use crate::round::{missing_deliverables, result_of_review};
use crate::{Event, Phase, Result, list};

const SETUP_CAPTURE_BYTES: usize = 256 << 10;

/// A `setup` that has been run.
pub(super) struct SetUp {
    pub ending: Ending,
    /// How it ended, with its last words.
    pub account: String,
    services: Services,
}

impl Session<'_> {
    /// Returns the end, if the loop is to have no round, and what `setup` left running.
    pub(super) fn open(&mut self) -> Result<(Option<End>, Option<Services>)> {
        let policy = &self.saved.policy;
        if policy.rounds > 0 {
            let (rounds, spent) =
                (text::count(policy.rounds as usize, "round"), dollars(policy.spend.total_usd));
            self.note(format!("Resuming after {rounds} and {spent} (--fresh starts over)."));
        }
        let (end, services) = self.set_up()?;
        let end = if end.is_some() { end } else { self.first_check()? };
        self.save(LoopStatus::Running)?;
        Ok((end, services))
    }

    pub(super) fn set_up(&mut self) -> Result<(Option<End>, Option<Services>)> {
        let Some(command) = self.bundle.settings.setup.clone() else { return Ok((None, None)) };
        let (root, timeout) =
            (self.site.root.clone(), self.standard.bounded(self.standard.timeout));
        let SetUp { ending, account, services } = self.run_setup(&command, &root, timeout);

        // What setup builds is no agent's work: protected files and tests are as it leaves them.
        if ending.is_success() {
            self.site.protect(&mut self.standard.frozen, &self.bundle.settings.protect)?;
            save_frozen(
                &self.context.host.store.loop_directory(self.row.id),
                &self.standard.frozen,
            )?;
        }
        let tamperings = self.site.tamperings(&self.standard.frozen)?;
        self.site.undo(&tamperings, "setup-undone", None)?;
        if !tamperings.is_empty() {
            (self.observe)(Event::Warning(format!(
                "setup touched frozen files, which were put back: {}",
                list(&tamperings)
            )));
        }
        let end = match ending {
            Ending::Exited(0) => None,
            Ending::Stopped(StopReason::Interrupted) => Some(End::Interrupted),
            _ => {
                self.latest.fault = Some(account);
                Some(End::Parked(Park::SetupFailed))
            }
        };
        if let (None, Some(snapshot)) = (&end, self.checkpoint("setup")?) {
            self.start_from(&snapshot.tree)?;
        }
        Ok((end, Some(services)))
    }

    pub(super) fn run_setup(&mut self, command: &str, root: &Path, timeout: Duration) -> SetUp {
        (self.observe)(Event::Phase(Phase::Setup));
        let launch = Launch::shell(command, root.to_owned(), timeout);
        let mut output = Captured::new(SETUP_CAPTURE_BYTES);
        let (ended, services) = self.context.supervisor.start_services(&launch, &mut output);
        let ([stdout, stderr], ending) = (output.0.each_ref().map(|it| it.text()), ended.ending);
        self.exports.setup_log(command, &ending, &stdout, &stderr);
        let account =
            output.last_words().map_or(ending.to_string(), |it| format!("{ending}: {it}"));
        SetUp { ending, account, services }
    }

    /// This is no round: it shows the first agent the failure, and spares it a broken environment.
    pub(super) fn first_check(&mut self) -> Result<Option<End>> {
        let observe = &mut *self.observe;
        let mut gate = Gate {
            site: &mut self.site,
            standard: &self.standard,
            supervisor: self.context.supervisor,
            logs: self.exports.logs().join("before"),
            label: "before",
            round: None,
            on_phase: &mut |phase| observe(Event::Phase(phase)),
        };
        let judgement = gate.judge(OnTestEdits::Keep)?;
        self.saved.memory.learn(&judgement);
        let check = judgement.checks.last();
        // The goal may be to write the very command that is missing.
        let not_found = check.is_some_and(|it| it.step.ending == Ending::Exited(COMMAND_NOT_FOUND));
        let end = match &judgement.verdict {
            Verdict::Interrupted => Some(End::Interrupted),
            Verdict::Environment if !not_found => Some(End::Parked(Park::Environment)),
            Verdict::Green if !self.is_all_that_is_asked() => None,
            Verdict::Green if self.saved.seen_red && self.saved.policy.rounds > 0 => {
                self.finish_found_work(End::Green)?
            }
            Verdict::Green if self.context.choices.skip_if_green => {
                self.finish_found_work(End::AlreadyGreen)?
            }
            Verdict::Green if self.saved.policy.rounds > 0 && self.bundle.review.is_some() => None,
            Verdict::Green => {
                let warning = "the check is already green, so it cannot tell done from not done; \
                               going on (--skip-if-green stops here)";
                (self.observe)(Event::Warning(warning.to_owned()));
                None
            }
            Verdict::Tampered(files) => {
                self.latest.fault =
                    Some(format!("the check itself changes frozen files: {}", list(files)));
                Some(End::Parked(Park::Environment))
            }
            _ => {
                self.saved.seen_red = true;
                let headline =
                    check.and_then(|check| check.headline()).map(|line| format!(": {line}"));
                self.note(format!("The check is red{}", headline.unwrap_or(".".into())));
                None
            }
        };
        self.latest.judgement = Some(judgement);
        Ok(end)
    }

    /// Whether the commands are the whole check.
    fn is_all_that_is_asked(&self) -> bool {
        self.bundle.verify_skill.is_none()
            && missing_deliverables(&self.bundle.settings, &self.site.root).is_empty()
    }

    /// Work that passes the check needs no worker, but an earlier run's still needs its review.
    fn finish_found_work(&mut self, end: End) -> Result<Option<End>> {
        let Some(plan) = self.bundle.review.clone() else { return Ok(Some(end)) };
        let work = Work::since(&mut self.site, self.saved.base.as_ref(), &self.bundle.goal)?;
        if end == End::AlreadyGreen && work.files.as_ref().is_none_or(Vec::is_empty) {
            return Ok(Some(end));
        }
        self.review_found_work(&plan, work)?;
        Ok(None)
    }

    fn review_found_work(&mut self, plan: &ReviewPlan, mut work: Work) -> Result<()> {
        let (context, spent) = (&self.context, self.saved.policy.spend.total_usd);
        let mut recording = self.begin_recording(None)?;
        work.keep_diff_in(&self.exports.logs());
        let (review, cost, calls) = {
            let mut desk = Desk {
                host: context.host,
                supervisor: context.supervisor,
                settings: &self.bundle.settings,
                deadline: self.standard.deadline,
                budget_usd: self.bundle.settings.max_cost_usd.map(|cap| cap - spent),
                observe: &mut recording.observer(
                    context.host.store,
                    &self.exports,
                    spent,
                    self.observe,
                ),
                calls: Vec::new(),
            };
            (review::review(plan, &work, &[], &mut self.site, &mut desk)?, desk.cost(), desk.calls)
        };
        let tamperings = self.site.tamperings(&self.standard.frozen)?;
        self.site.undo(&tamperings, "judge-undone", None)?;
        let result = result_of_review(plan, &review);
        recording.end(
            &result,
            &calls,
            calls.iter().map(|call| call.reply.step.clone()).collect(),
            &review.describe(),
        );
        self.latest.review_run = Some(recording.id);
        recording.store(self.context.host.store)?;
        self.saved.usage += usage_of(&calls);
        self.saved.bills.add(&calls);
        self.saved.memory.hear(&review);
        self.note(format!("The check passes already, and {}.", review.describe()));
        self.keep_review(review);
        self.opening_review = Some(RoundReport::new(String::new(), cost, result));
        Ok(())
    }
}
