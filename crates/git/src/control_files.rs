//! The files that decide what git runs and where it looks: hooks, settings, attributes, and the
//! links between work trees and git directories. Reading them takes no process.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use loopwarden_core::path::{self, StoredPath};
use serde::{Deserialize, Serialize};

use crate::config::{Listed, Setting};
use crate::content::Content;
use crate::repository::{git_dir_of, resolved};
use crate::{GitError, Repository};

/// Those of a repository, its linked work trees and its submodules, as the user has them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ControlFiles {
    pub(crate) common_dir: StoredPath,
    /// The risky ones that were in force, from any file. Others may hold tokens, and are not needed.
    pub(crate) settings: Vec<Setting>,
    /// The submodules' own, which their copies in our work trees are given too.
    submodule_settings: Vec<Setting>,
    /// Those of submodules that keep theirs in the work tree.
    outer_git_dirs: Vec<StoredPath>,
    /// Where `include.path` and linked configuration files lead.
    included: Vec<StoredPath>,
    /// Where `core.hooksPath` or a link leads, unless what is there is tracked, and so is work.
    hook_folders: Vec<StoredPath>,
    /// Each `.git` file, and the git directory that it names.
    pub(crate) links: Vec<(StoredPath, StoredPath)>,
    files: Vec<(StoredPath, Content)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Config,
    /// Any change to it counts.
    Whole,
}

impl Repository {
    pub fn control_files(&self) -> Result<ControlFiles, GitError> {
        let (listed, common_dir) = (self.listed_settings()?, self.common_dir());
        let mut included: Vec<_> = listed.iter().filter_map(|it| it.included_file()).collect();
        included.extend(resolved(&self.common_file("config")));
        let mut files = ControlFiles {
            common_dir: StoredPath(common_dir.to_owned()),
            settings: risky(listed).collect(),
            submodule_settings: Vec::new(),
            outer_git_dirs: Vec::new(),
            included: included.into_iter().map(StoredPath).collect(),
            hook_folders: Vec::new(),
            links: Vec::new(),
            files: Vec::new(),
        };
        let checkout = self.main_checkout();
        let folders = [checkout.hooks_folder(&files.settings), self.common_file("hooks")];
        for folder in folders.iter().filter_map(|it| resolved(it).ok()).filter(|it| it.is_dir()) {
            let is_work = !folder.starts_with(common_dir)
                && folder.starts_with(checkout.top())
                && !checkout.git("ls-files").args(["--"]).args([&folder]).output()?.is_empty();
            files.hook_folders.extend((!is_work).then_some(StoredPath(folder)));
        }
        files.add_submodules(&checkout)?;
        files.add_work_tree_links();
        let read = |file: PathBuf| Content::at(&file).map(|content| (StoredPath(file), content));
        files.files = files.places().into_keys().filter_map(read).collect();
        Ok(files)
    }
}

impl ControlFiles {
    /// Whether `place` is in one of the repository's work trees. Git itself may be misled by now.
    pub fn covers(&self, place: &Path) -> bool {
        let dot_gits = self.links.iter().map(|link| &link.0).chain([&self.common_dir]);
        let dot_gits = dot_gits.filter(|it| it.0.ends_with(".git"));
        dot_gits.filter_map(|it| it.0.parent()).any(|top| place.starts_with(top))
    }

    /// The repository, for what needs no work tree. `None` once it has been deleted.
    pub fn repository(&self) -> Option<Repository> {
        let git_dir = &self.common_dir.0;
        is_git_dir(git_dir).then(|| Repository::without_files(git_dir))
    }

    fn add_submodules(&mut self, repository: &Repository) -> Result<(), GitError> {
        for (_, submodule) in repository.submodules()? {
            let git_dir = StoredPath(submodule.common_dir().to_owned());
            if !git_dir.0.starts_with(&self.common_dir.0) {
                self.outer_git_dirs.push(git_dir.clone());
            }
            let own = submodule.listed_settings()?.into_iter().filter(|it| it.is_own);
            self.submodule_settings.extend(risky(own));
            self.add_submodules(&submodule)?;
        }
        self.add_link(repository.top().join(".git"), repository.git_dir().to_owned());
        Ok(())
    }

    /// Work trees come and go during a run.
    pub(crate) fn add_work_tree_links(&mut self) {
        let all = folders_in(&self.common_dir.0.join("worktrees"));
        let named = |git_dir: PathBuf| {
            let file = Content::at(&git_dir.join("gitdir"))?;
            let file = git_dir.join(path::from_bytes(file.bytes()?.trim_ascii()));
            Some((resolved(file.parent()?).ok()?.join(".git"), git_dir))
        };
        let now: Vec<_> = all.into_iter().filter_map(named).collect();
        let worktrees = self.common_dir.0.join("worktrees");
        self.links.retain(|(file, git_dir)| {
            git_dir.0.parent() != Some(&worktrees)
                || now.iter().any(|it| (&it.0, &it.1) == (&file.0, &git_dir.0))
        });
        for (file, git_dir) in now {
            if let Some(top) = file.parent() {
                // Ours are named after their paths.
                for inner in submodule_dirs(&git_dir) {
                    let place = inner.strip_prefix(git_dir.join("modules")).unwrap_or(&inner);
                    self.add_link(top.join(place).join(".git"), inner.clone());
                }
            }
            self.add_link(file, git_dir);
        }
    }

