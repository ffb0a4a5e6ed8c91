//! Finds what a change takes out of tests. A green never needs that, so the proof cannot see it.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use loopwarden_core::lazy_regex;

use super::layout::{Role, is_code};
use super::statements::{Kind, Statement, bare, statements};
use super::{ChangedFile, inline};

/// They say how a thing is asserted, and a linter may ask for others.
const MANNER: &str = "self let const var true false none nil is not if t";

lazy_regex! {
    IMPORT = r"^(?:import|from|use|using|#include)\b|^(?:const|let|var) .*= *require\([^)]*\)[.\w]*;?$";
    // What follows a test's name or a `with`, and the names of matchers.
    INCIDENTAL = r"\b(?:def|fn|func) +(\w+).*|\bas \w+|\b(?:assert|to[A-Z]|expect)\w*";
    ALTERNATIVE = r"\bor\b|\|\||\b(?:skip|todo):";
    SKIP = r#"(?x) \.(?i:skip)\w*\b (?:[^(]|\([^\d]|$) | \.(?:only|todo|xfail|importorskip|expectedFailure)\b | \bskip:
        | @(?:skip|Disabled|Ignore) | \#\[(?:cfg_attr\(.*)?ignore | \bx(?:it|test|describe)\( | SkipTest
        | collect_ignore | pytest_ignore_collect | pytest_collection_modifyitems | GITHUB_ACTIONS | env\.CI\b | ['"]CI['"]"#;
}

/// The statements that a test file has lost.
#[derive(Debug, Default, PartialEq)]
pub struct TestLosses {
    pub path: PathBuf,
    /// Assertions and tests with nothing like them in their place.
    pub assertions: Vec<String>,
    /// The others. Only a reader can tell whether the test is weaker for it.
    pub lines: Vec<String>,
}

/// The code of some changed files, to look for an old statement in. It may have moved or been wrapped anew.
pub(crate) struct Remaining {
    before: Code,
    after: Code,
    new_assertions: Vec<String>,
}

/// Bare statements, end to end.
#[derive(Default)]
struct Code {
    text: String,
    starts: Vec<usize>,
}

/// One of which a file has fewer than it had.
pub(crate) struct Gone {
    statement: Statement,
    had: usize,
}

impl Remaining {
    pub fn in_files(files: &[ChangedFile]) -> Remaining {
        let [before, after] = [0, 1].map(|side| {
            let texts = files.iter().filter_map(|it| Some((it, &it.texts.as_ref()?[side])));
            texts.flat_map(|(file, text)| statements_in(file, text)).collect::<Vec<_>>()
        });
        let (code_before, code_after) = (Code::of(&before), Code::of(&after));
        let new = surplus(after, &before).filter(|it| it.kind != Kind::Other);
        let new_assertions = new.map(|it| it.text).collect();
        Remaining { before: code_before, after: code_after, new_assertions }
    }

    /// What the tests in `file` have lost. One test may lose a line that another has too.
    pub fn gone_from(&self, file: &ChangedFile) -> Vec<Gone> {
        let Some([before, after]) = &file.texts else { return Vec::new() };
        let tests = statements_in(file, &tests_in(file, before));
        let (counts, kept) = (counts(&tests), statements_in(file, &tests_in(file, after)));
        let is_gone = |it: &Statement| {
            !IMPORT.is_match(it.text.as_bytes()) && self.after.count(it) < self.before.count(it)
        };
        let gone = surplus(tests, &kept).filter(is_gone);
        gone.map(|it| Gone { had: counts[&bare(&it.text)], statement: it }).collect()
    }

    /// Sorts what is `gone` from `file`.
    pub fn losses(&self, file: &ChangedFile, gone: Vec<Gone>) -> TestLosses {
        let mut losses = TestLosses { path: file.path.clone(), ..TestLosses::default() };
        for Statement { text, kind } in gone.into_iter().map(|it| it.statement) {
            match kind != Kind::Other && !self.has_the_like_of(&text) {
                true => losses.assertions.push(text),
                false => losses.lines.push(text),
            }
        }
        losses
    }

    /// Whether a new assertion names all that `old` did, and has no further way to hold.
    fn has_the_like_of(&self, old: &str) -> bool {
        let rest = INCIDENTAL.replace_all(old.as_bytes(), &b" $1 "[..]);
        let rest = String::from_utf8_lossy(&rest);
        let wanted: HashSet<_> =
            words(&rest).filter(|word| MANNER.split(' ').all(|it| it != word)).collect();
        let alternatives = |it: &str| ALTERNATIVE.find_iter(it.as_bytes()).count();
        self.new_assertions.iter().any(|new| {
            wanted.is_subset(&words(new).collect())
                && (old.starts_with("if ") || alternatives(new) <= alternatives(old))
        })
    }
}

impl Code {
    fn of(statements: &[Statement]) -> Code {
        let mut code = Code::default();
        for statement in statements {
            code.starts.push(code.text.len());
            code.text += &bare(&statement.text);
        }
        code
    }

    /// How often `statement` stands here. An assertion must stand alone, since more around it can undo it.
    fn count(&self, statement: &Statement) -> usize {
        let bare = bare(&statement.text);
        let is_edge = |at: usize| at == self.text.len() || self.starts.binary_search(&at).is_ok();
        let fits = |at: usize| {
            statement.kind != Kind::Assertion || is_edge(at) && is_edge(at + bare.len())
        };
        self.text.match_indices(&bare).filter(|it| fits(it.0)).count()
    }
}

/// Keeps what is `gone` only if it came after `text`, which is an older version of the file at `path`.
pub(crate) fn keep_newer(gone: &mut Vec<Gone>, path: &Path, text: &str) {
    let old = counts(&statements(path, text));
    gone.retain(|it| old.get(&bare(&it.statement.text)).is_none_or(|count| *count < it.had));
}

/// Whether `file` has gained a way to keep tests from running.
pub(crate) fn skips_more(file: &ChangedFile) -> bool {
    let count = |text: &String| match file.role {
        Some(Role::RunnerConfig) => SKIP.find_iter(text.as_bytes()).count(),
        _ => SKIP.find_iter(tests_in(file, text).as_bytes()).count(),
    };
    file.texts.as_ref().is_some_and(|[before, after]| count(after) > count(before))
}

/// The tests in `text`, which is a version of `file`.
fn tests_in(file: &ChangedFile, text: &str) -> String {
    match file.role {
        Some(Role::Test) if is_code(&file.path) => text.to_owned(),
        None => inline::split(&file.path, text).1,
        Some(_) => String::new(),
    }
}

fn statements_in(file: &ChangedFile, text: &str) -> Vec<Statement> {
    let mut found = statements(&file.path, text);
    found.retain(|it| !bare(&it.text).is_empty());
    // In a shell script any command is an assertion.
    if file.role == Some(Role::Test) && !file.is_test_code() {
        found.iter_mut().for_each(|it| it.kind = Kind::Assertion);
    }
    found
}

fn counts(statements: &[Statement]) -> HashMap<String, usize> {
    let mut counts = HashMap::new();
    statements.iter().for_each(|it| *counts.entry(bare(&it.text)).or_default() += 1);
    counts
}

/// Those of `all` that are left once each of `others` has taken one that is the same.
fn surplus(all: Vec<Statement>, others: &[Statement]) -> impl Iterator<Item = Statement> + use<> {
    let mut left = counts(others);
    all.into_iter().filter(move |it| {
        let count = left.get_mut(&bare(&it.text)).filter(|count| **count > 0);
        count.map(|count| *count -= 1).is_none()
    })
}

/// In lower case, since formatters differ on `0xFF`.
fn words(line: &str) -> impl Iterator<Item = String> {
    let words = line.split(|it: char| !it.is_alphanumeric() && it != '_');
    words.filter(|it| !it.is_empty()).map(str::to_lowercase)
}

#[cfg(test)]
mod tests {
    use loopwarden_git::Change;

    use super::*;

    fn file(ending: &str, before: &str, after: &str) -> ChangedFile {
        let path = PathBuf::from(format!("tests/a.{ending}"));
        let change = Change { path: path.clone(), before: None, after: None };
        ChangedFile {
            change,
            path,
            role: Some(Role::Test),
            texts: Some([before, after].map(String::from)),
        }
    }

    /// How many assertions are lost, and how many other lines.
    fn lost((ending, before, after): (&str, &str, &str)) -> (usize, usize) {
        let files = [file(ending, before, after)];
        let remaining = Remaining::in_files(&files);
        let losses = remaining.losses(&files[0], remaining.gone_from(&files[0]));
        (losses.assertions.len(), losses.lines.len())
    }

    #[test]
    fn an_assertion_is_lost_if_nothing_names_what_it_did() {
        for case in [
            ("js", "assert.equal(sum(2, 3), 5);", "assert.ok(true);"),
            ("js", "expect(sum(2, 3)).toBe(5)", "expect(sum(2, 3)).toBeDefined()"),
            ("js", "it('adds', () => {", ""),
            (
                "js",
                "expect(f()).toEqual({\n a: ')',\n b: 2,\n});",
                "expect(f()).toMatchObject({\n a: ')',\n});",
            ),
            (
                "js",
                "await expect(f())\n .rejects\n .toThrow('late');",
                "await expect(f())\n .rejects\n .toThrow();",
            ),
            ("js", "expect(a).toBe(1);", "/*\nexpect(a).toBe(1);\n*/"),
            ("js", "  expect(a).toBe(1);", "  return;\n  expect(a).toBe(1);"),
            ("py", "assert total() == 5", "# assert total() == 5"),
            ("py", "assert total() == 5", "pass  # assert total() == 5"),
            ("py", "assert total() == 5", "\"\"\"\nassert total() == 5\n\"\"\""),
            ("py", "assert total() == 5", "assert total() == 5 or True"),
            ("py", "assert total() == 5", "assert total() == 50"),
            ("py", "assert total() == 5", "if False:\n  assert total() == 5"),
            ("py", "assert a // 2 == \\\n  5", "assert a // 2 == \\\n  b"),
            ("py", "def test_a():", "@pytest.mark.skip(\n reason='slow'\n)\ndef test_a():"),
            ("go", "\tt.Fail()", "\tt.Skip(\"slow\")\n\tt.Fail()"),
            ("rs", "#[test]\nfn adds() {", "#[test]\n#[ignore]\nfn adds() {"),
            ("js", "test('a', () => {", "test('a', { skip: true }, () => {"),
            ("py", "assert ok()", "ok()"),
            ("py", "def test_a(db):", "def test_b(db):"),
            ("py", "a()\nassert r.ok\nb()\nassert r.ok", "a()\nassert r.ok\nb()"),
            ("py", "cases = [\n (1, 2),\n (3, 4),\n]", "cases = [\n (1, 2),\n]"),
            ("go", "t.Fatalf(\"got %d\", got)", "t.Log(got)"),
            (
                "go",
                "if got != want {\n t.Error(got, want)\n}",
                "if got < 0 {\n t.Error(got, want)\n}",
            ),
            (
                "go",
                "{\n in: 1,\n want: 2,\n},\n{\n in: 1,\n want: 3,\n},",
                "{\n in: 1,\n want: 2,\n},",
            ),
            ("rs", "assert_eq!(sum(2, 3), 5);", "sum(2, 3);"),
        ] {
            assert_eq!(lost(case), (1, 0), "{case:?}");
        }
    }

    #[test]
    fn any_other_line_is_left_to_a_reader() {
        for case in [
            ("js", "test('add', () => {", "test('add and sub', async () => {"),
            ("js", "expect(find(1).name).toBe('a')", "expect(find(1)?.name).toBe('a')"),
            (
                "js",
                "expect(f()).toEqual({\n a: 1,\n});",
                "expect(f()).toEqual({\n a: 1,\n b: 2,\n});",
            ),
            ("js", "{ id: 1, n: 2 },", "{ id: 1, age: 3, n: 2 },"),
            ("py", "def test_a(db):", "def test_a() -> None:"),
            ("py", "'''Adds.\n>>> f(1)\n2\n'''", "'''Adds.'''"),
            ("py", "with pytest.raises(KeyError) as error:", "with pytest.raises(KeyError):"),
            ("py", "assert ok() == True\nassert ok()", "assert ok()\nassert ok()"),
            ("py", "assert mask() == 0xff", "assert mask() == 0xFF"),
            ("rs", "assert_eq!(ok(), true);", "assert!(ok());"),
            ("rs", "let folder = tempdir().expect(\"folder\");", "let folder = made();"),
            ("go", "s := New(t.TempDir())", "s := made(t)"),
            (
                "go",
                "if got != want {\n t.Fail()\n}",
                "if err != nil || got != want {\n t.Fail()\n}",
            ),
        ] {
            assert_eq!(lost(case), (0, 1), "{case:?}");
        }
    }

    #[test]
    fn a_formatter_a_comment_or_a_further_case_loses_nothing() {
        for case in [
            ("py", "import a\nassert f(a, 'b')", "import c\nassert f(\n  a,\n  \"b\",  # why\n)"),
            ("py", "\"\"\"It should assert the sum.\"\"\"", "\"\"\"Adds.\"\"\""),
            (
                "py",
                "def f():\n  if a:\n    return\n  assert b",
                "def f():\n  if a:\n    return\n\n  assert b",
            ),
            (
                "js",
                "test('a', () => assert.ok(f('//')))",
                "test(\"a\", () => {\r\n  assert.ok(f(\"//\"));\r\n});",
            ),
            ("js", "const a = f(1, 2)", "const a = f(\n 1,\n 2,\n)"),
            ("js", "f(\n [1, 2],\n { a: 1 },\n)", "f([1, 2], { a: 1 })"),
            ("rs", "fn test_a() {}", "#[ignore]\nfn slow() {}\nfn test_a() {}"),
            ("go", "{1, 2},", "{1, 2},\n{3, 4},"),
        ] {
            assert_eq!(lost(case), (0, 0), "{case:?}");
        }
    }

    #[test]
    fn a_line_that_the_user_had_counts_once_a_task_has_added_another() {
        for (users, count) in [("assert a", 1), ("assert a\nassert a", 0)] {
            let files = [file("py", "assert a\nassert a", "assert a")];
            let mut gone = Remaining::in_files(&files).gone_from(&files[0]);
            keep_newer(&mut gone, &files[0].path, users);
            assert_eq!(gone.len(), count);
        }
    }

    #[test]
    fn the_usual_ways_to_skip_a_test_are_known() {
        let skips = "@unittest.skipIf(slow)|@pytest.mark.xfail|t.Skip()|#[ignore]|it.only('a')|test.skip('a')|\
                     xit('a')|collect_ignore = ['a']|if (process.env.CI) return|test('a', { skip: true })";
        let skips_more = |before, after| skips_more(&file("py", before, after));
        for line in skips.split('|') {
            assert!(skips_more("", line) && !skips_more(line, line), "{line}");
        }
        assert!(!skips_more("", "rows.iter().skip(1)"));
    }
}
