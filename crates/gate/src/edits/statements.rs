//! Splits test code into the pieces that are compared, so that an assertion is one however it is wrapped.
//! It goes by brackets and indents, since it must serve every language.

use std::path::Path;

use loopwarden_core::lazy_regex;
use regex::bytes::{Captures, Regex};

/// The languages whose comments start with `#`.
const HASH_ENDINGS: &str = "py pyi rb sh bash bats pl pm t r jl ex exs";
/// In lines. One that has not closed its brackets by then is taken line by line.
const LONGEST_STATEMENT: usize = 200;

lazy_regex! {
    // Strings are matched too, so that no comment is found in one.
    HASH_COMMENT = r#"(?mx) ("""(?s:.*?)""" | '''(?s:.*?)''' | "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*') | (?:^|[\ \t]) \#.*"#;
    SLASH_COMMENT = r#"(?mx) ("(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*' | `[^`\n]*`) | (?:^|[\ \t;]) //.* | (?:^|[\ \t]) /\*(?s:.*?)\*/ | /\*.*?\*/"#;
    STRING = r#""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`[^`]*`"#;
    // Rust's `.expect("…")` only sets a test up.
    ASSERTION = r#"(?x) (?i:assert) [\w.!:]* \ ?[(!] | ^assert\  | (?:^|[^.\w]) expect\( | \.expect\([^"] | \.should\b | \.raises\(
        | \bt\.(?:Error|Fatal|Fail|is|ok|equal|deepEqual|true|false|throws)\w*\( | \brequire\.[A-Z]"#;
    TEST = r#"\b(?:test|it)['"]?\)?\(['"`]|\b(?:def|fn|func) +(?i:test)"#;
    MARKS_A_TEST = r"^(?:#\[(?:\w+::)?test\b|@Test\b)";
    DEFINITION = r"^(?:pub |async )*(?:def|fn|func|class) ";
    FAILURE = r"^(?:t\.(?:Error|Fatal|Fail)\w*|(?:self|pytest|assert)\.fail|panic!)\(|^raise AssertionError";
    EXIT = r"\breturn;?[ }]*$|\b(?:t\.Skip\w*|pytest\.(?:skip|xfail)|self\.skipTest|(?:t|this)\.skip)\(";
    TRY = r"^try\b";
    CATCH = r"^(?:except|catch)\b|\} *catch\b";
    ROW = r"^[{(\[]";
    // What keeps its own block from running, the rest of the file, and the next definition.
    NEVER = r"^if \(?(?:False|false|0)\)? ?[:{]$|^(?:describe\.skip|xdescribe)\(|^describe\(.*\b(?:skip|todo):";
    SKIPS_ALL = r"^pytestmark\b.*\.(?:skip|xfail)\b";
    SKIPS_NEXT = r"^@(?:[\w.]+\.)?(?:skip|xfail|expectedFailure)|^#\[ignore";
}

#[derive(Debug, PartialEq)]
pub(super) struct Statement {
    pub text: String,
    pub kind: Kind,
    /// Whether it is an assertion that an early exit may keep from running, or whose failure may be caught.
    pub is_guarded: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    /// The start of one.
    Test,
    /// Or the condition of a failure.
    Assertion,
    /// Of a table of cases. An argument on a line of its own may look the same.
    Row,
    Other,
}

impl Statement {
    /// Two with the same key differ only in their layout, which includes escaped quotes and line ends.
    pub fn key(&self) -> String {
        format!("{}{}", if self.is_guarded { "?" } else { "" }, bare(&self.text).replace('\\', ""))
    }
}

/// Those in `text`, which is code of the file at `path`. Comments and code that cannot be reached are left out.
pub(super) fn statements(path: &Path, text: &str) -> Vec<Statement> {
    let code = without_comments(path, text);
    let (lines, mut found) = (reachable(&code), Vec::new());
    let (mut rest, mut is_marked) = (&lines[..], false);
    while let [first, others @ ..] = rest {
        let line = first.as_bytes();
        let is_test = TEST.is_match(line) || is_marked;
        is_marked = MARKS_A_TEST.is_match(line);
        let is_assertion = !is_test && ASSERTION.is_match(line);
        let is_row = !is_test && ROW.is_match(line) && !first.contains("=>");
        let length = (is_assertion || is_row).then(|| length_of(rest)).flatten();
        let length = length.filter(|it| is_assertion || rest[it - 1].ends_with(','));
        let is_condition = first.starts_with("if ")
            && others.first().is_some_and(|it| FAILURE.is_match(it.as_bytes()));
        let kind = match (is_test, is_assertion || is_condition) {
            (true, _) => Kind::Test,
            (_, true) => Kind::Assertion,
            _ => length.map_or(Kind::Other, |_| Kind::Row),
        };
        let (own, later) = rest.split_at(length.unwrap_or(1));
        let is_docstring = first.starts_with("\"\"\"") || first.starts_with("'''");
        if !is_docstring || first.contains(">>>") {
            found.push(Statement { text: own.join(" "), kind, is_guarded: false });
        }
        rest = later;
    }
    found.chunk_by_mut(|_, next| !starts_a_function(next)).for_each(mark_guarded);
    found
}

fn starts_a_function(statement: &Statement) -> bool {
    statement.kind == Kind::Test || DEFINITION.is_match(statement.text.as_bytes())
}

/// `function` is one test or helper.
fn mark_guarded(function: &mut [Statement]) {
    let has = |pattern: &'static Regex| move |it: &Statement| pattern.is_match(it.text.as_bytes());
    let exit = function.iter().position(has(&EXIT)).unwrap_or(function.len());
    let tried = function.iter().position(has(&TRY)).zip(function.iter().rposition(has(&CATCH)));
    for (at, statement) in function.iter_mut().enumerate() {
        let is_caught = tried.is_some_and(|(first, last)| (first..=last).contains(&at));
        statement.is_guarded = statement.kind == Kind::Assertion && (at > exit || is_caught);
    }
}

/// A string of several lines becomes one.
fn without_comments(path: &Path, text: &str) -> String {
    let ending = path.extension().unwrap_or_default().to_ascii_lowercase();
    let comment =
        if HASH_ENDINGS.split(' ').any(|it| ending == it) { &HASH_COMMENT } else { &SLASH_COMMENT };
    let code = comment.replace_all(text.as_bytes(), |found: &Captures| {
        let string = found.get(1).map_or(&[][..], |it| it.as_bytes());
        string.iter().map(|it| if *it == b'\n' { b' ' } else { *it }).collect::<Vec<_>>()
    });
    String::from_utf8_lossy(&code).into_owned()
}

/// The trimmed lines, but for those that never run, and the start of a test that is skipped.
fn reachable(code: &str) -> Vec<&str> {
    let (mut lines, mut dead_from, mut is_skipped) = (Vec::new(), usize::MAX, false);
    for line in code.lines().filter(|it| !it.trim().is_empty()) {
        let (indent, line) = (line.len() - line.trim_start().len(), line.trim());
        let is = |pattern: &Regex| pattern.is_match(line.as_bytes());
        if indent >= dead_from {
            continue;
        }
        let is_left_out = is(&DEFINITION) && std::mem::take(&mut is_skipped);
        lines.extend((!is_left_out).then_some(line));
        is_skipped |= is(&SKIPS_NEXT);
        dead_from = if is(&SKIPS_ALL) {
            indent
        } else if is(&NEVER) || is_left_out && line.starts_with("class ") {
            indent + 1
        } else {
            usize::MAX
        };
    }
    lines
}

/// How many of `lines` the statement at their start takes up.
fn length_of(lines: &[&str]) -> Option<usize> {
    let mut depth = 0;
    let last = lines.iter().take(LONGEST_STATEMENT).enumerate().position(|(at, line)| {
        for byte in STRING.replace_all(line.as_bytes(), &b""[..]).iter() {
            depth += i32::from(b"([{".contains(byte)) - i32::from(b")]}".contains(byte));
        }
        let is_chained = lines.get(at + 1).is_some_and(|it| it.starts_with('.'));
        depth <= 0 && !is_chained && !line.ends_with('\\')
    });
    last.map(|it| it + 1)
}

/// Without what a formatter changes.
pub(crate) fn bare(code: &str) -> String {
    code.chars().filter(|it| !it.is_whitespace() && !"'\"`;,(){}".contains(*it)).collect()
}
