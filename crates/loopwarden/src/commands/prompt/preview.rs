//! Runs a bundle's `preview` command, such as a development server, until it ends or Ctrl-C.

use std::path::Path;
use std::time::Duration;

use loopwarden_core::lines::Lines;
use loopwarden_core::record::{Ending, StopReason, Stream};
use loopwarden_process::{Launch, Supervisor, Watcher};

use crate::output;

const LONGEST_PREVIEW: Duration = Duration::from_hours(12);
const LONGEST_LINE: usize = 64 << 10;

/// The loop is green already, so a failure here only warns.
pub(super) fn show(command: &str, root: &Path, supervisor: &Supervisor) {
    output::remark("Ctrl-C ends the preview.");
    let mut echo = Echo(Lines::new(LONGEST_LINE));
    let ended = supervisor.run(&Launch::shell(command, root, LONGEST_PREVIEW), &mut echo);
    echo.0.finish(print);
    if !matches!(ended.ending, Ending::Exited(0) | Ending::Stopped(StopReason::Interrupted)) {
        output::warn(format!("the preview failed ({})", ended.ending));
    }
}

struct Echo(Lines);

impl Watcher for Echo {
    fn output(&mut self, _: Stream, bytes: &[u8]) {
        self.0.feed(bytes, print);
    }
}

fn print(line: &[u8]) {
    output::remark(&String::from_utf8_lossy(line));
}
