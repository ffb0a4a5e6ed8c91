//! The built-in values of `costPreset`: a worker and a judge, chosen from what is installed.

use serde::{Deserialize, Serialize};

use crate::{Runtime, runtime_named};

pub const PRESETS: &[&str] = &["minmax", "balanced", "cursor"];

/// Cheapest first. The last three are picked only where nothing else is installed.
const WORKERS: &[&str] =
    &["opencode", "cline-pass", "dsh", "pi", "codex", "cursor", "claude", "gemini", "muse"];
const JUDGES: &[&str] = &["dsh", "opencode", "codex", "cline-pass", "pi"];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Preset {
    pub runtime: String,
    pub model: String,
    pub review_runtime: String,
    pub review_model: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub escalate_model: Option<String>,
}

/// Binds a preset. `installed` is asked about runtimes by name. `None` if `name` is not built in.
pub fn built_in_preset(
    name: &str,
    installed: &dyn Fn(&str) -> bool,
) -> Option<Result<Preset, String>> {
    let workers = match name {
        "minmax" | "balanced" => WORKERS,
        "cursor" => &["cursor"],
        _ => return None,
    };
    let find = |names: &[&str], other_than: &str| {
        let mut names = names.iter().filter(|name| **name != other_than && installed(name));
        names.find_map(|name| runtime_named(name))
    };
    let Some(worker) = find(workers, "") else {
        return Some(Err(format!(
            "costPreset {name:?} needs {} on PATH; install it, or set runtime and model instead",
            workers.join(" or ")
        )));
    };
    let judge = find(&["cursor"], "").or_else(|| find(JUDGES, worker.name())).unwrap_or(worker);
    let (model, escalate_model) = match (name, worker.name()) {
        ("balanced", _) => (worker.escalate_model().or(worker.default_model()), None),
        (_, "opencode") => (Some("opencode-go/hy3"), worker.escalate_model()),
        _ => (worker.default_model(), worker.escalate_model()),
    };
    Some(Ok(Preset {
        runtime: worker.name().to_owned(),
        model: model.unwrap_or_default().to_owned(),
        review_runtime: judge.name().to_owned(),
        review_model: strongest_judge(judge).unwrap_or_default().to_owned(),
        escalate_model: escalate_model.map(str::to_owned),
    }))
}

fn strongest_judge(judge: &dyn Runtime) -> Option<&'static str> {
    let own = judge.judge_model(judge);
    own.filter(|_| own != judge.default_model()).or(judge.escalate_model()).or(own)
}
