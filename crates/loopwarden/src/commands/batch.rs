//! `loopwarden batch`: runs several bundles as one.

use std::path::PathBuf;
use std::process::ExitCode;

use loopwarden_looper::bundle::Source;

use super::run::{Kind, Shared, conduct, joined};
use crate::home::Home;

/// Run several bundles in order, or a probe and a fix in turns
#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct Args {
    /// A folder with loop-batch.json
    #[arg(required = true)]
    folder: Vec<PathBuf>,
    #[command(flatten)]
    shared: Shared,
}

pub fn execute(args: Args, home: &Home) -> anyhow::Result<ExitCode> {
    conduct(
        args.shared.request(Source::Folder(joined(&args.folder)), Vec::new())?,
        Kind::Batch,
        &args.shared,
        home,
    )
}
