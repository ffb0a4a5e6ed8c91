//! A loop's settings, once checked, with their defaults.

use std::time::Duration;

use loopwarden_agents::{Options, Runtime, Sandbox, runtime_named};
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Settings {
    pub verify: String,
    pub final_verify: Option<String>,
    pub verify_log_mode: LogMode,
    pub setup: Option<String>,
    pub max_iterations: u32,
    pub max_cost_usd: Option<f64>,
    pub max_duration: Option<Duration>,
    pub max_wait: Duration,
    pub verify_timeout: Duration,
    pub agent_timeout: Duration,
    pub idle_timeout: Duration,
    pub delay_ms: u64,
    pub stagnation_threshold: u32,
    pub max_consecutive_transient_agent_errors: u32,
    pub runtime: String,
    pub model: Option<String>,
    pub agent_command: Vec<String>,
    pub sandbox: Sandbox,
    pub protect: Vec<String>,
    pub allow_test_edits: bool,
    pub trust_config: bool,
    pub completion_signal: bool,
    pub export_run_report: bool,
    pub export_transcript: bool,
}

/// How much of a check's output goes into `log.ndjson`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LogMode {
    Inline,
    Sidecar,
}

impl Default for Settings {
    fn default() -> Settings {
        Settings {
            verify: String::new(),
            final_verify: None,
            verify_log_mode: LogMode::Sidecar,
            setup: None,
            max_iterations: 8,
            max_cost_usd: None,
            max_duration: None,
            max_wait: Duration::from_hours(6),
            verify_timeout: Duration::from_mins(30),
            agent_timeout: Duration::from_mins(45),
            idle_timeout: Duration::from_mins(15),
            delay_ms: 0,
            stagnation_threshold: 3,
            max_consecutive_transient_agent_errors: 3,
            runtime: String::new(),
            model: None,
            agent_command: Vec::new(),
            sandbox: Sandbox::Auto,
            protect: Vec::new(),
            allow_test_edits: false,
            trust_config: false,
            completion_signal: true,
            export_run_report: true,
            export_transcript: true,
        }
    }
}

impl Settings {
    pub fn runtime(&self) -> Result<&'static dyn Runtime> {
        let unknown = || Error::Input(format!("unknown runtime {:?}", self.runtime));
        runtime_named(&self.runtime).ok_or_else(unknown)
    }

    pub fn agent_options(&self) -> Options {
        Options { command: self.agent_command.clone(), sandbox: self.sandbox }
    }
}
