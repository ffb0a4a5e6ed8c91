//! Tries the logins that a night will need, while someone is still looking. Only a call shows that one works.

use std::time::Duration;

use loopwarden_core::duration::after;
use loopwarden_core::record::{Outcome, Purpose};
use loopwarden_core::recovery::EventKind;
use loopwarden_core::refusal_policy::Patience;
use loopwarden_process::clock;
use loopwarden_runner::{AgentRunner, AgentSpec, CallLimits, NoAnswer, Question};
use loopwarden_sandbox::Grants;
use loopwarden_store::create_private_dir;

use crate::fleet::Fleet;
use crate::task_states::Stage;
use crate::worktree::logs_of;
use crate::{Error, Result};

const PROMPT: &str = "This only tests your login. Use no tool, and reply with the word OK.";
const LONGEST_TRIAL: Duration = Duration::from_mins(1);

/// Calls each agent that the open tasks need once, but for the one whose first round `--detach` waits for.
pub(crate) fn try_others(fleet: &Fleet) -> Result<()> {
    let (Fleet { mission, agents, .. }, states) = (fleet, fleet.tasks.lock());
    let starts_alone = mission.slots == 1 || agents.has_one_worker();
    let first = states.startable().next().filter(|_| starts_alone);
    let first = first.map(|it| &agents.worker_of(&it.task).0);
    let open = states.all.iter().filter(|it| it.stage == Stage::Open);
    let mut others: Vec<_> = open.map(|it| &agents.worker_of(&it.task).0).collect();
    drop(states);
    others.extend(agents.review.as_ref().map(|it| &it.judge));
    // A command of the user's has no login that we know of, and may take any prompt for work.
    others.retain(|it| Some(*it) != first && it.runtime != "command");
    others.sort_by_key(|it| it.to_string());
    others.dedup();
    others.into_iter().try_for_each(|it| try_one(fleet, it))
}

fn try_one(fleet: &Fleet, agent: &AgentSpec) -> Result<()> {
    let Fleet { host, history, spend, worktrees, events, .. } = *fleet;
    let directory = &logs_of(worktrees.directory, "_login");
    create_private_dir(directory).map_err(Error::io(directory))?;
    let patience = Patience::new(Duration::ZERO, Some(after(clock::now(), LONGEST_TRIAL)));
    let (store, name) = (host.open_store()?, format!("the login for {agent}"));
    let mut recorder = history.begin_run(name.clone(), None)?;
    let mut runner = AgentRunner {
        host: &host.with(&store),
        supervisor: worktrees.supervisor,
        limits: &CallLimits { options: fleet.agents.options.clone(), ..CallLimits::new(patience) },
        budget: spend.budget,
        recorder: Some(&mut recorder),
        observe: &mut |_| {},
        calls: Vec::new(),
    };
    let (purpose, grants) = (Purpose::Review, Some(&Grants::reading(directory)));
    let answer =
        runner.ask(Question { purpose, agent, prompt: PROMPT, schema: None, directory, grants })?;
    let signal = runner.calls.last().and_then(|it| Some(it.reply.refusal.as_ref()?.signal));
    let steps = runner.calls.into_iter().map(|it| it.reply.step).collect();
    let (outcome, kind, summary) = match &answer {
        Ok(_) => (Outcome::Ok, EventKind::Note, format!("{name} works")),
        Err(NoAnswer::OutOfTime) => (
            Outcome::TimedOut,
            EventKind::Warning,
            format!("{name} is in doubt: no answer came in a minute"),
        ),
        Err(cause) => (Outcome::Failed, EventKind::Warning, format!("{name} is in doubt: {cause}")),
    };
    recorder.end(outcome, steps, &summary);
    recorder.finish(&store)?;
    // A limit or an outage may be over by the time that this agent is needed.
    let may_pass = signal.is_some_and(|it| !it.needs_a_person());
    match answer {
        Err(cause @ (NoAnswer::Failed(_) | NoAnswer::Refused(_))) if !may_pass => {
            Err(Error::NoLogin { agent: agent.to_string(), cause })
        }
        _ => {
            events.add(kind, summary);
            spend.enforce_cap()
        }
    }
}
