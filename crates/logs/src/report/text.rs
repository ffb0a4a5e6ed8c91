//! The report for people: the verdict, a timeline, then the problems, with healthy runs folded.

use std::io::{self, Write};
use std::path::Path;

use loopwarden_core::finding::{Finding, Kind};
use loopwarden_core::record::Outcome;
use loopwarden_core::text::{count, printable};
use loopwarden_core::usage::{Usage, dollars};
use loopwarden_core::{calendar, duration, silence};

use super::{Entry, FlatEntry, Report, Verdict};
use crate::cycle::Location;
use crate::detect::Described;

/// The most cells in the timeline.
const STRIP: usize = 60;
/// A stretch of runs that are alike is folded from this length.
const FOLD_FROM: usize = 3;
/// Of a long list of files, this many are named.
const NAMED_FILES: usize = 5;

#[derive(Clone, Copy, Debug, Default)]
pub struct Style {
    pub colour: bool,
    /// Fold nothing.
    pub all: bool,
}

/// From the best state to the worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Tone {
    Faint,
    Good,
    Open,
    Doubt,
    Bad,
}

struct Page<'a, W> {
    out: &'a mut W,
    style: Style,
    /// A blank line is due before the next one.
    gap: bool,
}

impl<W: Write> Page<'_, W> {
    /// Every piece of text passes through here, so no control character from a log gets out.
    fn line(&mut self, pieces: &[(Option<Tone>, &str)]) -> io::Result<()> {
        if std::mem::take(&mut self.gap) {
            writeln!(self.out)?;
        }
        for (tone, text) in pieces {
            let text = printable(text).replace('\n', " ");
            match tone.filter(|_| self.style.colour) {
                Some(tone) => {
                    let code = ["2", "32", "36", "33", "1;31"][tone as usize];
                    write!(self.out, "\x1b[{code}m{text}\x1b[0m")?;
                }
                None => self.out.write_all(text.as_bytes())?,
            }
        }
        writeln!(self.out)
    }

    fn marked(&mut self, tone: Tone, text: &str) -> io::Result<()> {
        let mark = [".  ", "ok ", ".. ", "?  ", "!! "][tone as usize];
        self.line(&[(Some(tone), mark), (None, text)])
    }

    fn faint(&mut self, text: &str) -> io::Result<()> {
        self.line(&[(Some(Tone::Faint), text)])
    }
}

impl Report {
    pub fn write_text(&self, out: &mut impl Write, style: Style) -> io::Result<()> {
        let page = &mut Page { out, style, gap: false };
        let (tone, headline) = self.headline();
        page.line(&[(Some(tone), &headline)])?;
        for section in [Self::timeline, Self::overall, Self::runs, Self::markerless, Self::closing]
        {
            page.gap = true;
            section(self, page)?;
        }
        Ok(())
    }

