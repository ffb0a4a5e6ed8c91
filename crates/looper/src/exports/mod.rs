//! The files that a loop leaves in its bundle, in Agent Looper's formats.
//!
//! They are exports: the history is the record, so a failure to write one only warns.

mod bills;
mod pack;
mod rebuild;
mod records;
mod report;

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use loopwarden_agents::ToolEvent;
use loopwarden_core::record::Ending;
use loopwarden_git::Head;
use serde_json::Value;

pub use bills::Bills;
pub use pack::{Meta, pack_folder, slug, write_pack};
pub use rebuild::rebuild;
pub use records::done_record;

use crate::bundle::Settings;
use crate::desk::Purpose;
use crate::ending::Facts;
use crate::review::Review;
use crate::round::{RoundInput, Turn};
use crate::{Summary, lessons};

pub const LOG: &str = "log.ndjson";
pub const FAILURES: &str = "failure-domains.ndjson";
pub const TRANSCRIPT: &str = "transcript.ndjson";
pub const REPORT: &str = "run-report.md";
pub const STREAM: &str = "assistant.stream";
pub const FAILURE_CONTEXT: &str = "failure-context.md";
const SETUP_LOG: &str = "setup.log";
const TEST_EDITS: &str = "test-edits.diff";
const VERIFY_LOGS: &str = "verify-logs";
/// The first reply of a review, and each retry.
const REVIEWS: [&str; 5] =
    ["review.md", "review.2.md", "review.3.md", "review.4.md", "review.5.md"];

/// The outputs that tell how a loop went, short of its transcripts.
pub(crate) const SUMMARIES: &[&str] = &[LOG, FAILURES, REPORT, SETUP_LOG, TEST_EDITS, REVIEWS[0]];

/// What a loop writes in its bundle and nobody should commit, as `.gitignore` patterns.
pub const OUTPUTS: &[&str] = &[
    LOG,
    FAILURES,
    TRANSCRIPT,
    REPORT,
    STREAM,
    FAILURE_CONTEXT,
    SETUP_LOG,
    TEST_EDITS,
    VERIFY_LOGS,
    REVIEWS[0],
    "review.*.md",
];

/// Whether an absolute path is one of a loop's outputs, which are never an agent's work.
pub fn is_own_output(path: &Path) -> bool {
    let names = || OUTPUTS.iter().chain(&REVIEWS).chain(&[lessons::FILE]);
    let in_bundle = |it: &Path| {
        names().any(|name| it.ends_with(name)) && it.with_file_name("loop.json").exists()
    };
    let is_ours =
        |folder: &Path| folder.ends_with(pack::FOLDER) || folder.ends_with(".cursor/hitl");
    path.ancestors().take(2).any(in_bundle) || path.ancestors().skip(1).take(2).any(is_ours)
}

/// The review that counts among those in `folder`.
pub fn latest_review(folder: &Path) -> Option<PathBuf> {
    REVIEWS.iter().map(|name| folder.join(name)).rfind(|path| path.is_file())
}

/// Adds a record to an NDJSON file. It is opened anew each time, since an agent may have deleted it.
pub(crate) fn append_line(path: &Path, record: &Value) -> io::Result<()> {
    let mut file = File::options().read(true).append(true).create(true).open(path)?;
    let mut last = [b'\n'];
    if file.seek(SeekFrom::End(-1)).is_ok() {
        file.read_exact(&mut last)?;
    }
    // A kill can tear the last line, and the new record must not be lost in it.
    let mend = if last == [b'\n'] { "" } else { "\n" };
    file.write_all(format!("{mend}{record}\n").as_bytes())
}

/// The last `count` whole lines of a file, as far as its last 4 MiB hold them.
pub fn last_lines(path: &Path, count: usize) -> Vec<String> {
    const WINDOW: u64 = 4 << 20;
    let read = || -> io::Result<(u64, Vec<u8>)> {
        let (mut file, mut bytes) = (File::open(path)?, Vec::new());
        let start = file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(WINDOW)))?;
        file.read_to_end(&mut bytes).map(|_| (start, bytes))
    };
    let (start, bytes) = read().unwrap_or_default();
    let lines: Vec<_> = String::from_utf8_lossy(&bytes)
        .lines()
        .skip(usize::from(start > 0))
        .map(str::to_owned)
        .collect();
    lines[lines.len().saturating_sub(count)..].to_vec()
}

