//! Reads an agent's JSON lines in a log for what it said and what it spent.

use loopwarden_core::usage::{CostSource, Tokens, Usage};
use serde_json::Value;

/// Every event that reports usage holds this.
pub const USAGE_MARK: &str = "total_cost_usd";

/// Fields that hold the agent's words and its tools' work, as against ids and statistics.
const SPOKEN: &[&str] = &["text", "result", "content", "response", "input", "aggregated_output"];

/// What a JSON line says, or `None` if it is not one. Two results that say different things are
/// otherwise nine tenths alike.
pub fn words(line: &[u8]) -> Option<Vec<u8>> {
    fn gather(value: &Value, spoken: bool, words: &mut Vec<u8>) {
        match value {
            Value::String(text) if spoken => words.extend(text.bytes().chain([b' '])),
            Value::Array(items) => items.iter().for_each(|item| gather(item, spoken, words)),
            Value::Object(fields) => {
                // A content block has a type and ids; a tool's input is all the agent's own.
                let whole = spoken && !fields.contains_key("type");
                for (key, value) in fields {
                    gather(value, whole || SPOKEN.contains(&key.as_str()), words);
                }
            }
            _ => {}
        }
    }
    let event: Value = line.starts_with(b"{\"").then(|| serde_json::from_slice(line).ok())??;
    let is_event = ["type", "event"].iter().any(|key| event[key].is_string());
    let mut words = Vec::new();
    gather(&event, false, &mut words);
    is_event.then_some(words)
}

/// The usage in a result line, which may follow a logger's prefix.
pub fn usage(line: &[u8]) -> Option<Usage> {
    let json = &line[memchr::memchr(b'{', line)?..];
    let event: Value = serde_json::Deserializer::from_slice(json).into_iter().next()?.ok()?;
    let cost = event[USAGE_MARK].as_f64().filter(|cost| *cost >= 0.0)?;
    let count = |name: &str| event["usage"][name].as_u64();
    Some(Usage {
        cost_usd: Some(cost),
        cost_source: Some(CostSource::Provider),
        turns: event["num_turns"].as_u64().and_then(|turns| turns.try_into().ok()),
        tokens: count("input_tokens").map(|input| Tokens {
            input,
            output: count("output_tokens").unwrap_or(0),
            cache_read: count("cache_read_input_tokens").unwrap_or(0),
            cache_write: count("cache_creation_input_tokens").unwrap_or(0),
        }),
    })
}