    /// Each task of a fleet has a work tree, and every look would take longer for those that have gone.
    pub(crate) fn forget_removed_work_trees(&mut self) {
        let worktrees = self.common_dir.0.join("worktrees");
        self.files.retain(|(file, _)| {
            let name = file.0.strip_prefix(&worktrees).ok().and_then(|it| it.iter().next());
            name.is_none_or(|it| worktrees.join(it).exists())
        });
    }

    fn add_link(&mut self, file: PathBuf, git_dir: PathBuf) {
        let link = (StoredPath(file.clone()), StoredPath(git_dir));
        if !self.links.contains(&link)
            && file.is_file()
            && file.parent().and_then(git_dir_of).as_ref() == Some(&link.1.0)
        {
            self.links.retain(|it| it.0 != link.0);
            self.links.push(link);
        }
    }

    /// Whether a new configuration file may have `setting`, as a copy of one of the user's.
    pub(crate) fn is_known(&self, setting: &Setting) -> bool {
        self.settings.contains(setting)
            || self.submodule_settings.contains(setting)
            || *setting == crate::throwaway::no_hooks()
    }

    pub(crate) fn content_of(&self, file: &Path) -> Option<&Content> {
        self.files.iter().find(|it| it.0.0 == file).map(|it| &it.1)
    }

    pub(crate) fn accept(&mut self, file: &Path, content: Option<Content>) {
        self.files.retain(|it| it.0.0 != file);
        self.files.extend(content.map(|content| (StoredPath(file.to_owned()), content)));
    }

    /// The configuration files that git reads in the work tree of `git_dir` and its submodules.
    pub(crate) fn configs_of(&self, git_dir: &Path) -> Vec<PathBuf> {
        let mut files = vec![
            self.common_dir.0.join("config"),
            git_dir.join("config.worktree"),
            git_dir.join("config"),
        ];
        let outer = self.outer_git_dirs.iter().map(|it| it.0.clone());
        let outer = outer.flat_map(|it| submodule_dirs(&it).into_iter().chain([it]));
        for inner in submodule_dirs(git_dir).into_iter().chain(outer) {
            files.extend(["config", "config.worktree"].map(|name| inner.join(name)));
        }
        files.extend(self.included.iter().map(|it| it.0.clone()));
        files.sort();
        files.dedup();
        files
    }

    /// Where a control file is or was, in the git directories that exist. A folder precedes its files.
    pub(crate) fn places(&self) -> BTreeMap<PathBuf, Kind> {
        let mut git_dirs = vec![self.common_dir.0.clone()];
        git_dirs.extend(folders_in(&self.common_dir.0.join("worktrees")));
        git_dirs.extend(self.outer_git_dirs.iter().map(|it| it.0.clone()));
        git_dirs.retain(|it| is_git_dir(it));
        git_dirs.extend(git_dirs.iter().flat_map(|it| submodule_dirs(it)).collect::<Vec<_>>());
        let has_folder = |it: &&StoredPath| it.0.parent().is_some_and(Path::is_dir);

        let (mut places, mut hook_folders) = (BTreeMap::new(), Vec::new());
        for git_dir in &git_dirs {
            places.extend(["config", "config.worktree"].map(|it| (git_dir.join(it), Kind::Config)));
            places
                .extend(["commondir", "info/attributes"].map(|it| (git_dir.join(it), Kind::Whole)));
            hook_folders.push(git_dir.join("hooks"));
        }
        places
            .extend(self.included.iter().filter(has_folder).map(|it| (it.0.clone(), Kind::Config)));
        hook_folders.extend(self.hook_folders.iter().filter(has_folder).map(|it| it.0.clone()));
        hook_folders.sort();
        hook_folders.dedup();
        for folder in hook_folders {
            let known = self.files.iter().map(|it| &it.0.0).filter(|it| it.starts_with(&folder));
            let mut hooks: Vec<_> = known.cloned().collect();
            self.find_hooks(folder, &mut hooks);
            places.extend(hooks.into_iter().map(|hook| (hook, Kind::Whole)));
        }
        places
    }

    fn find_hooks(&self, place: PathBuf, hooks: &mut Vec<PathBuf>) {
        // Once the user's link is back, what was listed here would be their own files.
        if self.content_of(&place).is_none() && place.symlink_metadata().is_ok_and(|it| it.is_dir())
        {
            for entry in fs::read_dir(&place).into_iter().flatten().flatten() {
                self.find_hooks(entry.path(), hooks);
            }
        } else if place.extension().is_none_or(|it| it != "sample") {
            hooks.push(place);
        }
    }
}

fn risky(listed: impl IntoIterator<Item = Listed>) -> impl Iterator<Item = Setting> {
    listed.into_iter().map(|it| it.setting).filter(|it| it.is_risky(&[]))
}

fn is_git_dir(place: &Path) -> bool {
    place.join("HEAD").is_file()
}

fn folders_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(|it| it.file_type().is_ok_and(|it| it.is_dir())).map(|it| it.path()).collect()
}

/// The git directories of the submodules of `git_dir`, and of theirs. A name may have slashes.
fn submodule_dirs(git_dir: &Path) -> Vec<PathBuf> {
    let (mut found, mut folders) = (Vec::new(), folders_in(&git_dir.join("modules")));
    while let Some(folder) = folders.pop() {
        if is_git_dir(&folder) {
            folders.extend(folders_in(&folder.join("modules")));
            found.push(folder);
        } else {
            folders.extend(folders_in(&folder));
        }
    }
    found
}
