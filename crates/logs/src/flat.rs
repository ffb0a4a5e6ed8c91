//! What can still be learned from a file in which no run is marked.

use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;
use loopwarden_core::classify::{Classifier, Scanner};
use loopwarden_core::record::Stream;
use loopwarden_core::refusal::Refusal;

use crate::dating::{Dating, Undated};
use crate::lines;
use crate::stamp::{self, Day, Stamp};

#[derive(Clone, Debug, PartialEq)]
pub struct Flat {
    pub file: Arc<Path>,
    /// The file's place among the paths, and its family's.
    pub order: usize,
    pub family: usize,
    pub is_empty: bool,
    pub stamped_lines: u64,
    pub last_activity: Option<Timestamp>,
    pub year_assumed: bool,
    /// With their line numbers.
    pub refusals: Vec<(Refusal, u64)>,
}

#[derive(Default)]
struct Stamps {
    lines: u64,
    /// The latest instant that is not ahead of now, the latest of all, and whether each lacked a year.
    past: Option<(Timestamp, bool)>,
    latest: Option<(Timestamp, bool)>,
}

pub struct FlatReader {
    scanner: Scanner,
    /// A logger's stamps lead their lines. The others are dates in the text, unless there are no
    /// leading ones.
    leading: Stamps,
    inline: Stamps,
    /// The last stamp and its instant. Neighbouring lines mostly share one.
    previous: Option<(Stamp, Timestamp)>,
    is_empty: bool,
    /// The first stamp whose day and month could be either way round.
    pub ambiguous: Option<String>,
}

impl FlatReader {
    pub fn new(classifier: &Classifier) -> FlatReader {
        FlatReader {
            scanner: classifier.scanner(),
            leading: Stamps::default(),
            inline: Stamps::default(),
            previous: None,
            is_empty: true,
            ambiguous: None,
        }
    }

    pub fn take(&mut self, block: &[u8], dating: &Dating) {
        self.is_empty &= block.trim_ascii().is_empty();
        self.scanner.feed(Stream::Stdout, block);
        for line in lines::of(block).filter(|line| may_be_stamped(line)) {
            let Some(stamp) = stamp::find(line).filter(Stamp::is_full) else { continue };
            let before = &line[..stamp.span.start];
            let words =
                before.split(|byte| !byte.is_ascii_alphabetic()).filter(|it| !it.is_empty());
            let leads = words.count() <= 1 || before.ends_with(b"\t");
            if !leads && matches!(stamp.day, Day::Epoch(_)) {
                continue;
            }
            let same = |(old, _): &&(Stamp, Timestamp)| {
                (old.day, old.clock, &old.zone) == (stamp.day, stamp.clock, &stamp.zone)
            };
            let known = self.previous.as_ref().filter(same).map(|(_, at)| Ok(*at));
            let previous = self.previous.as_ref().map(|(_, at)| *at);
            match known.unwrap_or_else(|| dating.instant(&stamp, previous)) {
                Ok(at) => {
                    let stamps = if leads { &mut self.leading } else { &mut self.inline };
                    let seen = Some((at, matches!(stamp.day, Day::NoYear(..))));
                    stamps.lines += 1;
                    stamps.latest = stamps.latest.max(seen);
                    stamps.past = stamps.past.max(seen.filter(|_| at <= dating.now));
                    self.previous = Some((stamp, at));
                }
                Err(Undated::Ambiguous) if self.ambiguous.is_none() => {
                    self.ambiguous = Some(String::from_utf8_lossy(&line[stamp.span]).into());
                }
                Err(_) => {}
            }
        }
    }

    pub fn finish(self, file: Arc<Path>, order: usize, dating: &Dating) -> Flat {
        let (stamped_lines, last) = match self.leading.latest {
            Some(latest) => (self.leading.lines, Some(latest)),
            None => (self.inline.lines, self.inline.past.or(self.inline.latest)),
        };
        let last = last.filter(|_| self.ambiguous.is_none());
        let mut refusals = self.scanner.survey_anywhere(&dating.circumstances(None, None)).refusals;
        // When the line was written is not known, so neither is the day of its reset.
        refusals.iter_mut().for_each(|(refusal, _)| refusal.resets_at = None);
        Flat {
            file,
            order,
            family: 0,
            is_empty: self.is_empty,
            stamped_lines,
            last_activity: last.map(|(at, _)| at),
            year_assumed: last.is_some_and(|(_, assumed)| assumed),
            refusals,
        }
    }
}

/// A quick test that spares most lines the parser: a stamp leads the line, or has `0:00` in it.
fn may_be_stamped(line: &[u8]) -> bool {
    let is_digit = |at: usize| line.get(at).is_some_and(u8::is_ascii_digit);
    let leads = [0, 1, 8, 15].into_iter().any(|at| is_digit(at) && is_digit(at + 3));
    leads
        || memchr::memchr_iter(b':', &line[..line.len().min(200)])
            .any(|at| at > 0 && is_digit(at - 1) && is_digit(at + 2))
}
