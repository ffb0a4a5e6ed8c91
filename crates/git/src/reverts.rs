//! Finds the commits that later ones have undone.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::path::Path;

use crate::repository::{fields, line};
use crate::{GitError, Repository};

/// What a commit changes: under each file's header, the hashes of the lines that it removes and adds.
#[derive(Default)]
struct Patch<'a>(HashMap<&'a [u8], [Vec<u64>; 2]>);

impl Repository {
    /// Those of `commits` that `tip` has undone with `git revert`, and not brought back in the same way.
    pub fn reverted(&self, tip: &str, commits: &[&str]) -> Result<HashSet<String>, GitError> {
        const WORDS: &str = "This reverts commit ";
        if commits.is_empty() {
            return Ok(HashSet::new());
        }
        let pattern = format!("--grep=^{WORDS}[0-9a-f]\\{{7\\}}");
        let flags = ["--topo-order", "--no-commit-header", "--format=%H%n%B%x00", "--basic-regexp"];
        let reverts = self.git("rev-list").args(flags).args([&pattern, tip, "--"]).output()?;
        // With `--reference`, a name is cut short.
        let is_among =
            |commit: &str, names: &[String]| names.iter().any(|it| commit.starts_with(it));
        let mut names = Vec::new();
        for revert in fields(&reverts, 0).map(line) {
            if !is_among(&revert, &names) {
                let named = revert.lines().filter_map(|it| it.strip_prefix(WORDS));
                let named =
                    named.filter_map(|it| it.split(|c: char| !c.is_ascii_hexdigit()).next());
                names.extend(named.filter(|it| it.len() >= 7).map(str::to_owned));
            }
        }
        Ok(commits.iter().filter(|it| is_among(it, &names)).map(|it| (*it).to_owned()).collect())
    }

    /// Whether a commit of HEAD since `start` that calls itself a revert has changed `file`.
    pub fn has_revert_of(&self, file: &Path, start: &str) -> Result<bool, GitError> {
        let query = [
            "-1",
            "--full-history",
            "--grep=^Revert",
            "--grep=^This reverts",
            "HEAD",
            "--not",
            start,
            "--",
        ];
        Ok(!self.git("rev-list").args(query).args([file]).output()?.is_empty())
    }

    /// As [`Repository::reverted`], and also those that one commit undoes line for line, as after a rebase or with a message of its
    /// own. That commit must be one that HEAD lacks, and not `planned`. The file `ignored` does not count.
    pub fn undone_commits(
        &self,
        tip: &str,
        commits: &[&str],
        planned: &HashSet<&str>,
        ignored: Option<&str>,
    ) -> Result<HashSet<String>, GitError> {
        let mut undone = self.reverted(tip, commits)?;
        let walk =
            ["--reverse", "--topo-order", "--no-merges", "--ignore-missing", tip, "^HEAD", "--"];
        let walk = self.git("rev-list").args(walk).output()?;
        let is_wanted = |it: &String| commits.contains(&&**it);
        let history: Vec<_> =
            fields(&walk, b'\n').map(line).skip_while(|it| !is_wanted(it)).collect();
        let may_undo = |it: &&String| !planned.contains(it.as_str());
        if !history.iter().any(|it| may_undo(&it)) {
            return Ok(undone);
        }
        let flags = [
            "--stdin",
            "-r",
            "-U0",
            "--full-index",
            "--no-renames",
            "--no-ext-diff",
            "--no-textconv",
        ];
        let text =
            self.git("diff-tree").args(flags).feed((history.join("\n") + "\n").as_bytes())?;
        let patches = patches_in(&text, ignored);
        for (at, commit) in history.iter().enumerate().filter(|it| is_wanted(it.1)) {
            let Some(own) = patches.get(commit.as_bytes()).filter(|it| !it.0.is_empty()) else {
                continue;
            };
            let later = history[at + 1..].iter().filter(may_undo);
            let mut later = later.filter_map(|it| patches.get(it.as_bytes()));
            if later.rfind(|it| it.undoes(own) || it.repeats(own)).is_some_and(|it| it.undoes(own))
            {
                undone.insert(commit.clone());
            }
        }
        Ok(undone)
    }
}

impl Patch<'_> {
    fn repeats(&self, earlier: &Patch) -> bool {
        earlier.0.iter().all(|(file, lines)| self.0.get(file) == Some(lines))
    }

    fn undoes(&self, earlier: &Patch) -> bool {
        let is_inverse = earlier.0.iter().all(|(file, [removed, added])| {
            self.0.get(file).is_some_and(|it| (&it[0], &it[1]) == (added, removed))
        });
        // Work that has only moved to another file is still there.
        is_inverse && {
            let elsewhere = self.0.iter().filter(|it| !earlier.0.contains_key(it.0));
            let elsewhere: HashSet<_> = elsewhere.flat_map(|it| &it.1[1]).collect();
            let added = || earlier.0.values().flat_map(|it| &it[1]);
            added().filter(|it| elsewhere.contains(it)).count() * 2 <= added().count()
        }
    }
}

/// Reads what `diff-tree --stdin` prints, by commit.
fn patches_in<'a>(text: &'a [u8], ignored: Option<&str>) -> HashMap<&'a [u8], Patch<'a>> {
    let (hasher, ignored) =
        (RandomState::new(), ignored.map(|it| format!("diff --git a/{it} b/{it}")));
    let mut patches: HashMap<_, Patch> = HashMap::new();
    let (mut commit, mut file, mut blobs, mut is_in_hunk) =
        (&text[..0], &text[..0], &text[..0], false);
    for line in fields(text, b'\n') {
        let mut add = |side: usize, bytes: &[u8]| {
            let lines = patches.entry(commit).or_default().0.entry(file).or_default();
            lines[side].push(hasher.hash_one(bytes.trim_ascii()));
        };
        match line {
            [b'-', rest @ ..] if is_in_hunk => add(0, rest),
            [b'+', rest @ ..] if is_in_hunk => add(1, rest),
            [b'@', ..] => is_in_hunk = true,
            _ if line.starts_with(b"diff --git ") => (file, is_in_hunk) = (line, false),
            _ if line.starts_with(b"index ") => blobs = &line[6..],
            _ if line.starts_with(b"Binary ") => {
                let names = blobs.split(|it| b". ".contains(it)).filter(|it| !it.is_empty());
                names.take(2).enumerate().for_each(|(side, name)| add(side, name));
            }
            _ if line.iter().all(u8::is_ascii_hexdigit) => commit = line,
            _ => {}
        }
    }
    for Patch(files) in patches.values_mut() {
        files.retain(|file, _| Some(*file) != ignored.as_deref().map(str::as_bytes));
        files.values_mut().flatten().for_each(|it| it.sort_unstable());
    }
    patches
}
