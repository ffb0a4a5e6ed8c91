//! The JSON Schema of `loop.json`.

use std::time::Duration;

use loopwarden_core::duration;
use serde_json::{Value, json};

use super::kind::{Key, Kind};
use super::{Settings, keys};

pub fn schema() -> Value {
    let defaults = json!(Settings::default());
    let property = |key: &Key| {
        let mut property = key.kind.schema();
        property["description"] = key.about.into();
        match (key.kind, &defaults[key.name]) {
            (Kind::FlagOrAuto, _) => property["default"] = "auto".into(),
            (Kind::Duration | Kind::Wait, default @ Value::Object(_)) => {
                property["default"] =
                    duration::format(Duration::from_secs(default["secs"].as_u64().unwrap_or(0)))
                        .into();
            }
            (_, default)
                if default.is_boolean()
                    || default.is_number()
                    || default.as_str().is_some_and(|it| !it.is_empty()) =>
            {
                property["default"] = default.clone();
            }
            _ => {}
        }
        (key.name, property)
    };
    json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "loop.json",
        "description": "A loopwarden bundle's settings. A key that is left out may come from the profile's defaults.",
        "type": "object",
        "properties": keys::LOOP.iter().copied().flatten().map(property).collect::<Value>(),
        "patternProperties": {"^[$_/]": {}},
        "additionalProperties": false,
    })
}