    /// What goes to stderr: the sources that could not be read, and guesses at markers.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = self.logs.gaps_in_knowledge();
        if self.as_loopguard && self.excluded > 0 {
            warnings.push(format!("--since left out {}", count(self.excluded, "run")));
        }
        let unread = self.flats.iter().filter(|entry| self.as_loopguard && !entry.flat.is_empty);
        warnings.extend(
            unread.map(|entry| format!("{}: no cycles matched", entry.flat.file.display())),
        );
        for (file, reading) in self.logs.readings.iter().filter(|(_, reading)| reading.runs == 0) {
            let Some(Described { words, options, sampled_runs }) = &reading.guess else { continue };
            let (file, runs) = (file.display(), count(*sampled_runs, "run"));
            warnings.push(match options {
                Some(options) if options.contains(" --end-re ") || !self.as_loopguard => {
                    format!("{file} looks like {words}; these options found {runs} in a sample of it:\n  {options}")
                }
                _ => format!("{file} looks like {words}; `loopwarden logs` reads that with no options"),
            });
        }
        warnings
    }

    fn headline(&self) -> (Tone, String) {
        let troubled = self.entries.iter().filter(|entry| !entry.problems.is_empty()).count();
        let runs = count(self.entries.len(), "run");
        let flats = self.flats.iter().filter(|flat| flat.findings().next().is_some()).count();
        let causes = [
            (self.stale().is_some(), "the loop has gone silent".to_owned()),
            (troubled > 0, format!("{troubled} of {runs} had problems")),
            (
                self.window_is_empty(),
                format!(
                    "no run started in the last {}",
                    count(self.since_days.unwrap_or(1) as usize, "day")
                ),
            ),
            (flats > 0, format!("problems in {} without runs", count(flats, "file"))),
            (self.declared.is_finding, "the loop did not declare its next wait".to_owned()),
            (!self.logs.unmatched.is_empty(), "two loops may share a file".to_owned()),
        ];
        let causes: Vec<String> =
            causes.into_iter().filter_map(|(holds, cause)| holds.then_some(cause)).collect();
        match self.verdict() {
            Verdict::Findings => (Tone::Bad, format!("Needs attention: {}.", causes.join("; "))),
            _ if self.entries.is_empty() => {
                (Tone::Doubt, "Not judged: no runs could be told apart.".into())
            }
            _ if !self.not_judged().is_empty() => {
                (Tone::Doubt, format!("Not fully judged: no problem in {runs}."))
            }
            _ => (Tone::Good, format!("Healthy: no problem in {runs}.")),
        }
    }

    /// A cell for each run, or for each few runs with the worst of them showing.
    fn timeline(&self, page: &mut Page<impl Write>) -> io::Result<()> {
        let (Some(first), Some(last)) = (self.entries.first(), self.entries.last()) else {
            return Ok(());
        };
        let per_cell = self.entries.len().div_ceil(STRIP);
        let cells: Vec<Tone> = self
            .entries
            .chunks(per_cell)
            .filter_map(|runs| runs.iter().map(Entry::tone).max())
            .collect();
        let glyph = |tone: Tone| ["", "·", ">", "?", "x"][tone as usize];
        let mut strip = vec![(None, "   [")];
        strip.extend(cells.iter().map(|&tone| (Some(tone), glyph(tone))));
        strip.extend([
            (None, "]"),
            (Some(Tone::Bad), if self.stale().is_some() { " silent" } else { "" }),
        ]);
        page.line(&strip)?;

        let starts: Vec<_> =
            self.entries.iter().filter_map(|entry| entry.cycle.run.started_at).collect();
        let mut usage = Usage::default();
        self.entries.iter().for_each(|entry| usage += entry.cycle.run.usage);
        let costed =
            self.entries.iter().filter(|entry| entry.cycle.run.usage.cost_usd.is_some()).count();
        let facts = [
            self.when(first)
                .zip(self.when(last))
                .map(|(from, to)| if from == to { from } else { format!("{from} to {to}") }),
            silence::usual_interval(&starts)
                .map(|usual| format!("every {}", duration::format(usual))),
            (per_cell > 1).then(|| format!("{per_cell} runs a cell")),
            usage.cost_usd.map(|cost| format!("{} in {}", dollars(cost), count(costed, "run"))),
            (self.excluded > 0)
                .then(|| format!("{} left out", count(self.excluded, "earlier run"))),
        ];
        let facts: Vec<String> = facts.into_iter().flatten().collect();
        if facts.is_empty() { Ok(()) } else { page.faint(&format!("   {}", facts.join(", "))) }
    }

    fn overall(&self, page: &mut Page<impl Write>) -> io::Result<()> {
        if let Some(stale) = self.stale() {
            page.marked(Tone::Bad, &stale.message)?;
        }
        if let Some(note) = &self.declared.note {
            page.marked(if self.declared.is_finding { Tone::Bad } else { Tone::Doubt }, note)?;
        }
        for markers in self.logs.unmatched.chunk_by(|a, b| a.0.file == b.0.file) {
            let (number, at) = (count(markers.len(), "end marker"), place(&markers[0].0));
            let advice =
                "if two loops write to this file, its durations are wrong; give each its own";
            page.marked(Tone::Bad, &format!("{number} with no run open ({at}); {advice}"))?;
        }
        self.not_judged()
            .iter()
            .try_for_each(|why| page.marked(Tone::Doubt, &format!("not judged: {why}")))
    }

    fn runs(&self, page: &mut Page<impl Write>) -> io::Result<()> {
        let kinds = |entry: &Entry| {
            entry.shown_problems(false).map(|(it, _)| (it.kind, it.severity)).collect::<Vec<_>>()
        };
        let mut number = 1;
        for stretch in self.entries.chunk_by(|a, b| a.tone() == b.tone() && kinds(a) == kinds(b)) {
            let (tone, last) = (stretch[0].tone(), number + stretch.len() - 1);
            if page.style.all || stretch.len() < FOLD_FROM {
                (number..)
                    .zip(stretch)
                    .try_for_each(|(number, entry)| self.run(page, number, entry))?;
            } else if tone == Tone::Good {
                let remarks = stretch.iter().filter(|entry| !entry.notes.is_empty()).count();
                let remarks =
                    if remarks > 0 { format!(", {remarks} with notes") } else { String::new() };
                page.marked(
                    tone,
                    &format!("[{number}-{last}] {} healthy runs{remarks}", stretch.len()),
                )?;
            } else {
                // The last of them holds the reset that matters now.
                self.run(page, number, &stretch[0])?;
                if stretch.len() > FOLD_FROM {
                    page.marked(
                        tone,
                        &format!(
                            "[{}-{}] {} more like it",
                            number + 1,
                            last - 1,
                            stretch.len() - 2
                        ),
                    )?;
                } else {
                    self.run(page, number + 1, &stretch[1])?;
                }
                self.run(page, last, &stretch[stretch.len() - 1])?;
            }
            number = last + 1;
        }
        Ok(())
    }

    fn run(&self, page: &mut Page<impl Write>, number: usize, entry: &Entry) -> io::Result<()> {
        let (cycle, run) = (&entry.cycle, &entry.cycle.run);
        let facts = [
            self.when(entry),
            cycle.elapsed.map(duration::format),
            run.exit_code.map(|code| format!("rc={code}")),
            run.usage.cost_usd.map(dollars),
            run.usage.turns.map(|turns| count(turns as usize, "turn")),
            Some(format!("({})", place(&cycle.start))),
        ];
        let facts: Vec<String> = facts.into_iter().flatten().collect();
        page.marked(entry.tone(), &format!("[{number}] {}", facts.join("  ")))?;
        for (finding, at) in entry.shown_problems(page.style.all) {
            let at = match at {
                _ if *at == cycle.start => String::new(),
                _ if at.file == cycle.start.file => format!("  (line {})", at.line),
                _ => format!("  ({})", place(at)),
            };
            page.line(&[(None, "      - "), (None, &finding.message), (Some(Tone::Faint), &at)])?;
        }
        let shown = page.style.all || entry.problems.is_empty();
        entry
            .notes
            .iter()
            .filter(|_| shown)
            .try_for_each(|note| page.faint(&format!("      . {note}")))
    }

    fn markerless(&self, page: &mut Page<impl Write>) -> io::Result<()> {
        let (mut quiet, mut unnamed) = (0, 0);
        let alone = self.entries.is_empty() && self.excluded == 0;
        let flats: Vec<&FlatEntry> =
            self.flats.iter().filter(|entry| alone || !entry.flat.is_empty).collect();
        for entry in &flats {
            let troubled = entry.findings().next().is_some();
            quiet += usize::from(!troubled);
            if !troubled && quiet > NAMED_FILES && !page.style.all {
                unnamed += 1;
                continue;
            }
            let activity = match entry.flat.last_activity {
                _ if entry.flat.is_empty => "it is empty".to_owned(),
                None => "no line has a date".to_owned(),
                Some(last) => format!(
                    "last line {}{}, {}",
                    calendar::minute(last, &self.zone),
                    if entry.flat.year_assumed { " (year assumed)" } else { "" },
                    entry.silence.map_or("in the future".into(), |it| format!(
                        "{} ago",
                        duration::format(it)
                    )),
                ),
            };
            let file = &entry.flat.file;
            page.marked(
                if troubled { Tone::Bad } else { Tone::Doubt },
                &format!("{} marks no runs; {activity}", name(file)),
            )?;
            if let Some(stale) = &entry.stale {
                page.line(&[(None, "      - "), (None, &stale.message)])?;
            }
            for (finding, line) in [&entry.limit, &entry.login].into_iter().flatten() {
                let at = format!("  (line {line})");
                page.line(&[
                    (None, "      - "),
                    (None, &finding.message),
                    (Some(Tone::Faint), &at),
                ])?;
            }
        }
        if unnamed > 0 {
            page.marked(Tone::Doubt, &format!("and {}", count(unnamed, "more such file")))?;
        }
        if !flats.is_empty() {
            page.faint("   Not run without markers: duration, timeouts, thin output, repeats.")?;
            page.faint("   Name the markers with --start-re and --end-re. Silence here is judged only by --stale-after.")?;
        }
        Ok(())
    }

    fn closing(&self, page: &mut Page<impl Write>) -> io::Result<()> {
        if let Some(suggestion) = &self.suggestion {
            page.line(&[(None, &format!("suggestion: {suggestion}"))])?;
        }
        self.notes.iter().try_for_each(|note| page.line(&[(None, &format!("note: {note}"))]))?;
        let found = self
            .logs
            .readings
            .iter()
            .filter_map(|(file, it)| Some((file, it.found.as_ref()?, &it.rival)));
        let limit = if page.style.all { usize::MAX } else { NAMED_FILES };
        for (file, found, rival) in found.take(limit) {
            page.faint(&format!("Read {} as {}.", name(file), found.words))?;
            if let Some(Described { words, options, .. }) = rival {
                page.marked(Tone::Doubt, &format!("It could also be read as {words}."))?;
                options
                    .iter()
                    .try_for_each(|options| page.faint(&format!("   For that, pass {options}")))?;
            }
        }
        if self.logs.readings.iter().any(|(_, reading)| reading.found.is_some()) {
            page.faint("To read it another way, pass --start-re and --end-re.")?;
        }
        Ok(())
    }

    fn when(&self, entry: &Entry) -> Option<String> {
        let dated = entry.cycle.run.started_at.map(|at| calendar::minute(at, &self.zone));
        dated.or(entry.cycle.time_of_day.map(|time| time.strftime("%H:%M").to_string()))
    }
}

impl Entry {
    fn tone(&self) -> Tone {
        let doubtful =
            |(finding, _): &(Finding, Location)| finding.message.starts_with("unconfirmed");
        match &self.problems[..] {
            [] if self.is_unfinished() => Tone::Open,
            [] => Tone::Good,
            problems if problems.iter().all(doubtful) => Tone::Doubt,
            _ => Tone::Bad,
        }
    }

    /// A refused run also fails, prints little and repeats itself; the refusal says it all.
    fn shown_problems(&self, all: bool) -> impl Iterator<Item = &(Finding, Location)> {
        let follows: &[Kind] = match self.cycle.run.outcome {
            _ if all => &[],
            Outcome::Refused => &[Kind::Failed, Kind::RanEmpty, Kind::RepeatedOutput],
            Outcome::Failed | Outcome::TimedOut | Outcome::Lost => &[Kind::RanEmpty],
            _ => &[],
        };
        self.problems.iter().filter(move |(finding, _)| !follows.contains(&finding.kind))
    }
}

fn name(file: &Path) -> String {
    if file == Path::new("-") { "stdin".into() } else { file.display().to_string() }
}

fn place(at: &Location) -> String {
    format!("{}:{}", name(&at.file), at.line)
}
