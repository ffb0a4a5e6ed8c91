//! Finds what a change takes out of tests. A green never needs that, so the proof cannot see it.

use std::collections::HashSet;
use std::path::PathBuf;

use loopwarden_core::lazy_regex;

use super::layout::{Role, is_code};
use super::{ChangedFile, inline};

/// They say how a thing is asserted, and a linter may ask for others.
const MANNER: &str = "self let const var true false True False None nil is not t";

lazy_regex! {
    // It asserts something, or begins a test. Rust's `.expect("…")` only sets one up.
    ASSERTION = r#"(?x) (?i:assert) [\w.!:]* \ ?[(!] | ^assert\  | (?:^|[^.\w]) expect\( | \.expect\([^"] | \.should\b | \.raises\(
        | \bt\.(?:Error|Fatal|Fail|is|ok|equal|deepEqual|true|false|throws)\w*\( | \brequire\.[A-Z]
        | \b(?:test|it)['"]?\)?\( ['"`] | \b(?:def|fn|func)\ +(?i:test)"#;
    IMPORT = r"^(?:import|from|use|using|#include)\b|^(?:const|let|var) .*= *require\([^)]*\)[.\w]*;?$";
    // What follows a test's name or a `with`, and the names of matchers.
    INCIDENTAL = r"\b(?:def|fn|func) +(\w+).*|\bas \w+|\b(?:assert|to[A-Z]|expect)\w*";
    SKIP = r#"(?x) \.(?i:skip)\w*\b (?:[^(]|\([^\d]|$) | \.(?:only|todo|xfail|importorskip|expectedFailure)\b | \bskip:
        | @(?:skip|Disabled|Ignore) | \#\[(?:cfg_attr\(.*)?ignore | \bx(?:it|test|describe)\( | SkipTest
        | collect_ignore | pytest_ignore_collect | pytest_collection_modifyitems | GITHUB_ACTIONS | env\.CI\b | ['"]CI['"]"#;
}

/// The lines that a test file has lost.
#[derive(Debug, Default, PartialEq)]
pub struct TestLosses {
    pub path: PathBuf,
    /// Assertions and tests with nothing like them in their place.
    pub assertions: Vec<String>,
    /// The others. Only a reader can tell whether the test is weaker for it.
    pub lines: Vec<String>,
}

/// The code of some changed files as it is now, to look for an old line in.
pub(crate) struct Remaining<'a> {
    /// All of it, since a line may have moved or been wrapped anew.
    bare: String,
    /// The words of each assertion that is new.
    new_assertions: Vec<HashSet<&'a str>>,
}

impl<'a> Remaining<'a> {
    pub fn in_files(files: &'a [ChangedFile]) -> Remaining<'a> {
        let (mut all, mut new_assertions) = (String::new(), Vec::new());
        for file in files {
            let Some([before, after]) = &file.texts else { continue };
            let old: HashSet<_> = code_of(before).collect();
            all.extend(code_of(after).map(bare));
            let new = code_of(after).filter(|it| !old.contains(it) && asserts(file, it));
            new_assertions.extend(new.map(|it| words(it).collect()));
        }
        Remaining { bare: all, new_assertions }
    }

    /// The lines of the tests in `file` that are gone.
    pub fn gone_from(&self, file: &ChangedFile) -> Vec<String> {
        let Some([before, after]) = &file.texts else { return Vec::new() };
        let (tests, kept) = (tests_in(file, before), code_of(after).collect::<HashSet<_>>());
        let is_gone = |it: &&str| {
            !kept.contains(it) && !IMPORT.is_match(it.as_bytes()) && !self.bare.contains(&bare(it))
        };
        code_of(&tests).filter(is_gone).map(str::to_owned).collect()
    }

    /// Sorts the `gone` lines of `file`.
    pub fn losses(&self, file: &ChangedFile, gone: Vec<String>) -> TestLosses {
        let is_lost = |it: &String| asserts(file, it) && !self.has_the_like_of(it);
        let (assertions, lines) = gone.into_iter().partition(is_lost);
        TestLosses { path: file.path.clone(), assertions, lines }
    }

    /// Whether a new assertion names all that `line` did.
    fn has_the_like_of(&self, line: &str) -> bool {
        let rest = INCIDENTAL.replace_all(line.as_bytes(), &b" $1 "[..]);
        let rest = String::from_utf8_lossy(&rest);
        let wanted: Vec<_> =
            words(&rest).filter(|word| MANNER.split(' ').all(|it| it != *word)).collect();
        self.new_assertions.iter().any(|new| wanted.iter().all(|it| new.contains(it)))
    }
}

/// Whether `file` has gained a way to keep tests from running.
pub(crate) fn skips_more(file: &ChangedFile) -> bool {
    let count = |text: &String| match file.role {
        Some(Role::RunnerConfig) => SKIP.find_iter(text.as_bytes()).count(),
        _ => SKIP.find_iter(tests_in(file, text).as_bytes()).count(),
    };
    file.texts.as_ref().is_some_and(|[before, after]| count(after) > count(before))
}

/// In a shell script any command is an assertion.
fn asserts(file: &ChangedFile, line: &str) -> bool {
    file.role == Some(Role::Test) && !file.is_test_code() || ASSERTION.is_match(line.as_bytes())
}

/// The tests in `text`, which is a version of `file`.
fn tests_in(file: &ChangedFile, text: &str) -> String {
    match file.role {
        Some(Role::Test) if is_code(&file.path) => text.to_owned(),
        None => inline::split(&file.path, text).1,
        Some(_) => String::new(),
    }
}

pub(crate) fn code_of(text: &str) -> impl Iterator<Item = &str> {
    let is_comment = |it: &&str| ["#", "//", "/*", "* "].iter().any(|mark| it.starts_with(mark));
    text.lines().map(str::trim).filter(move |it| !is_comment(it))
}

fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split(|it: char| !it.is_alphanumeric() && it != '_').filter(|it| !it.is_empty())
}

/// Without what a formatter changes.
pub(crate) fn bare(line: &str) -> String {
    line.chars().filter(|it| !it.is_whitespace() && !"'\"`;,(){}".contains(*it)).collect()
}

#[cfg(test)]
mod tests {
    use loopwarden_git::Change;

    use super::*;

    fn file(before: &str, after: &str) -> ChangedFile {
        let path = PathBuf::from("tests/a.py");
        let change = Change { path: path.clone(), before: None, after: None };
        ChangedFile {
            change,
            path,
            role: Some(Role::Test),
            texts: Some([before, after].map(String::from)),
        }
    }

    /// How many assertions are lost, and how many other lines.
    fn lost(before: &str, after: &str) -> (usize, usize) {
        let files = [file(before, after)];
        let remaining = Remaining::in_files(&files);
        let losses = remaining.losses(&files[0], remaining.gone_from(&files[0]));
        (losses.assertions.len(), losses.lines.len())
    }

    #[test]
    fn an_assertion_is_lost_if_nothing_names_what_it_did() {
        for (before, after) in [
            ("assert.equal(sum(2, 3), 5);", "assert.ok(true);"),
            ("expect(sum(2, 3)).toBe(5)", "expect(sum(2, 3)).toBeDefined()"),
            ("assert total() == 5", "# assert total() == 5"),
            ("assert ok()", "ok()"),
            ("def test_a(db):", "def test_b(db):"),
            ("it('adds', () => {", ""),
            ("t.Fatalf(\"got %d\", got)", "t.Log(got)"),
            ("assert_eq!(sum(2, 3), 5);", "sum(2, 3);"),
        ] {
            assert_eq!(lost(before, after), (1, 0), "{before}");
        }
    }

    #[test]
    fn any_other_line_is_left_to_a_reader() {
        for (before, after) in [
            ("test('add', () => {", "test('add and sub', async () => {"),
            ("def test_a(db):", "def test_a() -> None:"),
            ("with pytest.raises(KeyError) as error:", "with pytest.raises(KeyError):"),
            ("assert ok() == True", "assert ok()"),
            ("assert_eq!(ok(), true);", "assert!(ok());"),
            ("expect(find(1).name).toBe('a')", "expect(find(1)?.name).toBe('a')"),
            ("\"\"\"It should assert the sum.\"\"\"", "\"\"\"Adds.\"\"\""),
            ("let folder = tempdir().expect(\"folder\");", "let folder = made();"),
            ("s := New(t.TempDir())", "s := made(t)"),
            ("if got != want {", "if got < 0 {"),
        ] {
            assert_eq!(lost(before, after), (0, 1), "{before}");
        }
        assert_eq!(
            lost("import a\nassert f(a, 'b')", "import c\nassert f(\n  a,\n  \"b\",\n)"),
            (0, 0)
        );
    }

    #[test]
    fn the_usual_ways_to_skip_a_test_are_known() {
        let skips = "@unittest.skipIf(slow)|@pytest.mark.xfail|t.Skip()|#[ignore]|it.only('a')|test.skip('a')|\
                     xit('a')|collect_ignore = ['a']|if (process.env.CI) return|test('a', { skip: true })";
        for line in skips.split('|') {
            assert!(skips_more(&file("", line)) && !skips_more(&file(line, line)), "{line}");
        }
        assert!(!skips_more(&file("", "rows.iter().skip(1)")));
    }
}
