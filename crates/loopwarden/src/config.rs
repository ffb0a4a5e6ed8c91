//! Reads `config.toml`. Each section's type lives with the code that uses it.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow};
use loopwarden_agents::{AccountConfig, Prices};
use loopwarden_core::classify::{self, Classifier};
use loopwarden_core::{duration, text};
use serde::Deserialize;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    classify: classify::Settings,
    pub accounts: Vec<AccountConfig>,
    pub prices: Prices,
    pub history: History,
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct History {
    /// How long transcripts and checkpoints are kept.
    #[serde(deserialize_with = "duration::deserialize")]
    pub keep: Duration,
}

impl Default for History {
    fn default() -> History {
        History { keep: Duration::from_hours(30 * 24) }
    }
}

impl Config {
    /// The classifier, with the user's rules.
    pub fn classifier(&self) -> Result<Classifier> {
        Ok(Classifier::new(&self.classify.rules)?)
    }

    pub fn read(path: &Path) -> Result<Config> {
        let fault = |cause: &dyn std::fmt::Display| anyhow!("{}: {cause}", path.display());
        let bytes = std::fs::read(path).map_err(|error| fault(&error))?;
        let source = text::decode(&bytes).map_err(|error| fault(&error))?;
        toml::from_str(&source).map_err(|error| fault(&error.to_string().trim_end()))
    }
}
