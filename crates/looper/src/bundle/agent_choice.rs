//! Settles which agent a loop uses, and refuses one that could not honour its settings.

use loopwarden_agents::{Costing, Prices, RUNTIMES, Runtime};

use super::Settings;
use super::document::Origin;
use super::kind::Layers;
use crate::{Error, Result};

/// Fills in the runtime and the model. `notes` is told of each choice made for the user.
pub(super) fn settle(
    settings: &mut Settings,
    layers: &Layers,
    inherited_model: bool,
    notes: &mut Vec<String>,
    warnings: &mut Vec<String>,
) -> Result<()> {
    if settings.runtime.is_empty() {
        settings.runtime = match settings.agent_command.is_empty() {
            true => first_installed(settings.model.as_deref())?.name().to_owned(),
            false => "command".to_owned(),
        };
        notes.push(format!("No runtime is named, so using {}.", settings.runtime));
    }
    let runtime = settings.runtime()?;
    let timeout = runtime.timeout_in(&loopwarden_agents::Environment::inherited());
    if let (Some(timeout), None) =
        (timeout.map_err(Error::Input)?, layers.origins.get("agentTimeout"))
    {
        settings.agent_timeout = timeout;
    }
    let model = settings.model.take().map(|model| model.trim().to_owned());
    settings.model = match model.map(|model| (runtime.check_model(&model), model)) {
        Some((Ok(()), model)) => Some(model),
        Some((Err(_), model)) if runtime.check_model(&model.to_lowercase()).is_ok() => {
            Some(model.to_lowercase())
        }
        Some((Err(remedy), model)) => {
            let (origin, name) = (&layers.origins["model"], runtime.name());
            let is_flag = |key| matches!(layers.origins.get(key), Some(Origin::Flag(_)));
            if !(inherited_model || is_flag("runtime") && !is_flag("model")) {
                return Err(
                    origin.error(format!("model {model:?} is not one of {name}'s; {remedy}"))
                );
            }
            warnings.push(
                origin.say(format!("model {model:?} is not one of {name}'s, and is dropped")),
            );
            None
        }
        None => None,
    };
    settings.model = settings.model.take().or(runtime.default_model().map(str::to_owned));
    if runtime.program().is_none() && settings.agent_command.first().is_none_or(|it| it.is_empty())
    {
        return Err(Error::Input(
            r#"the command runtime needs agentCommand, such as ["my-agent", "--yes"], or --agent-command"#.into(),
        ));
    }
    Ok(())
}

fn first_installed(model: Option<&str>) -> Result<&'static dyn Runtime> {
    let mut installed = RUNTIMES.iter().copied().filter(|runtime| runtime.installed().is_some());
    let knows_model =
        |runtime: &&dyn Runtime| model.is_none_or(|it| runtime.check_model(it).is_ok());
    installed.clone().find(knows_model).or(installed.next()).ok_or_else(|| {
        let hints = RUNTIMES
            .iter()
            .filter_map(|it| Some(format!("\n  {}: {}", it.program()?, it.install_hint())));
        Error::Input(format!(
            "no agent CLI was found on PATH. Install one, or name any CLI with --agent-command:{}",
            hints.collect::<String>()
        ))
    })
}

/// Refuses a runtime that is not installed, or a cap that could not be enforced.
pub(crate) fn check(settings: &Settings, prices: &Prices) -> Result<()> {
    let runtime = settings.runtime()?;
    let (name, model) = (runtime.name(), settings.model.as_deref().unwrap_or_default());
    match (settings.max_cost_usd, runtime.costing()) {
        (Some(_), Costing::Unknown) => Err(Error::Input(format!(
            "maxCostUsd cannot be enforced, because the {name} runtime reports no cost; \
             remove it, and bound the loop with maxIterations or maxDuration"
        ))),
        (Some(_), Costing::Tokens) if prices.get(model).is_none() => Err(Error::Input(format!(
            "maxCostUsd cannot be enforced, because {name} reports only tokens and {model:?} has \
             no known price; add it to config.toml, in dollars per million tokens:\n  \
             [prices.{model:?}]\n  input = …\n  output = …"
        ))),
        _ => match runtime.program() {
            Some(program) if runtime.installed().is_none() => Err(Error::Input(format!(
                "{program} was not found on PATH; install it ({}), or choose another --runtime",
                runtime.install_hint()
            ))),
            _ => Ok(()),
        },
    }
}
