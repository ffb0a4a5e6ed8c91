//! The files that a loop leaves in its bundle, in Agent Looper's formats.
//!
//! They are exports: the history is the record, so a failure to write one only warns.

mod records;
mod report;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use loopwarden_agents::ToolEvent;
use loopwarden_core::record::Ending;
use loopwarden_git::Head;
use serde_json::Value;

pub use records::done_line;

use crate::Summary;
use crate::bundle::Settings;
use crate::ending::Facts;
use crate::round::{RoundInput, RoundOutcome};

const LOG: &str = "log.ndjson";
const FAILURES: &str = "failure-domains.ndjson";
const TRANSCRIPT: &str = "transcript.ndjson";
const REPORT: &str = "run-report.md";
const SETUP_LOG: &str = "setup.log";
const TEST_EDITS: &str = "test-edits.diff";
const VERIFY_LOGS: &str = "verify-logs";

/// Everything that a loop writes in its bundle.
pub const OUTPUTS: &[&str] =
    &[LOG, FAILURES, TRANSCRIPT, REPORT, SETUP_LOG, TEST_EDITS, VERIFY_LOGS];

/// Whether an absolute path is one of a bundle's outputs, which are never an agent's work.
pub fn is_own_output(path: &Path) -> bool {
    path.ancestors().take(2).any(|output| {
        OUTPUTS.iter().any(|name| output.ends_with(name))
            && output.with_file_name("loop.json").exists()
    })
}

pub(crate) struct Exports {
    folder: PathBuf,
    wants_transcript: bool,
    wants_report: bool,
    tools: ToolCounts,
    first_trouble: RefCell<Option<String>>,
}

/// The tools of the round in progress.
#[derive(Default)]
struct ToolCounts {
    by_name: BTreeMap<String, u32>,
    errors: u32,
}

impl Exports {
    /// A loop that `is_new` clears what the last one left, except the two files that accumulate.
    pub fn new(folder: PathBuf, settings: &Settings, is_new: bool) -> Exports {
        let stale: &[_] = if is_new {
            &[TRANSCRIPT, SETUP_LOG, TEST_EDITS, REPORT]
        } else {
            &[TEST_EDITS, REPORT]
        };
        let logs = fs::read_dir(folder.join(VERIFY_LOGS)).into_iter().flatten().flatten();
        let logs =
            logs.filter(|log| is_new && log.file_name().to_string_lossy().starts_with("iter-"));
        for path in stale.iter().map(|name| folder.join(name)).chain(logs.map(|log| log.path())) {
            let _ = fs::remove_file(path);
        }
        Exports {
            folder,
            wants_transcript: settings.export_transcript,
            wants_report: settings.export_run_report,
            tools: ToolCounts::default(),
            first_trouble: RefCell::default(),
        }
    }

    pub fn logs(&self) -> PathBuf {
        self.folder.join(VERIFY_LOGS)
    }

    pub fn setup_log_path(&self) -> PathBuf {
        self.folder.join(SETUP_LOG)
    }

    pub fn setup_log(&self, command: &str, ending: &Ending, stdout: &str, stderr: &str) {
        let (verdict, verb) =
            if ending.is_success() { ("PASS", "passed") } else { ("FAIL", "failed") };
        let command = loopwarden_core::text::one_line(command, 1000);
        let head = format!("# {verdict} ({ending})\n# {command}\n# Setup {verb} ({ending}).\n");
        self.write(
            SETUP_LOG,
            &format!("{head}--- stdout ---\n{stdout}\n--- stderr ---\n{stderr}\n"),
        );
    }

    pub fn tool_event(&mut self, round: u32, event: &ToolEvent) {
        if !self.wants_transcript {
            return;
        }
        match event {
            ToolEvent::Started { name, .. } => {
                *self.tools.by_name.entry(name.clone()).or_default() += 1
            }
            ToolEvent::Ended { error, .. } => self.tools.errors += u32::from(error.is_some()),
        }
        self.append(TRANSCRIPT, &records::tool_event(round, event));
    }

    /// `head` is where HEAD stood before the agent.
    pub fn log_round(&mut self, input: &RoundInput, outcome: &RoundOutcome, head: Option<&Head>) {
        let tools = std::mem::take(&mut self.tools);
        self.append(LOG, &records::round(input, outcome, head, &tools));
    }

    /// Writes the closing files, and returns where the report is.
    pub fn close(&self, summary: &Summary, facts: &Facts<'_>) -> Option<PathBuf> {
        if let Some(record) = records::failure(summary, facts) {
            self.append(FAILURES, &record);
        }
        if let Some((_, diff)) = facts.test_edits() {
            self.write(TEST_EDITS, diff);
        }
        (self.wants_report && self.write(REPORT, &report::render(summary, facts)))
            .then(|| self.folder.join(REPORT))
    }

    /// The first export that could not be written.
    pub fn trouble(&self) -> Option<String> {
        self.first_trouble.take()
    }

    fn write(&self, name: &str, text: &str) -> bool {
        self.attempt(name, |path| {
            let _ = fs::remove_file(path);
            File::create_new(path)?.write_all(text.as_bytes())
        })
    }

    fn append(&self, name: &str, record: &Value) {
        self.attempt(name, |path| {
            // An agent may have deleted the file, so it is opened anew each time.
            let mut file = File::options().read(true).append(true).create(true).open(path)?;
            let mut last = [b'\n'];
            if file.seek(SeekFrom::End(-1)).is_ok() {
                file.read_exact(&mut last)?;
            }
            // A kill can tear the last line, and the new record must not be lost in it.
            let mend = if last == [b'\n'] { "" } else { "\n" };
            file.write_all(format!("{mend}{record}\n").as_bytes())
        });
    }

    fn attempt(&self, name: &str, write: impl FnOnce(&Path) -> io::Result<()>) -> bool {
        let path = self.folder.join(name);
        let result = write(&path);
        if let Err(error) = &result {
            self.first_trouble
                .borrow_mut()
                .get_or_insert(format!("cannot write {}: {error}", path.display()));
        }
        result.is_ok()
    }
}
