//! A shell command. The message reaches it as data and is never part of the script.

use std::process::Command;
use std::time::Duration;

use loopwarden_core::text;
use loopwarden_process::{Launch, run_helper};
use serde_json::json;

use super::Target;
use crate::{Message, SendError};

const TIMEOUT: Duration = Duration::from_secs(30);
const LARGEST_OUTPUT: usize = 16 << 20;
/// In characters, and well below the system's limit for one variable.
const LONGEST_VARIABLE: usize = 8000;

pub(super) fn send(target: &Target, message: &Message) -> Result<(), SendError> {
    let argv = Launch::shell(&target.command, ".", TIMEOUT).argv;
    let mut command = Command::new(&argv[0]);
    command.args(&argv[1..]);
    let json = json!(message);
    for field in ["event", "job", "title", "body"] {
        let value = text::printable(json[field].as_str().unwrap_or_default());
        command.env(
            format!("LOOPWARDEN_{}", field.to_uppercase()),
            &*text::head(&value, LONGEST_VARIABLE),
        );
    }
    let output = run_helper(&mut command, format!("{json}\n").as_bytes(), TIMEOUT, LARGEST_OUTPUT)
        .map_err(|error| SendError::Unusable(error.to_string()))?;
    if output.status.success() {
        return Ok(());
    }
    let said = target.quote(&String::from_utf8_lossy(&output.stderr));
    Err(SendError::Unusable(
        format!("the command failed ({}) {said}", output.status).trim_end().to_owned(),
    ))
}
