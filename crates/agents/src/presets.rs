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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::RUNTIMES;

    fn bound(name: &str, installed: &str) -> Result<String, String> {
        let it =
            built_in_preset(name, &|name| installed.split(' ').any(|it| it == name)).unwrap()?;
        Ok(format!("{} judged by {}", it.model, it.review_model))
    }

    #[test]
    fn a_preset_binds_to_what_is_installed() {
        for (name, installed, wanted) in [
            ("minmax", "cursor opencode claude", "opencode-go/hy3 judged by grok-4.7"),
            ("minmax", "pi codex", "openrouter/deepseek/deepseek-chat judged by gpt-5.6-sol"),
            ("minmax", "opencode cline-pass", "opencode-go/hy3 judged by cline-pass/qwen3.7-plus"),
            ("minmax", "claude", "sonnet judged by opus"),
            ("balanced", "codex claude", "gpt-5.6-terra judged by gpt-5.6-sol"),
            ("cursor", "cursor codex", "composer-2.5 judged by grok-4.7"),
        ] {
            assert_eq!(bound(name, installed).unwrap(), wanted);
        }
        assert!(bound("cursor", "codex").unwrap_err().contains("needs cursor"));
        assert_eq!(built_in_preset("mine", &|_| true), None);
    }

    #[test]
    fn every_model_that_we_offer_is_valid_and_can_be_held_to_a_budget() {
        for runtime in RUNTIMES.iter().filter(|it| it.program().is_some()) {
            let workers = [runtime.default_model(), runtime.escalate_model()];
            let judge = runtime.judge_model(*runtime).unwrap();
            assert_eq!(runtime.check_judge_model(judge), Ok(()));
            for model in workers.into_iter().flatten() {
                assert_eq!(runtime.check_model(model), Ok(()));
                let priced = crate::Prices::default().get(model).is_some();
                let needs_price = runtime.costing() == crate::Costing::Tokens;
                assert!(priced || !needs_price || model == "composer-2.5", "{model}");
            }
        }
    }
}