/// Records that a meta-loop's probe failed, beside the reason that the probe itself gave.
pub(crate) fn note_failed_probe(folder: &Path, probe: &Summary) {
    let path = folder.join(FAILURES);
    if let Some(mut record @ Value::Object(_)) =
        last_lines(&path, 1).first().and_then(|it| serde_json::from_str(it).ok())
    {
        (record["reason"], record["iteration"]) = ("meta_probe_failed".into(), probe.rounds.into());
        let _ = append_line(&path, &record);
    }
}

pub(crate) struct Exports {
    folder: PathBuf,
    wants_transcript: bool,
    wants_report: bool,
    first_trouble: RefCell<Option<String>>,
}

impl Exports {
    /// A loop that `is_new` clears what the last one left, except the two files that accumulate.
    pub fn new(folder: PathBuf, settings: &Settings, is_new: bool) -> Exports {
        let of_the_loop =
            [TRANSCRIPT, STREAM, SETUP_LOG].into_iter().chain(REVIEWS).filter(|_| is_new);
        let logs = fs::read_dir(folder.join(VERIFY_LOGS)).into_iter().flatten().flatten();
        let logs =
            logs.filter(|log| is_new && log.file_name().to_string_lossy().starts_with("iter-"));
        for path in of_the_loop
            .chain([TEST_EDITS, REPORT])
            .map(|name| folder.join(name))
            .chain(logs.map(|log| log.path()))
        {
            let _ = fs::remove_file(path);
        }
        Exports::in_place(folder, settings)
    }

    /// For adding to what is there.
    pub fn in_place(folder: PathBuf, settings: &Settings) -> Exports {
        Exports {
            folder,
            wants_transcript: settings.export_transcript,
            wants_report: settings.export_run_report,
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

    pub fn tool_event(&self, round: Option<u32>, purpose: Purpose, event: &ToolEvent) {
        if let ToolEvent::Started { name, detail } = event {
            self.stream(&format!("> {name} {detail}"));
        }
        if self.wants_transcript {
            self.attempt(TRANSCRIPT, |path| {
                append_line(path, &records::tool_event(round, purpose, event))
            });
        }
    }

    /// `head` is where HEAD stood before the agent.
    pub fn log_turn(&self, input: &RoundInput, turn: &Turn, head: Option<&Head>) {
        self.stream(&loopwarden_core::text::tail(&turn.worker().reply.text, 4000));
        self.attempt(LOG, |path| append_line(path, &records::turn(input, turn, head)));
    }

    /// Readers take the highest number, so the retries of an earlier review must go.
    pub fn write_review(&self, review: &Review) {
        for (position, name) in REVIEWS.iter().enumerate().filter(|_| !review.documents.is_empty())
        {
            match review
                .documents
                .get(position + review.documents.len().saturating_sub(REVIEWS.len()))
            {
                Some(document) => _ = self.write(name, document),
                None => _ = fs::remove_file(self.folder.join(name)),
            }
        }
    }

    /// Writes the closing files, and returns where the report is.
    pub fn close(&self, summary: &Summary, facts: &Facts<'_>) -> Option<PathBuf> {
        if let Some(record) = records::failure(summary, facts) {
            self.attempt(FAILURES, |path| append_line(path, &record));
        }
        if let Some((_, diff)) = facts.test_edits() {
            self.write(TEST_EDITS, diff);
        }
        let report = || report::Report::of(summary, facts).render();
        (self.wants_report && self.write(REPORT, &report())).then(|| self.folder.join(REPORT))
    }

    /// The first export that could not be written.
    pub fn trouble(&self) -> Option<String> {
        self.first_trouble.take()
    }

    pub fn write(&self, name: &str, text: &str) -> bool {
        self.attempt(name, |path| {
            let _ = fs::remove_file(path);
            File::create_new(path)?.write_all(text.as_bytes())
        })
    }

    fn stream(&self, text: &str) {
        let line = format!("{}\n", loopwarden_core::text::printable(text));
        self.attempt(STREAM, |path| {
            File::options().append(true).create(true).open(path)?.write_all(line.as_bytes())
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
