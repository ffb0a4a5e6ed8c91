//! Writes our `tracing` events to stderr when `LOOPWARDEN_LOG` asks for them.
//! Every event passes through [`Stderr`], so no caller has to think of secrets or escapes.

mod arguments;

use std::io;

use loopwarden_core::text;
use loopwarden_process::secrets;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::output;

const VARIABLE: &str = "LOOPWARDEN_LOG";

/// A bad level is only a warning: it must not keep a scheduled job from running.
pub fn start() {
    let variable = std::env::var_os(VARIABLE).unwrap_or_default();
    let variable = variable.to_string_lossy();
    let level = match variable.trim() {
        "" => return,
        name => name.parse::<LevelFilter>(),
    };
    let Ok(level) = level else {
        return output::warn(format!(
            "{VARIABLE}={variable:?} is not a level, so nothing is logged; \
             use off, error, warn, info, debug or trace"
        ));
    };
    // Libraries log whole requests, with secrets in forms that we do not know.
    let ours = Targets::new().with_target("loopwarden", level);
    let lines = tracing_subscriber::fmt::layer().with_ansi(false).with_writer(|| Stderr);
    if let Err(error) = tracing_subscriber::registry().with(lines).with(ours).try_init() {
        output::warn(format!("{VARIABLE} has no effect: {error}"));
    }
}

pub fn is_on() -> bool {
    LevelFilter::current() != LevelFilter::OFF
}

/// Is given one whole event at a time.
struct Stderr;

impl io::Write for Stderr {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let clean = arguments::hide_likely_secrets(&secrets::hide(&String::from_utf8_lossy(event)));
        output::remark(&text::escaped(clean.trim_end()));
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
