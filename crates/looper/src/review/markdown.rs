//! Reads an opinion from whatever ordinary Markdown a judge wrote.
//! In doubt the ruling is `Unknown`, which never counts as a pass.

use std::sync::LazyLock;

use loopwarden_core::text;
use regex::Regex;

use super::opinion::{Blocker, GATING_IMPACTS, Opinion, Ruling};
use super::risk::Risk;

const ERRORS: &[&str] = &["error", "critical", "fatal", "blocker", "blocking", "high", "major"];
const MINOR: &[&str] =
    &["warning", "warn", "info", "advisory", "minor", "low", "medium", "nit", "note"];
/// Sections that speak of blockers which are no more.
const PAST: &[&str] = &["resolved", "fixed", "addressed", "dropped"];

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("tested")
}

static MARKER: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(?:[-*+•]|\d+[.)])\s+(?:\[ \]\s*)?"));
/// Underscores around words, but not those of `pkg/__init__.py`.
static EMPHASIS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(^|[\s(\[|])_{1,3}([^_\s](?:[^_]|\B_\B)*?)_{1,3}($|[\s,;:)\]|]|\.(?:\s|$))")
});
static SEVERITY: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)\bseverity\s*[:=|]\W*(\w+)"));
static IMPACT: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)\bimpact\s*[:=|]\W*(\w[\w-]*)"));
static TAG: LazyLock<Regex> = LazyLock::new(|| {
    let tags: Vec<_> = GATING_IMPACTS.iter().map(|(tag, _)| tag.replace('-', "[-_ ‐‑–]")).collect();
    pattern(&format!(r"(?i)\b(?:{})\b", tags.join("|")))
});
static LABEL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i)^\W*(?:\d+[.)]\s*)?(?:final |overall |review )?(risk|verdict|blockers?|blocking)\b(.*)",
    )
});

#[derive(Clone, Copy, PartialEq, Eq)]
enum Section {
    Risk,
    Verdict,
    Blockers,
    Past,
    Other,
}

/// A line without its emphasis, quoting or list marker.
struct Line {
    text: String,
    indent: usize,
    /// The number of `#` before it.
    level: usize,
    is_item: bool,
}

impl Line {
    fn of(raw: &str) -> Line {
        let unquoted = raw.trim_start_matches(['>', ' ', '\t']);
        let bare = unquoted.trim_start_matches('#');
        let marker = MARKER.find(bare).map_or(0, |it| it.end());
        let mut text = bare[marker..].replace(['*', '`', '"'], "");
        // Twice, since neighbours share the space between them.
        for _ in 0..2 {
            text = EMPHASIS.replace_all(&text, "$1$2$3").into_owned();
        }
        let text = text.trim_matches([' ', '\t', '{', '}', ',']).to_owned();
        Line {
            text,
            indent: raw.len() - unquoted.len(),
            level: unquoted.len() - bare.len(),
            is_item: marker > 0,
        }
    }

    fn cells(&self) -> Vec<&str> {
        self.text.trim_matches('|').split('|').map(str::trim).collect()
    }
}

/// A possible blocker: a list item, a table row, or a heading, with the lines that belong to it.
#[derive(Default)]
struct Item {
    text: String,
    severity: Option<String>,
    impact: Option<String>,
    indent: usize,
    in_blockers: bool,
    is_listed: bool,
}

#[derive(Default)]
struct Reader {
    rulings: Vec<Ruling>,
    risk: Option<Risk>,
    items: Vec<Item>,
}

pub fn read(markdown: &str) -> Opinion {
    let mut reader = Reader::default();
    let (mut section, mut level, mut wants_ruling) = (Section::Other, 0, false);
    let mut columns: Vec<String> = Vec::new();
    for line in text::printable(markdown).lines().map(Line::of) {
        if !line.text.contains(char::is_alphanumeric) {
            continue;
        }
        if reader.table_row(&line, &mut columns, section) {
            continue;
        }
        // `BLOCKERS` under "Verdict" is the verdict, though it looks like the next heading.
        let ruling = ruling_of(&line.text).filter(|_| wants_ruling && line.level == 0);
        if let Some(ruling) = ruling.filter(|it| {
            *it != Ruling::Blockers
                || line.text.contains("BLOCKER")
                || reader.rulings.is_empty() && !line.text.contains(':')
        }) {
            reader.rulings.push(ruling);
            wants_ruling = false;
            reader.item_line(&line, section);
            continue;
        }
        if let Some((labelled, rest)) = label_of(&line) {
            (section, level, wants_ruling) = (labelled, line.level, labelled == Section::Verdict);
            reader.items.push(Item::default());
            match section {
                Section::Verdict => reader.rulings.extend(ruling_of(rest)),
                Section::Risk => reader.risk = reader.risk.or(Risk::named_in(rest)),
                _ => {}
            }
            reader.item_line(
                &Line { text: rest.to_owned(), level: 0, is_item: false, ..line },
                section,
            );
            continue;
        }
        // A deeper heading among the blockers is the title of one.
        if line.level > 0 && !(section == Section::Blockers && line.level > level) {
            let lower = line.text.to_lowercase();
            section = if PAST.iter().any(|word| lower.starts_with(word)) {
                Section::Past
            } else {
                Section::Other
            };
            wants_ruling = false;
            if !SEVERITY.is_match(&line.text) {
                reader.items.push(Item::default());
                continue;
            }
        }
        if section == Section::Risk {
            reader.risk = reader.risk.or(Risk::named_in(&line.text));
        }
        reader.item_line(&line, section);
    }
    reader.opinion()
}

