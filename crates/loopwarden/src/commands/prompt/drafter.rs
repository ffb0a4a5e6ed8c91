//! Calls the loop's judge, read-only and time-capped, for a draft.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use loopwarden_agents::{
    Account, Activity, Agent, Caller, Costing, Environment, Role, Task, ToolEvent, accounts_for,
    runtime_named,
};
use loopwarden_core::loop_policy::Cost;
use loopwarden_core::refusal::Signal;
use loopwarden_core::usage::dollars;
use loopwarden_looper::bundle::{Entry, Settings, draft};
use loopwarden_process::Supervisor;

use crate::config::Config;
use crate::output::{self, Colour};

const LONGEST_DRAFT: Duration = Duration::from_mins(10);

pub(super) struct Drafter<'a> {
    agent: Agent,
    /// The accounts to turn to at a usage limit, the next one last.
    spare: Vec<Account>,
    /// What is left of `maxCostUsd`, which all the drafts share.
    budget_usd: Option<f64>,
    timeout: Duration,
    config: &'a Config,
    supervisor: &'a Supervisor,
    root: &'a Path,
}

impl<'a> Drafter<'a> {
    pub(super) fn new(
        settings: &Settings,
        keys: &[Entry],
        config: &'a Config,
        supervisor: &'a Supervisor,
        root: &'a Path,
    ) -> Result<Drafter<'a>> {
        let text = |key| keys.iter().rfind(|it| it.key == key).and_then(|it| it.value.as_str());
        let worker = settings.runtime()?;
        let runtime = text("reviewRuntime").and_then(runtime_named).unwrap_or(worker);
        let model = text("reviewModel").filter(|model| runtime.check_judge_model(model).is_ok());
        let model = model.or(runtime.judge_model(worker)).map(str::to_owned);
        let options = settings.agent_options();
        let mut spare =
            accounts_for(runtime, &options, &config.accounts, &Environment::inherited(), false)?;
        let account = spare.remove(0);
        spare.reverse();
        Ok(Drafter {
            agent: Agent { runtime, model, effort: None, options, account },
            spare,
            budget_usd: settings.max_cost_usd,
            timeout: settings.agent_timeout.min(LONGEST_DRAFT),
            config,
            supervisor,
            root,
        })
    }

    /// The agent's reply. `rejected` is its last one, and what was wrong with that.
    pub(super) fn ask(&mut self, idea: &str, rejected: Option<(&str, &str)>) -> Result<String> {
        let (runtime, classifier) = (self.agent.runtime, self.config.classifier()?);
        let name = runtime.name();
        if let (Some(program), None) = (runtime.program(), runtime.installed()) {
            bail!("{program} was not found on PATH; install it ({})", runtime.install_hint());
        }
        ensure!(
            self.budget_usd.is_none() || runtime.costing() != Costing::Unknown,
            "maxCostUsd cannot be enforced, because the {name} runtime reports no cost; remove it"
        );
        let caller = Caller {
            supervisor: self.supervisor,
            classifier: &classifier,
            prices: &self.config.prices,
        };
        let prompt = draft::task(idea, self.root, rejected);
        let task =
            Task { role: Role::Judge, ..Task::new(prompt, self.root, self.timeout, self.timeout) };
        loop {
            ensure!(
                self.budget_usd.is_none_or(|left| left > 0.0),
                "the drafts have used up maxCostUsd"
            );
            let model = self.agent.model.as_ref().map(|it| format!(" ({it})")).unwrap_or_default();
            output::remark(&format!("Drafting with {name}{model}."));
            if let Some(key) = self.agent.account.dropped_key {
                output::remark(&format!("{key} is left out, so that the subscription is used."));
            }
            let task = Task { budget_usd: self.budget_usd, ..task.clone() };
            let reply = caller.call(&self.agent, &task, &mut |activity| {
                if let Activity::Tool(ToolEvent::Started { name, detail }) = activity {
                    output::coloured_remark(Some(Colour::Dim), &format!("  {name} {detail}"));
                }
            });
            match reply.cost {
                Cost::Known(usd) | Cost::AtLeast(usd) if usd > 0.0 => {
                    self.budget_usd = self.budget_usd.map(|left| left - usd);
                    let floor = if reply.cost == Cost::Known(usd) { "" } else { "at least " };
                    output::remark(&format!("That cost {floor}{}.", dollars(usd)));
                }
                Cost::Known(_) => {}
                _ => output::remark("Its cost is unknown."),
            }
            let Some(fault) = reply.fault else { return Ok(reply.text) };
            match (reply.refusal.map(|it| it.signal), self.spare.pop()) {
                (Some(Signal::UsageLimit), Some(next)) => {
                    output::remark(&format!("{}: {fault}", self.agent.account.label()));
                    self.agent.account = next;
                }
                (Some(Signal::Auth), _) => bail!("{name}: {fault}; {}", runtime.login().remedy),
                _ => bail!("{name} gave no draft: {fault}"),
            }
        }
    }
}
