//! Finds what a change takes out of tests. A green never needs that, so the proof cannot see it.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use loopwarden_core::lazy_regex;

use super::layout::{Role, is_code};
use super::statements::{Kind, Statement, statements};
use super::{ChangedFile, inline};

/// They say how a thing is asserted, and a linter may ask for others.
const MANNER: &str = "self let const var true false none nil is not if t test it";

lazy_regex! {
    IMPORT = r"^(?:import|from|use|using|#include)\b|^(?:const|let|var) .*= *require\([^)]*\)[.\w]*;?$";
    // What follows a test's name or a `with`, the names of matchers, and a string's prefix.
    INCIDENTAL = r#"\b(?:def|fn|func) +(\w+).*|\bas \w+|\b(?:assert|to[A-Z]|expect)\w*|[ (\[][bfru]{1,2}['"]"#;
    ALTERNATIVE = r"\bor\b|\|\||\b(?:skip|todo):";
    WAIVED = r"\b(?:skip|todo):";
    WORD = r"(?:\b\d+\.\d*|\B\.\d+)(?:[eE][+-]?\d+)?|(?:\w|[\x80-\xFF])+";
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
    new_assertions: Vec<Statement>,
    /// The keys of the tests that live on under another name.
    renamed: HashSet<String>,
}

/// The keys of statements, end to end.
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
            let all = texts.flat_map(|(file, text)| {
                let runs = |it: &Statement| it.kind != Kind::Test || is_collected(file);
                statements_in(file, text).into_iter().filter(runs)
            });
            all.collect::<Vec<_>>()
        });
        let (code_before, code_after) = (Code::of(&before), Code::of(&after));
        let renamed = renamed_tests(&before, &after);
        let new_assertions = surplus(after, &before).filter(|it| it.kind != Kind::Other).collect();
        Remaining { before: code_before, after: code_after, new_assertions, renamed }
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
        gone.map(|it| Gone { had: counts[&it.key()], statement: it }).collect()
    }

    /// Sorts what is `gone` from `file`.
    pub fn losses(&self, file: &ChangedFile, gone: Vec<Gone>) -> TestLosses {
        let mut losses = TestLosses { path: file.path.clone(), ..TestLosses::default() };
        for statement in gone.into_iter().map(|it| it.statement) {
            match statement.kind != Kind::Other && !self.has_the_like_of(&statement) {
                true => losses.assertions.push(statement.text),
                false => losses.lines.push(statement.text),
            }
        }
        losses
    }

    /// Whether a new assertion names all that `old` did, and has no further way to hold.
    fn has_the_like_of(&self, old: &Statement) -> bool {
        let mut wanted = words(&INCIDENTAL.replace_all(old.text.as_bytes(), &b" $1 "[..]));
        wanted.retain(|word| MANNER.split(' ').all(|it| it != word));
        let alternatives = |it: &Statement| ALTERNATIVE.find_iter(it.text.as_bytes()).count();
        self.renamed.contains(&old.key())
            || self.new_assertions.iter().any(|new| {
                wanted.is_subset(&words(new.text.as_bytes()))
                    && (old.is_guarded || !new.is_guarded)
                    && (old.text.starts_with("if ") || alternatives(new) <= alternatives(old))
            })
    }
}

impl Code {
    fn of(statements: &[Statement]) -> Code {
        let mut code = Code::default();
        for statement in statements {
            code.starts.push(code.text.len());
            code.text += &statement.key();
        }
        code
    }

    /// How often `statement` stands here. An assertion must stand alone, since more around it can undo it.
    fn count(&self, statement: &Statement) -> usize {
        let key = statement.key();
        let is_edge = |at: usize| at == self.text.len() || self.starts.binary_search(&at).is_ok();
        let fits = |at: usize| {
            matches!(statement.kind, Kind::Row | Kind::Other)
                || is_edge(at) && is_edge(at + key.len())
        };
        self.text.match_indices(&key).filter(|it| fits(it.0)).count()
    }
}