/// The section that a line opens, and the rest of the line.
fn label_of(line: &Line) -> Option<(Section, &str)> {
    let captures = LABEL.captures(&line.text)?;
    let rest = captures.get(2)?.as_str().trim_start();
    let is_label =
        line.level > 0 || rest.is_empty() || rest.starts_with([':', '—', '–', '-', '(', '|', '=']);
    let section = match captures[1].to_lowercase().as_str() {
        "risk" => Section::Risk,
        "verdict" => Section::Verdict,
        _ if PAST.iter().any(|word| rest.to_lowercase().starts_with(word)) => Section::Past,
        _ => Section::Blockers,
    };
    // "Risk: the cache may go stale" within a blocker is part of that blocker.
    (is_label && (line.indent < 2 || section != Section::Risk)).then_some((section, rest))
}

fn ruling_of(text: &str) -> Option<Ruling> {
    let named = |word: &str| match word.to_uppercase().as_str() {
        "PASS" => Some(Ruling::Pass),
        "ADVISORY" => Some(Ruling::Advisory),
        "BLOCKER" | "BLOCKERS" => Some(Ruling::Blockers),
        _ => None,
    };
    let text = text.trim_start_matches(|c: char| !c.is_alphanumeric());
    let (word, rest) =
        text.split_at(text.find(|c: char| !c.is_alphanumeric()).unwrap_or(text.len()));
    // "Pass is out of the question" starts like a verdict, and so does a list of all three.
    let is_prose =
        word != word.to_uppercase() && rest.trim_start().starts_with(char::is_alphanumeric);
    let others = rest.split(|c: char| !c.is_alphanumeric()).filter(|it| *it == it.to_uppercase());
    let is_list = others.filter_map(named).count() > 1;
    named(word).filter(|_| !is_prose && !is_list && !rest.starts_with('?'))
}

fn tag_in(text: &str) -> Option<String> {
    let found = TAG.find(text)?.as_str().to_lowercase();
    Some(found.split(|c: char| !c.is_alphabetic()).collect::<Vec<_>>().join("-"))
}

fn impact_in(text: &str) -> Option<String> {
    let value = IMPACT.captures(text)?.get(1)?;
    let starts_with_tag =
        TAG.find_at(text, value.start()).is_some_and(|tag| tag.start() == value.start());
    if starts_with_tag {
        tag_in(&text[value.start()..])
    } else {
        Some(value.as_str().to_lowercase())
    }
}

impl Reader {
    /// Takes a line that belongs to a table whose head names its columns.
    fn table_row(&mut self, line: &Line, columns: &mut Vec<String>, section: Section) -> bool {
        let cells = line.cells();
        let names: Vec<_> = cells.iter().map(|cell| cell.to_lowercase()).collect();
        let has = |name: &str| names.iter().any(|it| it == name);
        if cells.len() > 1 && (has("severity") && has("impact") || has("verdict") && has("risk")) {
            *columns = names;
            return true;
        }
        if cells.len() < 2 || columns.is_empty() {
            columns.clear();
            return false;
        }
        let mut row = Vec::new();
        for (column, cell) in columns.iter().zip(cells) {
            match column.as_str() {
                "verdict" => self.rulings.extend(ruling_of(cell)),
                "risk" => self.risk = self.risk.or(Risk::named_in(cell)),
                "severity" | "impact" => row.push(format!("{column}: {cell}")),
                _ => row.push(cell.to_owned()),
            }
        }
        self.item_line(&Line { text: row.join(" "), indent: 0, level: 0, is_item: true }, section);
        true
    }

