//! Finds the assertions that a change takes out of tests. A green never needs that, so the proof cannot see it.

use loopwarden_core::lazy_regex;

use super::layout::{Role, is_code};
use super::{ChangedFile, inline};

lazy_regex! {
    // It asserts something, or begins a test.
    ASSERTION = r#"(?x) (?i:assert) | \b(?:expect|should|raises)\b | \b(?:t|require)\.[A-Za-z]+\(
        | \b(?:test|it)\W{1,4}['"`] | \b(?:def|fn|func)\ +(?i:test)"#;
    IMPORT = r"^(?:import|from|use|using|#include)\b|^(?:const|let|var) .*= *require\([^)]*\)[.\w]*;?$";
}

/// The assertions in `text`, which is a version of `file`. In a shell script any command is one.
pub(crate) fn assertions_in(file: &ChangedFile, text: &str) -> Vec<String> {
    let tests = match file.role {
        Some(Role::Test) if is_code(&file.path) => text.to_owned(),
        None => inline::split(&file.path, text).1,
        Some(_) => return Vec::new(),
    };
    let is_script = file.role.is_some() && !file.is_test_code();
    let asserts = |line: &&str| {
        is_script || ASSERTION.is_match(line.as_bytes()) && !IMPORT.is_match(line.as_bytes())
    };
    code_of(&tests).filter(asserts).map(bare).filter(|it| !it.is_empty()).collect()
}

/// All the code of `files` as they are now, to look for an assertion in. It may have moved or been wrapped anew.
pub(crate) fn remaining_in(files: &[ChangedFile]) -> String {
    let texts = files.iter().filter_map(|it| Some(&it.texts.as_ref()?[1]));
    texts.flat_map(|it| code_of(it)).map(bare).collect()
}

fn code_of(text: &str) -> impl Iterator<Item = &str> {
    let is_comment = |it: &&str| ["#", "//", "/*", "* "].iter().any(|mark| it.starts_with(mark));
    text.lines().map(str::trim).filter(move |it| !is_comment(it))
}

/// Without what a formatter changes.
fn bare(line: &str) -> String {
    line.chars().filter(|it| !it.is_whitespace() && !"'\"`;,(){}".contains(*it)).collect()
}
