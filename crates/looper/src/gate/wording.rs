//! Puts the gate's verdict in a line.

use super::{Judgement, Verdict};
use crate::list;

impl Judgement {
    /// For people and for later agents.
    pub fn describe(&self) -> String {
        match (&self.verdict, self.checks.last()) {
            (Verdict::Green, _) => "green".to_owned(),
            (Verdict::Interrupted, _) | (Verdict::Red | Verdict::Environment, None) => {
                "interrupted".to_owned()
            }
            (Verdict::Tampered(files), _) => {
                format!("touched frozen files, which were put back: {}", list(files))
            }
            (Verdict::TestsEdited { paths, restored, .. }, _) => format!(
                "green only with its edits to {}{}",
                list(paths.iter().map(|path| path.display())),
                if *restored { ", which were undone" } else { "" }
            ),
            (_, Some(check)) => match check.headline() {
                Some(headline) => format!("red ({}): {headline}", check.step.ending),
                None => format!("red ({})", check.step.ending),
            },
        }
    }
}
