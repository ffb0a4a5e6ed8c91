//! The files that differ between two trees, with their roles and their text.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use loopwarden_git::{Change, Entry, TreeId};
use loopwarden_workspace::Workspace;

use super::inline::declares_test_module;
use super::layout::{Layout, Role, is_code};
use super::shared_config::is_makefile;
use crate::Result;

pub(crate) const LARGEST_TEXT: u64 = 1 << 20;
pub(crate) const MOST_TEXT: u64 = 16 << 20;

pub(crate) struct ChangedFile {
    pub change: Change,
    /// From the root, or absolute if it is outside that.
    pub path: PathBuf,
    pub role: Option<Role>,
    /// Its text before and after, which is empty where it is absent. `None` unless it is code or
    /// configuration that could be read.
    pub texts: Option<[String; 2]>,
}

impl ChangedFile {
    pub fn between(
        workspace: &Workspace,
        layout: &Layout,
        from: &TreeId,
        to: &TreeId,
    ) -> Result<Vec<ChangedFile>> {
        let file = |change: Change| {
            let path = in_root(workspace, &change.path);
            let role = layout.role(if path.is_relative() { &path } else { &change.path });
            ChangedFile { change, path, role, texts: None }
        };
        let mut files: Vec<_> = workspace.changes(from, to)?.into_iter().map(file).collect();
        find_tests_by_declaration(workspace, from, &mut files)?;
        let mut wanted: Vec<_> = files.iter_mut().filter(|it| it.is_worth_reading()).collect();
        // A folder of new files must not use up the room.
        wanted.sort_by_key(|it| (it.change.before.is_none(), it.role.is_none()));
        let entries = wanted.iter().flat_map(|it| [&it.change.before, &it.change.after]).flatten();
        let objects = &workspace.storage.objects;
        let mut contents =
            objects.small_contents(entries.map(Entry::name), LARGEST_TEXT, MOST_TEXT)?.into_iter();
        for file in wanted {
            let [before, after] =
                [&file.change.before, &file.change.after].map(|entry| match entry {
                    Some(_) => String::from_utf8(contents.next()??).ok(),
                    None => Some(String::new()),
                });
            file.texts = before.zip(after).map(Into::into);
        }
        Ok(files)
    }

    fn is_worth_reading(&self) -> bool {
        let has_link = [&self.change.before, &self.change.after]
            .into_iter()
            .flatten()
            .any(|it| it.is_symlink());
        !has_link
            && (is_code(&self.path)
                || is_makefile(&self.path)
                || matches!(self.role, Some(Role::Shared(_) | Role::Rules)))
    }

    pub fn is_new(&self) -> bool {
        self.change.before.is_none()
    }

    /// Whether it is a test that a runner loads, and no script, data or task file.
    pub fn is_test_code(&self) -> bool {
        let is_script = self.path.extension().is_some_and(|it| it == "sh" || it == "bash");
        self.role == Some(Role::Test) && is_code(&self.path) && !is_script
    }

    /// Whether it is code that was too large to read, or is not UTF-8.
    pub fn is_unread(&self) -> bool {
        self.texts.is_none() && self.is_worth_reading()
    }

    /// Whether it is part of the product, and differs in more than comments and layout.
    pub fn changes_the_product(&self) -> bool {
        let code = |text: &str| -> String {
            let is_comment =
                |it: &str| ["# ", "//", "/*", "* ", "*/"].iter().any(|mark| it.starts_with(mark));
            let lines = text.lines().map(str::trim).filter(|it| !is_comment(it));
            let lines = lines.filter_map(|it| it.split(" // ").next()?.split("  # ").next());
            lines.flat_map(str::split_whitespace).collect()
        };
        let is_prose = self.path.extension().is_some_and(|it| it == "md");
        self.role != Some(Role::Test)
            && !is_prose
            && self.texts.as_ref().is_none_or(|[before, after]| code(before) != code(after))
    }
}

/// Some files have their role from another, as that was in the tree `from`: a Rust module that only
/// tests have, a README that is a crate's doc comment, and a stub that hides a Python module.
fn find_tests_by_declaration(
    workspace: &Workspace,
    from: &TreeId,
    files: &mut [ChangedFile],
) -> Result<()> {
    // Each file's place among `files`, one that may declare it, and its name there.
    let mut questions = Vec::new();
    for (at, file) in files.iter().enumerate().filter(|it| it.1.role.is_none()) {
        let path = &file.change.path;
        match path.extension().and_then(|it| it.to_str()) {
            Some("pyi") if file.is_new() => {
                questions.push((at, path.with_extension("py"), path.clone()))
            }
            Some("md") if !file.is_new() => {
                questions.push((at, path.with_file_name("src/lib.rs"), path.clone()))
            }
            Some("rs") if !file.is_new() => {
                for module in
                    path.with_extension("").ancestors().take_while(|it| !it.ends_with("src"))
                {
                    let Some(folder) = module.parent() else { continue };
                    let parents = ["lib.rs", "main.rs", "mod.rs"].map(|it| folder.join(it));
                    let parents = parents.into_iter().chain([folder.with_extension("rs")]);
                    questions.extend(parents.map(|parent| (at, parent, module.to_owned())));
                }
            }
            _ => {}
        }
    }
    let parents: BTreeSet<_> = questions.iter().map(|it| &it.1).collect();
    let names = parents.iter().map(|it| format!("{from}:{}", it.display()));
    let texts = workspace.storage.objects.small_contents(names, LARGEST_TEXT, MOST_TEXT)?;
    let texts: BTreeMap<_, _> = parents.into_iter().zip(texts).collect();
    for (at, parent, named) in &questions {
        let Some(text) = texts[parent].as_deref().map(String::from_utf8_lossy) else { continue };
        let (file, name) =
            (&mut files[*at], named.file_name().unwrap_or_default().to_string_lossy());
        let is_doc = |line: &str| {
            line.contains("doc") && line.contains("include_str!") && line.contains(&*name)
        };
        file.role = file.role.or(match named.extension() {
            Some(ending) if ending == "pyi" => Some(Role::Rules),
            Some(_) => text.lines().any(is_doc).then_some(Role::Test),
            None => declares_test_module(&text, &name).then_some(Role::Test),
        });
    }
    Ok(())
}

/// A path from the top of the work tree, as a [`loopwarden_workspace::Manifest`] has it.
pub(crate) fn in_root(workspace: &Workspace, path: &Path) -> PathBuf {
    let top = workspace.snapshots.as_ref().map_or(workspace.root.as_path(), |it| it.top());
    let file = top.join(path);
    file.strip_prefix(&workspace.root).unwrap_or(&file).to_owned()
}
