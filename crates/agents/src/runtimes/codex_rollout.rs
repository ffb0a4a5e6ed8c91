//! Follows Codex's session file. Its stdout tells of tokens only when a turn succeeds, which is
//! too late to hold a budget, and never gives a limit's exact end.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use loopwarden_core::usage::Tokens;
use serde_json::Value;

use crate::Reading;
use crate::reading::Fields;
use crate::session_file::{SessionFile, entries};

/// The records that we read are short; the long ones hold the conversation.
const LONGEST_RECORD: usize = 64 << 10;

pub(super) struct Rollout {
    sessions: PathBuf,
    file: SessionFile,
}

impl Rollout {
    pub(super) fn in_home(home: PathBuf) -> Rollout {
        Rollout { sessions: home.join("sessions"), file: SessionFile::new(LONGEST_RECORD) }
    }

    /// Reads what has been appended since the last call.
    pub(super) fn catch_up(&mut self, reading: &mut Reading) {
        let Some(thread) = reading.session.clone() else { return };
        let find = || find(&self.sessions, &format!("{thread}.jsonl"), 3);
        self.file.catch_up(find, |record| absorb(record, reading));
    }
}

/// Looks through `YEAR/MONTH/DAY`, in the newest two folders of each level.
pub(crate) fn find(folder: &Path, suffix: &str, depth: u32) -> Option<PathBuf> {
    if depth == 0 {
        return entries(folder).find(|it| it.to_string_lossy().ends_with(suffix));
    }
    let mut folders: Vec<_> = entries(folder).collect();
    folders.sort();
    folders.iter().rev().take(2).find_map(|folder| find(folder, suffix, depth - 1))
}

fn absorb(record: &Value, reading: &mut Reading) {
    let payload = &record["payload"];
    let totals = [&payload["thread_token_usage"], &payload["info"]["total_token_usage"]];
    if let Some(total) = totals.iter().find(|it| it.is_object() && !reading.usage_is_final) {
        reading.tokens = Some(tokens(total));
    }
    if let Some(model) = payload["model"].as_str().filter(|_| record["type"] == "turn_context") {
        reading.model = Some(model.to_owned());
    }
    if payload["type"] == "token_count" {
        reading.resets_at = spent_until(payload);
    }
}

/// When the usage windows that a `token_count` shows as spent have all reset.
pub(crate) fn spent_until(payload: &Value) -> Option<Timestamp> {
    let windows = ["primary", "secondary"].map(|window| &payload["rate_limits"][window]);
    let spent = windows.iter().filter(|window| window["used_percent"].as_f64() >= Some(100.0));
    let reset = spent.filter_map(|window| window["resets_at"].as_i64()).max();
    reset.and_then(|second| Timestamp::from_second(second).ok())
}

/// Codex counts cached tokens within its input.
pub(crate) fn tokens(usage: &Value) -> Tokens {
    let cache_read = usage["cached_input_tokens"].count();
    let cache_write = usage["cache_write_input_tokens"].count();
    let input =
        usage["input_tokens"].count().saturating_sub(cache_read).saturating_sub(cache_write);
    Tokens { input, output: usage["output_tokens"].count(), cache_read, cache_write }
}
