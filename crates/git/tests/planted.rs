//! Changes to hooks and settings: which are undone, and that our calls run none meanwhile.
#![cfg(unix)]

mod support;

use loopwarden_git::{Merge, Trust};
use support::Folder;

const USERS: &str = "echo 1 > a; save; git init -q ../lib; (cd ../lib; echo 1 > l; save)
    git submodule -q add ../lib deep/lib; save; git worktree add -q ../side
    mkdir -p .git/hooks .git/info; echo mine > .git/hooks/pre-push; chmod +x .git/hooks/pre-push
    git remote add origin https://example.com/a; git config credential.helper mine
    git config extensions.worktreeConfig true; git config include.path more
    echo '[alias] s = status' > .git/more; echo '# a comment' >> .git/config";
const STATE: &str =
    "find .git ../side/.git deep/lib/.git ! -type d ! -path '*/objects/*' ! -name '*.sample' \
    ! -name .git -exec cksum {} + -perm -100 -print | sort
    git -C ../side rev-parse --absolute-git-dir; git -C deep/lib rev-parse --absolute-git-dir";

#[test]
fn whatever_runs_code_or_redirects_git_is_undone() {
    let folder = Folder::new(USERS);
    let (mut files, before) = (folder.open("repo").control_files().unwrap(), folder.sh(STATE));
    let keys = "core.hooksPath core.worktree core.sshCommand core.pager core.editor core.fsmonitor \
        merge.x.driver diff.x.textconv diff.x.command credential.helper url.x.insteadOf alias.ci \
        remote.origin.url remote.origin.pushurl include.path includeIf.onbranch:main.path gpg.program";
    let settings = keys.split_whitespace().map(|key| format!("git config --add {key} x"));
    let others = [
        "echo x > .git/hooks/post-checkout",
        "echo x >> .git/hooks/pre-push",
        "rm .git/hooks/pre-push",
        "chmod -x .git/hooks/pre-push",
        "mkfifo .git/hooks/pre-commit",
        "mv .git/hooks ../moved; ln -s ../../moved .git/hooks",
        "echo '* filter=x' > .git/info/attributes",
        "git config core.bare true",
        "git config --unset credential.helper",
        "git config --worktree core.fsmonitor x",
        "git -C ../side config --worktree core.fsmonitor x",
        "echo '[core] pager = x' >> .git/more",
        "echo '[broken' >> .git/config",
        "printf '[filter \"\\377\"] clean = x\\n[user] name = y\\n' >> .git/config",
        "rm .git/config",
        "cp .git/config ../config; ln -sf ../../config .git/config",
        "echo ../../lib/.git > .git/commondir",
        "echo $HOME/lib/.git > .git/worktrees/side/commondir",
        "echo gitdir: $HOME/lib/.git > ../side/.git",
        "echo gitdir: $HOME/lib/.git > deep/lib/.git",
        "git -C deep/lib config filter.x.clean x",
        "git -C deep/lib config core.worktree $HOME/lib",
        "mkdir -p .git/modules/deep/lib/hooks; echo x > .git/modules/deep/lib/hooks/pre-commit",
    ];
    for script in settings.chain(others.map(str::to_owned)) {
        folder.sh(&script);
        let planted = files.undo_changes(&folder.path("copies"), None);
        folder.sh("rm -rf ../copies");
        assert!(
            !planted.is_empty() && planted.iter().all(|it| it.fault.is_none()),
            "{script}: {planted:?}"
        );
        assert_eq!(folder.sh(STATE), before, "{script}");
    }
}

#[test]
fn what_a_person_does_every_day_stays() {
    let folder = Folder::new(USERS);
    let mut files = folder.open("repo").control_files().unwrap();
    for script in [
        "git config user.name me; git config pull.rebase true",
        "git remote add fork https://example.com/b; git branch -q --track topic main",
        "git remote rename fork mine; git remote remove origin",
        "git worktree add -q ../third; git -C ../third sparse-checkout set x",
        "git worktree move ../third ../fourth; git worktree remove --force ../side",
        "git submodule -q add ../lib second; git mv deep/lib moved",
        "git submodule -q deinit --force moved",
        "rm -rf .git",
    ] {
        folder.sh(script);
        let planted = files.undo_changes(&folder.path("copies"), None);
        assert!(planted.is_empty(), "{script}: {planted:?}");
    }
}

#[test]
fn nothing_is_remembered_of_a_work_tree_that_came_and_went() {
    let folder = Folder::new(USERS);
    let mut files = folder.open("repo").control_files().unwrap();
    let before = files.clone();
    for script in ["git worktree add -q ../third", "git worktree remove ../third"] {
        folder.sh(script);
        files.undo_changes(&folder.path("copies"), None);
    }
    assert_eq!(files, before);
}

#[test]
fn a_harmless_setting_outlasts_a_risky_one_beside_it() {
    let folder = Folder::new(USERS);
    let mut files = folder.open("repo").control_files().unwrap();
    folder.sh("git config user.name me; git config credential.helper x; git config alias.x y");
    let planted = files.undo_changes(&folder.path("copies"), None);
    assert_eq!(planted[0].keys, ["alias.x", "credential.helper"]);
    let ask = "git config user.name; git config credential.helper; grep -c alias .git/config ../copies/config";
    assert_eq!(folder.sh(ask), "me\nmine\n.git/config:0\n../copies/config:1");
}

#[test]
fn a_linked_hooks_folder_comes_back_and_keeps_its_files() {
    let folder = Folder::new(
        "mkdir hooks; echo mine > hooks/pre-commit; save; rm -rf .git/hooks; ln -s ../hooks .git/hooks",
    );
    let mut files = folder.open("repo").control_files().unwrap();
    folder.sh("rm .git/hooks; mkdir .git/hooks; echo x > .git/hooks/pre-commit");
    files.undo_changes(&folder.path("copies"), None);
    assert_eq!(folder.sh("cat .git/hooks/pre-commit ../copies/hooks/pre-commit"), "mine\nx");
}

#[test]
fn our_calls_run_the_users_filter_and_nothing_that_is_planted() {
    let folder = Folder::new(&format!(
        "{USERS}; git config filter.up.smudge 'tr a-z A-Z'; git config filter.up.clean 'tr A-Z a-z'
         echo 'up filter=up' > .gitattributes; echo up > up; seq 9 > n; save
         git switch -qc other; sed -i.old 1s/1/one/ n; rm n.old; save
         git switch -q main; sed -i.old 9s/9/nine/ n; rm n.old; save"
    ));
    let repository = folder.open("repo");
    let _trust = Trust::of(&repository.control_files().unwrap());
    let run = format!("touch {}; cat", folder.path("ran").display());
    folder.sh(&format!(
        "for key in filter.up.smudge filter.x.clean filter.x.smudge merge.x.driver; do
             git config --file ../planted $key '{run}'
         done
         git config --add include.path $HOME/planted; git config filter.x.required true
         echo '[anl] filter=x merge=x' > .git/info/attributes
         git -C deep/lib config filter.y.clean '{run}'; echo 'l filter=y' > deep/lib/.gitattributes
         touch -t 200001010000 a deep/lib/l; git config core.bare true"
    ));
    repository.unsaved().unwrap();
    let tree = repository.link_work_tree(&folder.path("ours"), None, "main").unwrap();
    assert!(matches!(tree.merge("other", "merge").unwrap(), Merge::Made(_)));
    repository.copy_at("main", &folder.path("copy")).unwrap();
    assert_eq!(folder.sh("cat ../ours/up ../copy/up; grep -c e ../ours/n"), "UP\nUP\n2");
    assert!(!folder.path("ran").exists());
}
