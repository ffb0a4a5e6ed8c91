//! Takes lines out of the JSON in which Docker and the systemd journal store them.

use jiff::Timestamp;
use serde::Deserialize;

use crate::lines;

#[derive(Deserialize)]
struct Docker {
    log: String,
    time: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
struct Journal {
    #[serde(rename = "__REALTIME_TIMESTAMP")]
    microseconds: String,
    message: Message,
    syslog_identifier: Option<String>,
    #[serde(rename = "_PID")]
    pid: Option<String>,
}

/// The journal writes a line that has escapes as a list of bytes.
#[derive(Deserialize)]
#[serde(untagged)]
enum Message {
    Text(String),
    Bytes(Vec<u8>),
}

/// Whether a log that starts with `block` is in envelopes.
pub fn is_used_in(block: &[u8]) -> bool {
    block.starts_with(b"{") && lines::of(block).next().and_then(contents).is_some()
}

/// Writes each line as `docker logs -t` or `journalctl -o short-iso` would, so that lines keep
/// their numbers.
pub fn open(block: &[u8]) -> Vec<u8> {
    let mut opened = Vec::with_capacity(block.len());
    for line in lines::of(block) {
        let text = contents(line);
        let text = text.as_deref().map_or(line, str::as_bytes).trim_ascii_end();
        opened.extend(text.iter().map(|&byte| if b"\r\n".contains(&byte) { b' ' } else { byte }));
        opened.push(b'\n');
    }
    opened
}

fn contents(line: &[u8]) -> Option<String> {
    if let Ok(Docker { log, time }) = serde_json::from_slice(line) {
        return Some(format!("{time} {log}"));
    }
    let entry: Journal = serde_json::from_slice(line).ok()?;
    let time = Timestamp::from_microsecond(entry.microseconds.parse().ok()?).ok()?;
    let message = match entry.message {
        Message::Text(text) => text,
        Message::Bytes(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
    };
    let program = entry.syslog_identifier.unwrap_or_else(|| "unknown".to_owned());
    let pid = entry.pid.unwrap_or_else(|| "0".to_owned());
    Some(format!("{} host {program}[{pid}]: {message}", time.strftime("%Y-%m-%dT%H:%M:%S+00:00")))
}
