//! The report as JSON: loopguard's fields in loopguard's order, then our own.

use std::borrow::Cow;
use std::io::{self, Write};
use std::path::Path;

use jiff::Timestamp;
use loopwarden_core::finding::{Finding, Kind, Severity};
use loopwarden_core::text::printable;
use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::{Map, Value, json};

use super::{Entry, FlatEntry, Report, Verdict};
use crate::detect::Described;

/// loopguard links to its author's catalogue of failures here. Ours is a page of the manual.
const CATALOGUE: &str = "docs/logs.md#findings";

impl Report {
    pub fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        serde_json::to_writer_pretty(&mut *out, &Document(self))?;
        writeln!(out)
    }

    /// loopguard's form: local, with no offset.
    fn local(&self, time: Option<Timestamp>) -> Option<String> {
        time.map(|time| self.zone.to_datetime(time).to_string())
    }

    fn exact(&self, time: Option<Timestamp>) -> Option<String> {
        time.map(|time| time.display_with_offset(self.zone.to_offset(time)).to_string())
    }

    fn cycle<'a>(&self, entry: &'a Entry) -> CycleRow<'a> {
        let (cycle, run) = (&entry.cycle, &entry.cycle.run);
        let finding = |(finding, at): &'a (Finding, crate::cycle::Location)| FindingRow {
            kind: finding.kind,
            severity: finding.severity,
            source: shown(&at.file),
            line: at.line,
        };
        CycleRow {
            source: shown(&cycle.start.file),
            started: self.local(run.started_at),
            ended: self.local(run.ended_at),
            rc: run.exit_code,
            problems: entry.problems.iter().map(|(finding, _)| finding.message.as_str()).collect(),
            notes: &entry.notes,
            unfinished: entry.is_unfinished(),
            abandoned: entry.abandoned,
            duration_s: cycle.elapsed.map(|elapsed| elapsed.as_secs_f64()),
            output_chars: cycle.characters,
            ok: entry.problems.is_empty(),
            line: cycle.start.line,
            started_at: self.exact(run.started_at),
            findings: entry.problems.iter().map(finding).collect(),
            resets_at: self.exact(cycle.refusals.iter().find_map(|(it, _)| it.resets_at)),
            cost_usd: run.usage.cost_usd,
            turns: run.usage.turns,
        }
    }

    fn flat(&self, entry: &FlatEntry) -> Value {
        json!({
            "source": shown(&entry.flat.file),
            "stamped_lines": entry.flat.stamped_lines,
            "last_activity": self.local(entry.flat.last_activity),
            "silence_s": entry.silence.map(|silence| silence.as_secs_f64()),
            "stale": entry.stale.as_ref().map(|it| &it.message),
            "limit": entry.limit.as_ref().map(|it| &it.0.message),
            "auth": entry.login.as_ref().map(|it| &it.0.message),
            "year_assumed": entry.flat.year_assumed,
            "findings": entry.findings().map(|it| &it.message).collect::<Vec<_>>(),
        })
    }

    fn unmatched(&self) -> Map<String, Value> {
        let mut files = Map::new();
        for (at, stamp) in &self.logs.unmatched {
            let name = shown(at.file.file_name().unwrap_or_default().as_ref()).into_owned();
            if let Value::Array(markers) = files.entry(name).or_insert(json!([])) {
                markers
                    .push(json!({"ts": printable(stamp), "after_a_start": true, "line": at.line}));
            }
        }
        files
    }

    fn readings(&self) -> Vec<Value> {
        let described = |it: &Described| json!({"reading": it.words, "options": it.options});
        let readings =
            self.logs.readings.iter().filter(|(_, it)| it.found.is_some() || it.guess.is_some());
        readings
            .map(|(file, reading)| {
                json!({
                    "source": shown(file),
                    "used": reading.found.as_ref().map(described),
                    "alternative": reading.rival.as_ref().or(reading.guess.as_ref()).map(described),
                })
            })
            .collect()
    }
}

fn shown(path: &Path) -> Cow<'_, str> {
    path.to_string_lossy()
}

#[derive(serde::Serialize)]
struct CycleRow<'a> {
    source: Cow<'a, str>,
    started: Option<String>,
    ended: Option<String>,
    rc: Option<i32>,
    problems: Vec<&'a str>,
    notes: &'a [String],
    unfinished: bool,
    abandoned: bool,
    duration_s: Option<f64>,
    output_chars: u64,
    ok: bool,
    line: u64,
    started_at: Option<String>,
    /// One for each of `problems`.
    findings: Vec<FindingRow<'a>>,
    resets_at: Option<String>,
    cost_usd: Option<f64>,
    turns: Option<u32>,
}

#[derive(serde::Serialize)]
struct FindingRow<'a> {
    kind: Kind,
    severity: Severity,
    source: Cow<'a, str>,
    line: u64,
}

/// Rows are made as they are written, so that the JSON of a large log is never held whole.
struct Cycles<'a>(&'a Report);

impl Serialize for Cycles<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.entries.iter().map(|entry| self.0.cycle(entry)))
    }
}

struct Document<'a>(&'a Report);

impl Serialize for Document<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (report, declared) = (self.0, &self.0.declared);
        let flats: Vec<Value> = report.flats.iter().map(|flat| report.flat(flat)).collect();
        let files: Vec<_> = report.flats.iter().map(|entry| shown(&entry.flat.file)).collect();
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("version", env!("CARGO_PKG_VERSION"))?;
        map.serialize_entry("cycles", &Cycles(report))?;
        if report.as_loopguard && report.entries.is_empty() && report.excluded == 0 {
            map.serialize_entry("flat", &flats)?;
            map.serialize_entry("files_without_cycles", &files)?;
            map.serialize_entry("catalogue", CATALOGUE)?;
            return map.end();
        }
        map.serialize_entry("suggestion", &report.suggestion)?;
        map.serialize_entry("stale", &report.stale().map(|finding| &finding.message))?;
        let interval = json!({
            "path": declared.path.as_deref().map(shown),
            "seconds": declared.wait.map(|wait| wait.as_secs_f64()),
            "reason": declared.reason,
            "note": declared.note,
            "is_finding": declared.is_finding,
        });
        map.serialize_entry("declared_interval", &interval)?;
        map.serialize_entry("files_without_cycles", &files)?;
        map.serialize_entry("flat", &flats)?;
        map.serialize_entry("cycles_excluded_by_since", &report.excluded)?;
        map.serialize_entry("unmatched_end_markers", &report.unmatched())?;
        map.serialize_entry("catalogue", CATALOGUE)?;
        let verdict = match report.verdict() {
            Verdict::Healthy => "healthy",
            Verdict::Findings => "findings",
            Verdict::NotJudged => "not_judged",
        };
        map.serialize_entry("verdict", verdict)?;
        map.serialize_entry("not_judged", &report.not_judged())?;
        map.serialize_entry("notes", &report.notes)?;
        map.serialize_entry("readings", &report.readings())?;
        map.end()
    }
}
