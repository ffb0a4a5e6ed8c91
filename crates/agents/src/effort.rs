//! How hard a model is asked to think.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Effort {
    /// As little as the runtime allows.
    None,
    Low,
    Medium,
    High,
    Xhigh,
}

impl Effort {
    /// Every level, from the least.
    pub const ALL: [Effort; 5] =
        [Effort::None, Effort::Low, Effort::Medium, Effort::High, Effort::Xhigh];

    pub fn name(self) -> &'static str {
        match self {
            Effort::None => "none",
            Effort::Low => "low",
            Effort::Medium => "medium",
            Effort::High => "high",
            Effort::Xhigh => "xhigh",
        }
    }
}

impl fmt::Display for Effort {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}