    fn item_line(&mut self, line: &Line, section: Section) {
        if section == Section::Past || !line.text.contains(char::is_alphanumeric) {
            return;
        }
        let severity = SEVERITY.captures(&line.text).map(|it| it[1].to_lowercase());
        let impact = impact_in(&line.text);
        let is_field = SEVERITY
            .find(&line.text)
            .into_iter()
            .chain(IMPACT.find(&line.text))
            .any(|it| it.start() < 3);
        let continues = self.items.last().is_some_and(|item| {
            let repeats = severity.is_some() && item.severity.is_some()
                || impact.is_some() && item.impact.is_some();
            let is_half = is_field && severity.is_some() != impact.is_some();
            !repeats
                && line.level == 0
                && (!line.is_item || line.indent > item.indent || is_half || !item.is_listed)
        });
        if !continues {
            self.items.push(Item { indent: line.indent, ..Item::default() });
        }
        let Some(item) = self.items.last_mut() else { return };
        item.text = format!("{} {}", item.text, line.text);
        item.in_blockers = section == Section::Blockers;
        item.is_listed |= line.is_item && !is_field || severity.is_some() && impact.is_some();
        (item.severity, item.impact) =
            (item.severity.take().or(severity), item.impact.take().or(impact));
    }

    fn opinion(self) -> Opinion {
        let (mut blockers, mut unrated, mut doubtful) = (Vec::new(), false, false);
        for item in self.items.iter().filter(|item| !item.is_empty()) {
            match item.blocker() {
                Some(blocker) => blockers.push(blocker),
                None if item.severity.as_deref().is_some_and(|it| ERRORS.contains(&it)) => {
                    doubtful = true
                }
                None => unrated |= item.in_blockers && item.is_listed,
            }
        }
        let agreed =
            self.rulings.first().filter(|first| self.rulings.iter().all(|it| it == *first));
        let ruling = match agreed {
            _ if blockers.iter().any(Blocker::gates) => Ruling::Blockers,
            _ if doubtful => Ruling::Unknown,
            // It objects, but not in a way that lets us tell whether the objection gates.
            Some(Ruling::Blockers) if unrated || blockers.is_empty() => Ruling::Unknown,
            ruling => ruling.copied().unwrap_or(Ruling::Unknown),
        };
        Opinion { risk: self.risk, ruling, blockers }
    }
}

impl Item {
    fn is_empty(&self) -> bool {
        let lower = self.text.trim_start_matches(|c: char| !c.is_alphanumeric()).to_lowercase();
        let says_none =
            ["none", "no ", "n/a", "nothing"].iter().any(|word| lower.starts_with(word));
        lower.is_empty() || says_none && self.severity.is_none()
    }

    fn blocker(&self) -> Option<Blocker> {
        // Among the blockers the labels may be left out, as in "[error] data-loss: …".
        let unlabelled = Some(&*self.text).filter(|_| self.in_blockers);
        let first_rating = || {
            let mut words =
                unlabelled?.split(|c: char| !c.is_alphabetic()).filter(|it| !it.is_empty()).take(4);
            words
                .find_map(|word| {
                    ERRORS.iter().chain(MINOR).find(|it| it.eq_ignore_ascii_case(word))
                })
                .map(|it| it.to_string())
        };
        let severity = self.severity.clone().or_else(first_rating);
        let is_minor = severity.as_deref().is_some_and(|it| MINOR.contains(&it));
        let mentioned =
            || tag_in(unlabelled.or(Some(&*self.text).filter(|_| self.severity.is_some()))?);
        let impact = match self.impact.clone().filter(|it| it == "none" || TAG.is_match(it)) {
            Some(impact) => impact,
            None if is_minor => self.impact.clone().unwrap_or("none".into()),
            None => mentioned().or(self.impact.clone())?,
        };
        if severity.is_none() && !(self.in_blockers && TAG.is_match(&impact)) {
            return None;
        }
        let text = SEVERITY.replace(&self.text, "");
        let text = IMPACT.replace(&text, "");
        let text = text::one_line(
            text.trim_start_matches(|c: char| !c.is_alphanumeric() && c != '.'),
            2000,
        );
        Some(Blocker { is_error: !is_minor, impact, text })
    }
}

