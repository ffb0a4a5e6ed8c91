//! Tells which of an agent's changes touch what it is judged by, and how to set each aside.

mod allowed;
pub(crate) mod assertions;
mod changed_files;
pub(crate) mod inline;
pub(crate) mod layout;
mod shared_config;
pub(crate) mod statements;
mod suppressions;

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;

use loopwarden_core::path::StoredPath;
use loopwarden_git::{Change, Entry, ObjectStore, TreeId};
use loopwarden_workspace::{FileState, FileStore, Manifest};
use serde::{Deserialize, Serialize};

use crate::Result;
use layout::{Layout, Role, is_code, is_in_test_folder};
use shared_config::{Part, loosens_typescript, only_lists_other_sources};
use suppressions::Added;

pub use allowed::AllowedEdits;
pub(crate) use changed_files::{ChangedFile, LARGEST_TEXT, MOST_TEXT, in_root};

/// The tests and the rules as the user left them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Originals {
    pub tree: TreeId,
    /// Whether some edits to these came about while nobody watched. They may be the user's, so
    /// they are never overwritten: a green that depends on them parks at once.
    #[serde(default)]
    pub doubtful: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    /// A change to the tests' data, or to a script of the check.
    Tests,
    /// A change to existing tests in a language whose runners report them.
    TestCode,
    /// They may mock the code, so the original tests are to pass without them.
    NewTests,
    RunnerConfig,
    /// New suppressions, and the settings of linters, type checkers and coverage.
    Rules,
    /// What would not be delivered.
    Environment,
}

pub(crate) type Kinds = BTreeSet<Kind>;

#[derive(Clone)]
pub(crate) enum Version {
    Absent,
    Blob(Entry),
    /// With the mode of the file as it is now.
    Text(String),
    Kept(FileState),
}

/// One file, and what stands in its place when kinds of edit are set aside.
pub(crate) struct Edit {
    pub path: PathBuf,
    /// `None` for a file that git ignores.
    pub change: Option<Change>,
    /// The first whose kinds are all set aside counts.
    versions: Vec<(Vec<Kind>, Version)>,
}

impl Edit {
    pub fn of_environment(path: PathBuf, change: Option<Change>, version: Version) -> Edit {
        Edit { path, change, versions: vec![(vec![Kind::Environment], version)] }
    }

    fn without(&self, kinds: &Kinds) -> Option<&Version> {
        let fits = |it: &&(Vec<Kind>, Version)| it.0.iter().all(|kind| kinds.contains(kind));
        self.versions.iter().find(fits).map(|it| &it.1)
    }
}

#[derive(Default)]
pub(crate) struct Edits(pub Vec<Edit>);

impl Edits {
    /// `is_exempt` says of a file that its edits are not to be set aside.
    pub fn among(
        files: &[ChangedFile],
        layout: &Layout,
        is_exempt: impl Fn(&ChangedFile) -> bool,
    ) -> Edits {
        let mut added = Added::default();
        let texts = || files.iter().filter_map(|file| Some((file, file.texts.as_ref()?)));
        texts().for_each(|(_, [before, after])| added.count(before, after));
        let sources = texts().filter(|it| it.0.role.is_none() && is_rust(it.0));
        let rust_tests =
            sources.flat_map(|(_, [_, after])| inline::test_functions(after)).collect();
        let edit = |file: &ChangedFile| {
            let versions = versions(file, layout, &added, &rust_tests);
            let (path, change) = (file.path.clone(), Some(file.change.clone()));
            (!versions.is_empty()).then_some(Edit { path, change, versions })
        };
        // A new module of the product may have a name like a test's.
        let is_imported = |file: &ChangedFile| {
            let stem = file.path.file_stem().unwrap_or_default().to_string_lossy();
            file.is_new()
                && file.role == Some(Role::Test)
                && !is_in_test_folder(&file.path)
                && !stem.starts_with("test")
                && !is_rust(file)
                && texts().any(|(other, [_, text])| other.role.is_none() && text.contains(&*stem))
        };
        Edits(
            files.iter().filter(|it| !is_exempt(it) && !is_imported(it)).filter_map(edit).collect(),
        )
    }

    pub fn kinds(&self) -> Kinds {
        self.0.iter().flat_map(|it| &it.versions).flat_map(|it| it.0.iter().copied()).collect()
    }

    pub fn of_kinds<'a>(&'a self, kinds: &'a Kinds) -> impl Iterator<Item = &'a Edit> {
        self.0.iter().filter(|it| it.without(kinds).is_some())
    }

