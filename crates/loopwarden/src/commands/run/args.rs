//! The arguments of `run`, and the request that they make.

use std::path::PathBuf;

use anyhow::Result;
use loopwarden_looper::bundle::{Entry, Request, Source, Trust};
use loopwarden_looper::driver::{Choices, FrozenChanges};
use serde_json::Value;

use crate::home::{project_root, switched_on};

const EXAMPLES: &str = "\
Examples:
  loopwarden run --goal \"Fix the failing tests\" --verify \"npm test\" --max-cost 5
  loopwarden run .cursor/loops/my-task --detach

Exit codes: 0 green; 2 not green or parked; 1 bad usage, already running, or our own fault.";

/// Run an agent, a fresh one each round, until a check is honestly green
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, args_override_self = true)]
pub struct Args {
    /// A folder with GOAL.md and loop.json
    #[arg(required_unless_present = "goal", conflicts_with = "goal")]
    bundle: Option<PathBuf>,
    /// What is to be done, in place of a bundle
    #[arg(long, value_name = "TEXT", requires = "verify", allow_hyphen_values = true)]
    goal: Option<String>,
    /// The shell command that exits 0 when it is done
    #[arg(long, value_name = "COMMAND")]
    verify: Option<String>,
    /// A stricter check, run once --verify passes
    #[arg(long, value_name = "COMMAND")]
    final_verify: Option<String>,
    /// A command to run once, before any agent
    #[arg(long, value_name = "COMMAND")]
    setup: Option<String>,
    /// Where commands run [default: the current directory]
    #[arg(long, value_name = "PATH")]
    repo_root: Option<PathBuf>,
    /// Go on in the background, even when this terminal closes
    #[arg(long)]
    pub detach: bool,
    /// Set by --detach: the file to create once the loop has started
    #[arg(long, hide = true)]
    pub started_file: Option<PathBuf>,
    /// Print each tool that the agent uses
    #[arg(short, long)]
    pub verbose: bool,
    /// Do not print the AGENT_LOOP_DONE line
    #[arg(long)]
    pub no_completion_signal: bool,

    /// The agent CLI, such as claude or codex; `doctor` lists all [default: one that is installed]
    #[arg(long, value_name = "NAME", help_heading = "Agent")]
    runtime: Option<String>,
    /// The model [default: the runtime's usual one]
    #[arg(long, value_name = "NAME", help_heading = "Agent")]
    model: Option<String>,
    /// Any CLI as the agent: a shell command that reads the prompt on stdin
    #[arg(long, value_name = "COMMAND", help_heading = "Agent")]
    agent_command: Option<String>,
    /// Bill an inherited API key even where a subscription login exists
    #[arg(long, help_heading = "Agent")]
    use_api_key: bool,
    /// Forget which accounts are at their usage limit
    #[arg(long, help_heading = "Agent")]
    retry_accounts: bool,

    /// The most rounds [default: 8]
    #[arg(long, value_name = "N", help_heading = "Caps", allow_hyphen_values = true)]
    max_iterations: Option<String>,
    /// The most to spend, in dollars
    #[arg(long, value_name = "USD", help_heading = "Caps", allow_hyphen_values = true)]
    max_cost: Option<String>,
    /// The longest to run, such as 8h
    #[arg(long, value_name = "DURATION", help_heading = "Caps")]
    max_duration: Option<String>,
    /// The longest to wait for a usage limit [default: 6h]
    #[arg(long, value_name = "DURATION", help_heading = "Caps")]
    max_wait: Option<String>,
    /// Stop at once, spending nothing, if the check already passes
    #[arg(long, help_heading = "Caps")]
    skip_if_green: bool,

    /// Files that the agent may not change, create or delete, besides the bundle's (repeatable)
    #[arg(long, value_name = "GLOB", help_heading = "Trust")]
    protect: Vec<String>,
    /// Accept a green that depends on edits to existing tests
    #[arg(long, help_heading = "Trust")]
    allow_test_edits: bool,
    /// Say that you have read the bundle's commands
    #[arg(long, help_heading = "Trust")]
    trust_config: bool,
    /// Refuse a bundle that is not trusted
    #[arg(long, help_heading = "Trust")]
    require_trust_config: bool,

    /// Start over: no earlier rounds or spend, and the tests as they are now
    #[arg(long, help_heading = "Reruns")]
    fresh: bool,
    /// What to do with frozen files that changed since the loop last ran
    #[arg(long, value_name = "WHAT", help_heading = "Reruns", ignore_case = true)]
    frozen_changes: Option<OnFrozenChanges>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum OnFrozenChanges {
    Keep,
    Undo,
}

impl Args {
    pub fn request(&self) -> Result<Request> {
        let source = match (&self.goal, &self.bundle) {
            (Some(goal), _) => Source::Goal(goal.clone()),
            (None, folder) => Source::Folder(folder.clone().unwrap_or_default()),
        };
        let trust = Trust {
            granted: self.trust_config || switched_on("AGENT_LOOP_TRUST_CONFIG"),
            required: self.require_trust_config || switched_on("AGENT_LOOP_REQUIRE_TRUST_CONFIG"),
        };
        Ok(Request {
            root: project_root(self.repo_root.as_deref())?,
            source,
            flags: self.flags(),
            trust,
        })
    }

    pub fn choices(&self) -> Choices {
        Choices {
            fresh: self.fresh,
            skip_if_green: self.skip_if_green,
            use_api_key: self.use_api_key,
            retry_accounts: self.retry_accounts,
            frozen_changes: self.frozen_changes.map(|choice| match choice {
                OnFrozenChanges::Keep => FrozenChanges::Keep,
                OnFrozenChanges::Undo => FrozenChanges::Undo,
            }),
        }
    }

    /// The flags that stand for keys of `loop.json`, which are checked as the keys are.
    fn flags(&self) -> Vec<Entry> {
        let text = |value: &Option<String>| value.as_deref().map(Value::from);
        let number = |value: &Option<String>| {
            value.as_deref().map(|it| it.trim().parse().map_or(it.into(), Value::Number))
        };
        let implied_runtime = self.agent_command.as_ref().map(|_| "command".into());
        let shell = self.agent_command.as_deref().map(|command| vec!["sh", "-c", command].into());
        let flags = [
            ("--verify", "verify", text(&self.verify)),
            ("--final-verify", "finalVerify", text(&self.final_verify)),
            ("--setup", "setup", text(&self.setup)),
            ("--runtime", "runtime", text(&self.runtime).or(implied_runtime)),
            ("--model", "model", text(&self.model)),
            ("--agent-command", "agentCommand", shell),
            ("--max-iterations", "maxIterations", number(&self.max_iterations)),
            ("--max-cost", "maxCostUsd", number(&self.max_cost)),
            ("--max-duration", "maxDuration", text(&self.max_duration)),
            ("--max-wait", "maxWait", text(&self.max_wait)),
            (
                "--protect",
                "protect",
                (!self.protect.is_empty()).then(|| self.protect.clone().into()),
            ),
            ("--allow-test-edits", "allowTestEdits", self.allow_test_edits.then_some(true.into())),
        ];
        flags
            .into_iter()
            .filter_map(|(flag, key, value)| Some(Entry::flag(flag, key, value?)))
            .collect()
    }
}
