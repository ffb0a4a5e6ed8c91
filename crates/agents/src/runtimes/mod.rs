//! The adapters, a file each.

mod claude;
mod codex;
mod codex_rollout;
mod command;

use std::path::Path;

use crate::Runtime;

/// Every runtime, in the order in which an installed one is looked for.
pub const RUNTIMES: &[&dyn Runtime] = &[&claude::Claude, &codex::Codex, &command::Command];

pub fn runtime_named(name: &str) -> Option<&'static dyn Runtime> {
    RUNTIMES.iter().copied().find(|runtime| runtime.name().eq_ignore_ascii_case(name.trim()))
}

/// Whether a JSON file has a value under `key`. Nothing of a login is kept beyond that.
fn file_has(path: &Path, key: &str) -> bool {
    let read = |bytes: Vec<u8>| serde_json::from_slice::<serde_json::Value>(&bytes).ok();
    std::fs::read(path).ok().and_then(read).is_some_and(|json| !json[key].is_null())
}