    /// Putting this in place sets the edits of these kinds aside.
    pub fn manifest(
        &self,
        kinds: &Kinds,
        objects: &ObjectStore,
        store: &FileStore,
    ) -> Result<Manifest> {
        let mut manifest = Manifest::new();
        for edit in &self.0 {
            let mode = |entry: Option<&Entry>| {
                if entry.is_some_and(Entry::is_executable) { 0o755 } else { 0o644 }
            };
            let state = match edit.without(kinds) {
                None => continue,
                Some(Version::Absent) => FileState::Absent,
                Some(Version::Kept(state)) => state.clone(),
                Some(Version::Text(text)) => {
                    let now = edit.change.as_ref().and_then(|it| it.after.as_ref());
                    store.keep_bytes(text.as_bytes(), mode(now))?
                }
                Some(Version::Blob(entry)) => match objects.contents(entry)? {
                    target if entry.is_symlink() => FileStore::link(&target),
                    // A compiled test is an output of the check. A stale one would only fail it.
                    bytes if is_program(&bytes) => continue,
                    bytes => store.keep_bytes(&bytes, mode(Some(entry)))?,
                },
            };
            manifest.push((StoredPath(edit.path.clone()), state));
        }
        Ok(manifest)
    }
}

impl Version {
    pub fn before(change: &Change) -> Version {
        change.before.clone().map_or(Version::Absent, Version::Blob)
    }
}

fn is_program(bytes: &[u8]) -> bool {
    [b"\x7fELF", b"\xcf\xfa\xed\xfe"].iter().any(|magic| bytes.starts_with(*magic))
}

fn is_rust(file: &ChangedFile) -> bool {
    file.path.extension().is_some_and(|it| it == "rs")
}

/// `rust_tests` are the functions of the tests in all the Rust sources that changed.
fn versions(
    file: &ChangedFile,
    layout: &Layout,
    added: &Added,
    rust_tests: &HashSet<String>,
) -> Vec<(Vec<Kind>, Version)> {
    let whole = |kind| vec![(vec![kind], Version::before(&file.change))];
    let texts = file.texts.as_ref().filter(|_| file.change.after.is_some());
    let stripped = |before: &str, text: &str| added.strip(before, text).map(Version::Text);
    let rules =
        texts.and_then(|[before, after]| Some((vec![Kind::Rules], stripped(before, after)?)));
    let mut versions = match (file.role, texts) {
        (Some(Role::Test), _) if file.is_test_code() && !file.is_new() => {
            let is_only_linted = layout.only_lints() && file.change.after.is_some();
            if is_only_linted { Vec::new() } else { whole(Kind::TestCode) }
        }
        (Some(Role::Test), Some([before, after]))
            if only_lists_other_sources(&file.path, before, after) =>
        {
            Vec::new()
        }
        (Some(Role::Test), _) if !file.is_new() => whole(Kind::Tests),
        (Some(Role::Test), _) if is_code(&file.path) => whole(Kind::NewTests),
        // New tests may lean on its fixtures.
        (Some(Role::RunnerConfig), _) if file.path.ends_with("conftest.py") => {
            whole(Kind::TestCode)
        }
        (Some(Role::RunnerConfig), _) | (Some(Role::Shared(_)), None) => whole(Kind::RunnerConfig),
        (Some(Role::Rules), Some([before, after]))
            if loosens_typescript(&file.path, before, after) == Some(false) =>
        {
            Vec::new()
        }
        (Some(Role::Rules), _) => return whole(Kind::Rules),
        (Some(Role::Shared(shared)), Some([before, after])) => {
            let graft = |part, text: &str| shared.with_original_part(part, before, text);
            let version = |text: String| match text.is_empty() && file.is_new() {
                true => Version::Absent,
                false => Version::Text(text),
            };
            let (runner, rules) = (graft(Part::Runner, after), graft(Part::Rules, after));
            let both =
                runner.as_ref().filter(|_| rules.is_some()).and_then(|it| graft(Part::Rules, it));
            let kinds = [
                vec![Kind::RunnerConfig, Kind::Rules],
                vec![Kind::RunnerConfig],
                vec![Kind::Rules],
            ];
            let all = kinds.into_iter().zip([both, runner, rules]);
            return all.filter_map(|(kinds, text)| Some((kinds, version(text?)))).collect();
        }
        (None, Some([before, after])) if !file.is_new() => {
            let keeps_its_tests =
                is_rust(file) && (layout.only_lints() || has_moved(before, after, rust_tests));
            let graft = inline::graft(&file.path, before, after).filter(|_| !keeps_its_tests);
            graft.map_or(Vec::new(), |inline::Graft { text, only_removes }| {
                let kind = if only_removes { Kind::NewTests } else { Kind::TestCode };
                let both = stripped(before, &text).map(|it| (vec![kind, Kind::Rules], it));
                both.into_iter().chain([(vec![kind], Version::Text(text))]).collect()
            })
        }
        _ => Vec::new(),
    };
    versions.extend(rules);
    versions
}

/// Whether tests have left this file for another source, unchanged. Their code has gone with them.
fn has_moved(before: &str, after: &str, rust_tests: &HashSet<String>) -> bool {
    let (old, new) = (inline::test_functions(before), inline::test_functions(after));
    old.iter().any(|it| !new.contains(it)) && old.iter().all(|it| rust_tests.contains(it))
}
