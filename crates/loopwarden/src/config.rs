//! Reads `config.toml`. Each section's type lives with the code that uses it.

use std::path::Path;

use anyhow::{Result, anyhow};
use loopwarden_core::text;
use serde::Deserialize;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {}

impl Config {
    pub fn read(path: &Path) -> Result<Config> {
        let fault = |cause: &dyn std::fmt::Display| anyhow!("{}: {cause}", path.display());
        let bytes = std::fs::read(path).map_err(|error| fault(&error))?;
        let source = text::decode(&bytes).map_err(|error| fault(&error))?;
        toml::from_str(&source).map_err(|error| fault(&error.to_string().trim_end()))
    }
}