/// The bullets under the heading that starts with `title`.
pub fn bullets_under(markdown: &str, title: &str) -> Vec<String> {
    let lines = markdown.lines().map(Line::of);
    let is_title =
        |line: &Line| !line.is_item && line.text.to_lowercase().starts_with(&title.to_lowercase());
    let section =
        lines.skip_while(|line| !is_title(line)).skip(1).take_while(|line| line.level == 0);
    let items =
        section.filter(|line| line.is_item).map(|line| Item { text: line.text, ..Item::default() });
    items
        .filter(|item| !item.text.to_lowercase().starts_with("none") && !item.text.is_empty())
        .map(|item| item.text)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_blocker_gates_however_it_is_written() {
        for blocker in [
            "- severity: error impact: data-loss Drops rows — db.rs:1",
            "* **Severity:** Error, **Impact:** `data-loss` - Drops rows",
            "1. Drops rows (impact: data loss; severity: error)",
            "+ severity=error impact=data_loss Drops rows",
            "> - __severity__: **error** | __impact__: _data-loss_ | Drops rows",
            "- Drops rows\n  - severity: error\n  - impact: data-loss",
            "- Severity: error\n- Impact: data-loss\n- Drops rows",
            "- severity: error\n  impact: data-loss\n  Drops rows",
            "#### 1. Drops rows\n\n**Severity**: critical\n\n**Impact**: data-loss",
            "| Severity | Impact | What |\n|---|---|---|\n| warning | none | Name |\n| error | data-loss | Drops rows |",
            "- [error] [data-loss] Drops rows",
            "- **data-loss**: Drops rows",
            "- none\n- severity: error impact: data-loss Drops rows",
            "- None of the rows survive. severity: error impact: data-loss Drops rows",
            "- severity: warning impact: none Name\n- severity: error impact: data-loss Drops rows",
            "- severity: error impact: Drops rows, which is data loss",
            "```json\n{\"severity\": \"error\",\n \"impact\": \"data-loss\", \"title\": \"Drops rows\"}\n```",
        ] {
            for head in [
                "### Verdict\nBLOCKERS\n### Blockers",
                "**Verdict:** PASS\n\n**Blockers**",
                "## Blocking issues",
            ] {
                let opinion = read(&format!("{head}\r\n{blocker}\n### Verdict — PASS"));
                let gating: Vec<_> = opinion.gating().map(|it| &*it.impact).collect();
                assert_eq!(
                    (opinion.ruling, gating),
                    (Ruling::Blockers, vec!["data-loss"]),
                    "{head}\n{blocker}"
                );
            }
        }
    }

    #[test]
    fn a_labelled_blocker_gates_outside_its_section_too() {
        let opinion = read(
            "### Verdict\nPASS\n### Notes\n- severity: error impact: verify-bypass Test is skipped — __init__.py:3",
        );
        assert_eq!(opinion.gating().next().unwrap().text, "Test is skipped — __init__.py:3");
    }

    #[test]
    fn a_verdict_is_found_in_its_usual_places() {
        for review in [
            "### Risk\nlow\n### Verdict\nPASS\n### Blockers\n- none",
            "## Risk: Low\n## Verdict — ✅ Pass\n\n**Blockers**\n\nNo blockers: no data-loss was found.",
            "**Risk:** low\n**Verdict:** **PASS** (all good)\n**Blockers:** none",
            "Risk\n----\nLow.\n\nVerdict (PASS | ADVISORY | BLOCKERS)\n-------\n```\nPASS\n```",
            "| Risk | Verdict |\n|---|---|\n| low | PASS |",
            "### Resolved\n- severity: error impact: data-loss Was fixed\n### Risk\nlow\n### Verdict\n> PASS",
        ] {
            assert_eq!(
                read(review),
                Opinion { risk: Some(Risk::Low), ruling: Ruling::Pass, blockers: vec![] },
                "{review}"
            );
        }
    }

    #[test]
    fn only_an_error_with_a_gating_impact_gates() {
        let opinion = read(
            "### Verdict\n**BLOCKERS**\n### Blockers\n- severity: warning impact: data-loss Maybe\n\
             - severity: error impact: none Typo in the data-loss message\n- severity: error impact: performance Slow",
        );
        assert_eq!(
            (opinion.ruling, opinion.blockers.len(), opinion.gating().count()),
            (Ruling::Blockers, 3, 0)
        );
    }

    #[test]
    fn what_cannot_be_understood_is_no_pass() {
        for review in [
            "",
            "Looks good to me. PASS",
            "### Verdict\nPass is out of the question.",
            "### Verdict\nPASS | ADVISORY | BLOCKERS",
            "### Verdict — PASS\nBLOCKERS",
            "### Verdict\nPASS\n### Verdict\nBLOCKERS",
            "### Verdict\nBLOCKERS\n### Blockers\n- none",
            "### Verdict\nBLOCKERS\n### Blockers\n- It deletes every user\n- severity: warning impact: none Name",
            "### Verdict\nPASS\n### Blockers\n- severity: error It deletes every user",
        ] {
            assert_eq!(read(review).ruling, Ruling::Unknown, "{review}");
        }
    }
}