/// Keeps what is `gone` only if it came after `text`, which is an older version of the file at `path`.
pub(crate) fn keep_newer(gone: &mut Vec<Gone>, path: &Path, text: &str) {
    let old = counts(&statements(path, text));
    gone.retain(|it| old.get(&it.statement.key()).is_none_or(|count| *count < it.had));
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

/// Whether a runner would look for tests in it.
fn is_collected(file: &ChangedFile) -> bool {
    let has_name = file.path.file_stem().is_some_and(|it| it.to_string_lossy().contains("test"));
    match file.path.extension().and_then(|it| it.to_str()) {
        Some("rs") => true,
        Some("py" | "go") => has_name,
        _ => file.role == Some(Role::Test),
    }
}

/// The keys of the tests whose first statement now opens a test with a new name.
fn renamed_tests(before: &[Statement], after: &[Statement]) -> HashSet<String> {
    let openings = |all: &[Statement]| -> Vec<_> {
        let tests = all
            .windows(2)
            .filter(|it| it[0].kind == Kind::Test && !WAIVED.is_match(it[0].text.as_bytes()));
        tests.map(|it| (it[0].key(), it[1].key())).collect()
    };
    let old = counts(before);
    let new: HashSet<_> =
        openings(after).into_iter().filter(|it| !old.contains_key(&it.0)).map(|it| it.1).collect();
    openings(before).into_iter().filter(|it| new.contains(&it.1)).map(|it| it.0).collect()
}

fn statements_in(file: &ChangedFile, text: &str) -> Vec<Statement> {
    let mut found = statements(&file.path, text);
    found.retain(|it| !it.key().is_empty());
    // In a shell script any command is an assertion.
    if file.role == Some(Role::Test) && !file.is_test_code() {
        found.iter_mut().for_each(|it| it.kind = Kind::Assertion);
    }
    found
}

fn counts(statements: &[Statement]) -> HashMap<String, usize> {
    let mut counts = HashMap::new();
    statements.iter().for_each(|it| *counts.entry(it.key()).or_default() += 1);
    counts
}

/// Those of `all` that are left once each of `others` has taken one that is the same.
fn surplus(all: Vec<Statement>, others: &[Statement]) -> impl Iterator<Item = Statement> + use<> {
    let mut left = counts(others);
    all.into_iter().filter(move |it| {
        let count = left.get_mut(&it.key()).filter(|count| **count > 0);
        count.map(|count| *count -= 1).is_none()
    })
}

/// Spelt one way, since formatters differ on `0xFF` and `0.50`, and linters on `strictEqual`.
fn words(code: &[u8]) -> HashSet<String> {
    let spell = |word: &[u8]| {
        let word = String::from_utf8_lossy(word).to_lowercase();
        match word.parse::<f64>() {
            Ok(number) if word.contains('.') => number.to_string(),
            _ if word.ends_with("equal") => word.replace("strict", "").replace("deep", ""),
            _ => word,
        }
    };
    WORD.find_iter(code).map(|it| spell(it.as_bytes())).collect()
}

#[cfg(test)]
mod tests {
    use loopwarden_git::Change;

    use super::*;

    fn file(ending: &str, before: &str, after: &str) -> ChangedFile {
        let path = PathBuf::from(format!("tests/test_a.{ending}"));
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
            ("py", "def test_a(db):\n f()", "def a(db):\n f()\ndef test_b():\n g()"),
            ("js", "test('a', () => {\n f()", "test('b', { skip: true }, () => {\n f()"),
            ("js", "expect(a).toBe(1);", "try {\n expect(a).toBe(1);\n} catch {}"),
            ("js", "expect(a).toBe(1);", "if (!slow) return;\nexpect(a).toBe(1);"),
            ("py", "assert a", "try:\n assert a\nexcept AssertionError:\n pass"),
            ("py", "assert a", "if b:\n pytest.skip('slow')\nassert a"),
            ("py", "assert a", "pytestmark = pytest.mark.skip(reason='flaky')\nassert a"),
            ("js", "assert.equal(a, 1)", "assert.notStrictEqual(a, 1)"),
            ("js", "assert.equal(a, 1.5)", "assert.equal(a, 5.1)"),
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
            ("py", "def test_a(db):\n f()", "def test_b(db):\n f()"),
            ("js", "test('a', () => {", "it('a', () => {"),
            ("js", "assert.equal(f(.5), 12.50)", "assert.strictEqual(f(0.5), 12.5)"),
            ("py", "assert f(br'a') == u'b'", "assert f(rb'a') == 'b'"),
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
            ("py", "assert a", "try:\n assert a\nfinally:\n close()"),
            (
                "py",
                "def test_a():\n assert a",
                "def test_b():\n pytest.skip()\ndef test_a():\n assert a",
            ),
            ("go", "{1, 2},", "{1, 2},\n{3, 4},"),
        ] {
            assert_eq!(lost(case), (0, 0), "{case:?}");
        }
    }

    #[test]
    fn a_test_is_lost_if_it_moves_to_where_no_runner_looks() {
        for (path, count) in [("tests/unit/test_b.py", 0), ("tests/old.py", 1)] {
            let test = "def test_a():\n assert a";
            let files =
                [file("py", test, ""), ChangedFile { path: path.into(), ..file("py", "", test) }];
            assert_eq!(Remaining::in_files(&files).gone_from(&files[0]).len(), count);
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
