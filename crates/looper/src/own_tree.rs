//! `--worktree`: gives a loop a branch and a work tree of its own, so that several can run at once.

use std::fs;
use std::path::{Path, PathBuf};

use loopwarden_core::hash::short_hash;
use loopwarden_core::path;
use loopwarden_git::Repository;
use loopwarden_store::{LockName, Store, create_private_dir};
use walkdir::WalkDir;

use crate::bundle::{Request, Source};
use crate::exports::{is_own_output, slug};
use crate::{Error, Result};

/// The request as it reads in the loop's own work tree, which is made if need be, and the branch.
pub fn move_in(request: &Request, store: &Store) -> Result<(Request, String)> {
    let repository = Repository::discover(&request.root)?;
    if repository.resolve("HEAD").is_none() {
        return Err(Error::Input(
            "--worktree branches from HEAD, and there is no commit yet; make one".into(),
        ));
    }
    let name = match &request.source {
        Source::Goal(goal) => format!("goal-{}", &short_hash(goal.as_bytes())[..6]),
        Source::Folder(_) => {
            slug(&request.name()).replace('.', "-").trim_matches(['-', '_']).to_owned()
        }
    };
    let (top, branch) = (repository.top(), format!("loopwarden/loop-{name}"));
    let home =
        store.directory().join("worktrees").join(short_hash(path::to_bytes(top))).join(&name);
    create_private_dir(&home).map_err(Error::io(&home))?;
    // It keeps the project's name, and so its rounds keep their job.
    let tree = home
        .canonicalize()
        .map_err(Error::io(&home))?
        .join(top.file_name().unwrap_or("project".as_ref()));
    if store.is_locked(&LockName::work_tree(&tree))? {
        return Err(Error::AlreadyRunning(tree));
    }
    let inputs = request.load()?.inputs;
    if !tree.join(".git").exists() {
        repository.add_work_tree(&tree, &branch)?;
    }
    // The bundle need not be committed, and the user's copy is the one that counts.
    let folder = request.folder().filter(|folder| *folder != request.root);
    let bundle = folder.iter().flat_map(WalkDir::new).flatten().map(|entry| entry.into_path());
    let moved = |file: &Path| file.strip_prefix(top).ok().map(|inside| tree.join(inside));
    for file in bundle.chain(inputs).filter(|file| file.is_file() && !is_own_output(file)) {
        if let Some(copy) = moved(&file) {
            copy.parent()
                .map_or(Ok(()), fs::create_dir_all)
                .and_then(|()| fs::copy(&file, &copy))
                .map_err(Error::io(&copy))?;
        }
    }
    let root: PathBuf = moved(&request.root).unwrap_or(tree.clone()).components().collect();
    fs::create_dir_all(&root).map_err(Error::io(&root))?;
    let source = request
        .folder()
        .map_or(request.source.clone(), |it| Source::Folder(moved(&it).unwrap_or(it)));
    Ok((Request { root, source, ..request.clone() }, branch))
}
