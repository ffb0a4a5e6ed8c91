//! Writes a new bundle.

use std::fs;
use std::path::Path;

use super::shell_word;
pub use super::test_command::guess as guess_test_command;
use crate::exports::OUTPUTS;
use crate::{Error, Result};

/// A loop refuses to spend anything on a goal that still says this.
pub const GOAL_PLACEHOLDER: &str = "<!-- Replace this line with what is to be done. -->";

pub struct Scaffold<'a> {
    /// The bundle's folder, relative to the root.
    pub folder: &'a str,
    pub goal: Option<&'a str>,
    pub test_command: Option<&'a str>,
}

impl Scaffold<'_> {
    /// Writes the files under `root`. Unless `force` is set, nothing is written if one exists.
    pub fn write(&self, root: &Path, force: bool) -> Result<()> {
        let folder = root.join(self.folder);
        let files = [
            ("GOAL.md", self.goal_file()),
            ("verify.sh", self.verify_file()),
            ("loop.json", self.settings_file()),
            (".gitignore", OUTPUTS.iter().map(|name| format!("/{name}\n")).collect()),
        ];
        if let Some((name, _)) = files.iter().find(|(name, _)| !force && folder.join(name).exists())
        {
            let folder = self.folder;
            return Err(Error::Input(format!(
                "{folder}/{name} exists; choose another name, or pass --force to replace it"
            )));
        }
        fs::create_dir_all(&folder).map_err(Error::io(&folder))?;
        files.iter().try_for_each(|(name, text)| {
            fs::write(folder.join(name), text).map_err(Error::io(&folder.join(name)))
        })
    }

    fn goal_file(&self) -> String {
        format!(
            "# Goal\n\n{}\n\n## Acceptance criteria\n\n- `verify.sh` exits 0.\n\n## Constraints\n\n\
             - Keep the change as small as the goal allows.\n\n## Out of scope\n\n\
             - Refactoring, reformatting and upgrades that the goal does not need.\n",
            self.goal.unwrap_or(GOAL_PLACEHOLDER)
        )
    }

    fn verify_file(&self) -> String {
        let unknown = "echo 'verify.sh has no check yet: put the test command in it' >&2\nexit 75";
        format!(
            "#!/usr/bin/env bash\n# Exit 0 when the goal is met, and 75 when the environment is at fault.\n\
             # It runs from the repository's root, and should fail today.\nset -euo pipefail\n\n{}\n",
            self.test_command.unwrap_or(unknown)
        )
    }

    fn settings_file(&self) -> String {
        let verify = format!("bash {}", shell_word(&format!("{}/verify.sh", self.folder)));
        format!(
            "{:#}\n",
            serde_json::json!({"verify": verify, "maxIterations": 8, "maxDuration": "8h"})
        )
    }
}
