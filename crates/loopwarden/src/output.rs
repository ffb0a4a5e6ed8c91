//! Prints results to stdout and remarks to stderr. Outside text is made harmless on the way,
//! and a closed stream never causes a panic.

use std::io::{self, ErrorKind, IsTerminal, Write};

use loopwarden_core::text::printable;

/// Prints a result and a line end. A reader that has gone, as `head` does, is not an error.
pub fn result(text: &str) -> io::Result<()> {
    match writeln!(io::stdout().lock(), "{}", printable(text)) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

/// Prints progress. There is nowhere left to report a failure to do so.
pub fn remark(text: &str) {
    let _ = writeln!(io::stderr().lock(), "{}", printable(text));
}

pub fn error(error: &anyhow::Error) {
    // Our error messages already end in their cause; only add the causes that they lack.
    let mut message = error.to_string();
    for cause in error.chain().skip(1).map(ToString::to_string) {
        if !message.contains(&cause) {
            message = format!("{message}: {cause}");
        }
    }
    remark(&format!("error: {message}"));
}

/// Whether `stream` is a terminal that can redraw a line.
pub fn is_live(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// Whether to colour what goes to `stream`.
pub fn wants_colour(stream: &impl IsTerminal) -> bool {
    is_live(stream) && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}
