//! The adapters, a file each.

pub(crate) mod claude;
mod cline;
pub(crate) mod codex;
pub(crate) mod codex_rollout;
mod command;
mod cursor;
mod dsh;
mod gemini;
mod muse;
mod opencode;
mod pi;

use std::path::Path;

use serde_json::Value;

use crate::{Agent, Billing, Runtime};

/// Every runtime, in the order in which an installed one is looked for.
pub const RUNTIMES: &[&dyn Runtime] = &[
    &claude::Claude,
    &codex::Codex,
    &cursor::Cursor,
    &opencode::OpenCode,
    &pi::Pi,
    &cline::Cline::Credits,
    &cline::Cline::Pass,
    &gemini::Gemini,
    &dsh::Dsh,
    &muse::Muse,
    &command::Command,
];

pub fn runtime_named(name: &str) -> Option<&'static dyn Runtime> {
    RUNTIMES.iter().copied().find(|runtime| runtime.name().eq_ignore_ascii_case(name.trim()))
}

/// Whether a JSON file has a value under `key`. Nothing of a login is kept beyond that.
fn file_has(path: &Path, key: &str) -> bool {
    json_file(path).is_some_and(|json| !json[key].is_null())
}

fn json_file(path: &Path) -> Option<Value> {
    serde_json::from_slice(&std::fs::read(path).ok()?).ok()
}

/// The first part of a model named `provider/model`.
fn provider_of(model: &str) -> Option<&str> {
    let (provider, name) = model.split_once('/')?;
    let is_name = |part: &str| {
        part.starts_with(|c: char| c.is_alphanumeric() || "@~".contains(c))
            && !part.contains(char::is_whitespace)
    };
    (is_name(provider) && is_name(name)).then_some(provider)
}

/// For a CLI that speaks to many providers, some of which take either a key or a subscription.
fn billing_by_provider(agent: &Agent) -> Billing {
    match agent.model.as_deref().and_then(provider_of) {
        Some("opencode-go") => Billing::Subscription,
        Some("openrouter" | "vercel" | "opencode" | "deepseek") => Billing::PerToken,
        _ => Billing::Unknown,
    }
}
