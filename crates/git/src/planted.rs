//! Undoes the changes to a repository's control files that run code or redirect git.

use std::path::{Path, PathBuf};
use std::{fs, io};

use loopwarden_core::path;

use crate::config::{Setting, edit_file, settings_in};
use crate::content::Content;
use crate::control_files::Kind;
use crate::repository::{git_dir_of, resolved};
use crate::{ControlFiles, GitError, Trust};

/// A file that had been changed.
#[derive(Debug)]
pub struct Planted {
    pub file: PathBuf,
    /// Of a configuration file, the keys that count. The others stay as they were changed.
    pub keys: Vec<String>,
    /// Why it is not undone.
    pub fault: Option<GitError>,
}

impl ControlFiles {
    /// Puts them back, after copying what stands in their place into the folder `copies`.
    /// Harmless changes become part of `self`.
    pub fn undo_changes(&mut self, copies: &Path, trust: Option<&Trust>) -> Vec<Planted> {
        let mut planted = Vec::new();
        if self.repository().is_none() {
            // Where it was moved to is not ours to move back.
            let file = Some(&self.common_dir.0).filter(|it| it.is_file());
            planted.extend(file.map(|file| Planted {
                file: file.clone(),
                keys: Vec::new(),
                fault: Some(GitError::Rigged(file.clone())),
            }));
            return planted;
        }
        for (file, kind) in self.places() {
            let now = Content::at(&file);
            if now.as_ref() == self.content_of(&file) {
                continue;
            }
            let (wanted, settings) = match kind {
                Kind::Config => self.without_risky_settings(&file, now.as_ref()),
                Kind::Whole if self.is_new_work_trees(&file) => (now.clone(), Vec::new()),
                Kind::Whole => (self.content_of(&file).cloned(), Vec::new()),
            };
            trust.iter().for_each(|trust| trust.disable(&settings));
            if wanted != now {
                let fault = self.replace(&file, now.as_ref(), wanted.as_ref(), copies).err();
                let mut keys: Vec<_> = settings.iter().map(Setting::shown_key).collect();
                keys.sort();
                keys.dedup();
                planted.push(Planted { file: file.clone(), keys, fault });
            }
            self.accept(&file, wanted);
        }
        self.forget_removed_work_trees();
        self.add_work_tree_links();
        for (file, git_dir) in self.links.iter().map(|(file, git_dir)| (&file.0, &git_dir.0)) {
            let Some(now) = Content::at(file) else { continue };
            if git_dir.is_dir() && file.parent().and_then(git_dir_of).as_ref() != Some(git_dir) {
                let bytes = [b"gitdir: ", path::to_bytes(git_dir), b"\n"].concat();
                let wanted = Content::File { bytes, mode: 0o644 };
                let fault = self.replace(file, Some(&now), Some(&wanted), copies).err();
                planted.push(Planted { file: file.clone(), keys: Vec::new(), fault });
            }
        }
        trust.iter().for_each(|trust| trust.update(self));
        planted
    }

    /// Whether `file` is the `commondir` of a work tree that has been added, or is being removed.
    fn is_new_work_trees(&self, file: &Path) -> bool {
        let Some(git_dir) = file.parent().filter(|_| file.ends_with("commondir")) else {
            return false;
        };
        let leads_home = |named: &[u8]| {
            resolved(&git_dir.join(path::from_bytes(named))).is_ok_and(|it| it == self.common_dir.0)
        };
        git_dir.parent() == Some(&self.common_dir.0.join("worktrees"))
            && match Content::at(file).as_ref().map(|it| it.bytes().map(<[u8]>::trim_ascii)) {
                Some(Some(named)) => named.is_empty() || leads_home(named),
                Some(None) => false,
                None => !self.links.iter().any(|it| it.1.0 == git_dir && it.0.0.exists()),
            }
    }

    /// What a changed configuration file is to become, and the settings that it must lose or regain.
    fn without_risky_settings(
        &self,
        file: &Path,
        now: Option<&Content>,
    ) -> (Option<Content>, Vec<Setting>) {
        let before = self.content_of(file);
        let read = |it: Option<&Content>| match it {
            Some(content) => settings_in(content.bytes()?).ok(),
            None => Some(Vec::new()),
        };
        let (Some(old), Some(new)) = (read(before), read(now)) else {
            return (before.cloned(), Vec::new());
        };
        // A new work tree gets a copy of the main one's file.
        let is_copied = |it: &Setting| before.is_none() && self.is_known(it);
        let values = |all: &[Setting], key: &str| -> Vec<Setting> {
            all.iter().filter(|it| it.key == key).cloned().collect()
        };
        let added = new.iter().filter(|it| it.is_risky(&old) && !is_copied(it));
        let mut risky: Vec<_> =
            added.chain(old.iter().filter(|it| it.is_risky(&new))).cloned().collect();
        risky.retain(|it| values(&old, &it.key) != values(&new, &it.key));
        risky.retain(|it| it.key != "core.worktree" || !self.is_moved_submodule(file, &new));
        let rest = |all: &[Setting]| -> Vec<Setting> {
            all.iter().filter(|it| risky.iter().all(|risk| risk.key != it.key)).cloned().collect()
        };
        let wanted = match now {
            None if file.ends_with("config") => before.cloned(),
            _ if risky.is_empty() => now.cloned(),
            Some(Content::File { bytes, mode }) if rest(&old) != rest(&new) => {
                let edited = edit_file(bytes, &risky, &old);
                edited.map(|bytes| Content::File { bytes, mode: *mode }).ok().or(before.cloned())
            }
            _ => before.cloned(),
        };
        (wanted, risky)
    }

    /// Git itself sets a submodule's `core.worktree` when it is added, moved or taken away.
    fn is_moved_submodule(&self, file: &Path, settings: &[Setting]) -> bool {
        let is_submodules = |git_dir: &&Path| {
            let inner = git_dir.strip_prefix(&self.common_dir.0);
            inner.is_ok_and(|it| it.iter().any(|name| name == "modules"))
        };
        file.parent().filter(is_submodules).is_some_and(|git_dir| {
            let mut tops = settings.iter().filter(|it| it.key == "core.worktree");
            tops.all(|top| git_dir_of(&git_dir.join(top.text())).as_deref() == Some(git_dir))
        })
    }

    fn replace(
        &self,
        file: &Path,
        now: Option<&Content>,
        wanted: Option<&Content>,
        copies: &Path,
    ) -> Result<(), GitError> {
        let inner = file.strip_prefix(&self.common_dir.0).unwrap_or(file);
        let names = inner.components().filter(|it| matches!(it, std::path::Component::Normal(_)));
        let copy = copies.join(names.collect::<PathBuf>());
        now.map_or(Ok(()), |it| it.write(&copy)).map_err(GitError::io(&copy))?;
        if now.is_none() && file.is_dir() {
            crate::throwaway::copy_all(file, &copy)?;
            crate::remove_checkout(file).map_err(GitError::io(file))?;
        }
        let put = || wanted.map_or_else(|| fs::remove_file(file), |it| it.write(file));
        let replaced = put().or_else(|error| match file.parent() {
            Some(folder) if error.kind() == io::ErrorKind::PermissionDenied => {
                crate::removal::allow_writes(folder);
                put()
            }
            _ => Err(error),
        });
        replaced.map_err(GitError::io(file))
    }
}
