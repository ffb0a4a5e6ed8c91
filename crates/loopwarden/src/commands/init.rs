//! `loopwarden init`: scaffolds a bundle.

use std::path::PathBuf;
use std::process::ExitCode;

use loopwarden_looper::bundle::scaffold::{Scaffold, guess_test_command};
use loopwarden_looper::bundle::{USUAL_FOLDER, shell_word};

use crate::home::{Home, project_root};
use crate::output;

/// Write a bundle (GOAL.md, verify.sh, loop.json), guessing the project's test command
#[derive(clap::Args)]
pub struct Args {
    /// A name under .cursor/loops, or a path with a slash in it
    #[arg(default_value = "fix")]
    name: String,
    /// What is to be done
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    goal: Option<String>,
    /// The test command, in place of the guess
    #[arg(long, value_name = "COMMAND")]
    verify: Option<String>,
    /// Replace the bundle's files if they exist
    #[arg(long)]
    force: bool,
    /// The project [default: the current directory]
    #[arg(long, value_name = "PATH")]
    repo_root: Option<PathBuf>,
}

pub fn execute(args: Args, _: &Home) -> anyhow::Result<ExitCode> {
    anyhow::ensure!(
        !args.name.trim_matches(['.', '/', ' ']).is_empty(),
        "give the bundle a name, such as fix-login"
    );
    let root = project_root(args.repo_root.as_deref())?;
    let folder = match args.name.contains('/') {
        true => args.name.trim_end_matches('/').to_owned(),
        false => format!("{USUAL_FOLDER}/{}", args.name),
    };
    let test_command = args.verify.as_deref().or_else(|| guess_test_command(&root));
    Scaffold { folder: &folder, goal: args.goal.as_deref(), test_command }
        .write(&root, args.force)?;

    let check = match (test_command, &args.verify) {
        (Some(command), Some(_)) => format!("The check is: {command}"),
        (Some(command), None) => format!("The check is a guess: {command}"),
        (None, _) => "No test command was found.".to_owned(),
    };
    let steps = [
        args.goal.is_none().then(|| format!("Write the goal in {folder}/GOAL.md")),
        test_command.is_none().then(|| format!("Put the check in {folder}/verify.sh")),
        Some(format!("loopwarden run {}", shell_word(&folder))),
    ];
    let steps: String = steps.into_iter().flatten().map(|step| format!("\n  {step}")).collect();
    output::result(&format!("Wrote {folder}. {check}\nNext:{steps}"))?;
    Ok(ExitCode::SUCCESS)
}
