//! The kinds of value that a setting takes, and the checking of entries against a table of keys.

use std::collections::BTreeMap;

use loopwarden_agents::{RUNTIMES, runtime_named};
use loopwarden_core::{duration, text};
use serde_json::{Map, Value};

use super::document::{Entry, Origin};
use crate::Result;
use crate::gate::Globs;

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Flag,
    /// Text that is not blank.
    Text,
    Texts,
    Whole(u64, u64),
    Dollars,
    Duration,
    /// A duration that may be 0.
    Wait,
    Choice(&'static [&'static str]),
    Runtime,
    Globs,
    /// Not looked into.
    Anything,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Support {
    InEffect,
    /// Accepted with a warning.
    Idle,
    /// Idle, but it would gate completion, so only its `off` value is accepted.
    Gating {
        off: &'static str,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Key {
    pub name: &'static str,
    pub kind: Kind,
    pub support: Support,
}

impl Kind {
    /// The value in its normal form, or what it should have been.
    fn normalise(self, value: &Value) -> std::result::Result<Value, String> {
        let text = value.as_str().filter(|text| !text.trim().is_empty());
        let texts = || -> Option<Vec<String>> { serde_json::from_value(value.clone()).ok() };
        let normal = match self {
            Kind::Flag => value.as_bool().map(Value::from),
            Kind::Text => text.filter(|text| !text.contains('\0')).map(Value::from),
            Kind::Texts => texts().map(Value::from),
            Kind::Whole(least, most) => value
                .as_f64()
                .filter(|it| it.fract() == 0.0 && (least as f64..=most as f64).contains(it))
                .map(|number| Value::from(number as u64)),
            Kind::Dollars => value.as_f64().filter(|usd| *usd > 0.0).map(Value::from),
            Kind::Duration | Kind::Wait => text
                .and_then(|text| duration::parse(text).ok())
                .filter(|it| !it.is_zero() || matches!(self, Kind::Wait))
                .and_then(|duration| serde_json::to_value(duration).ok()),
            Kind::Choice(choices) => text
                .and_then(|text| choices.iter().find(|it| it.eq_ignore_ascii_case(text.trim())))
                .map(|choice| Value::from(*choice)),
            Kind::Runtime => text.and_then(runtime_named).map(|runtime| runtime.name().into()),
            Kind::Globs => match texts().map(|globs| Globs::new(&globs)) {
                Some(Err(cause)) => return Err(format!("has a wrong glob: {cause}")),
                globs => globs.map(|_| value.clone()),
            },
            Kind::Anything => Some(value.clone()),
        };
        normal.ok_or_else(|| {
            format!("must be {}, not {}", self.wanted(), text::head(&value.to_string(), 60))
        })
    }

    fn wanted(self) -> String {
        match self {
            Kind::Flag => "true or false, without quotes".into(),
            Kind::Text => "text that is not blank".into(),
            Kind::Texts | Kind::Globs => r#"a list of texts, such as ["a", "b"]"#.into(),
            Kind::Whole(least, most) => format!("a whole number from {least} to {most}"),
            Kind::Dollars => "a number of dollars above 0, such as 5 or 2.50".into(),
            Kind::Duration => r#"a duration above 0, such as "90s", "10m" or "1h30m""#.into(),
            Kind::Wait => r#"a duration, such as "0s", "10m" or "1h30m""#.into(),
            Kind::Choice(choices) => format!("one of {}", choices.join(", ")),
            Kind::Runtime => {
                let names: Vec<_> = RUNTIMES.iter().map(|runtime| runtime.name()).collect();
                format!("one of {}", names.join(", "))
            }
            Kind::Anything => "anything".into(),
        }
    }
}

/// Checked settings from several layers. A later layer wins.
#[derive(Default)]
pub struct Layers {
    pub values: Map<String, Value>,
    pub origins: BTreeMap<&'static str, Origin>,
}

impl Layers {
    pub fn add(
        &mut self,
        keys: &[Key],
        entries: &[Entry],
        warnings: &mut Vec<String>,
    ) -> Result<()> {
        for (position, entry) in entries.iter().enumerate() {
            let Some(key) = keys.iter().find(|key| key.name == entry.key) else {
                // JSON has no comments, so people write them as keys.
                if !entry.key.starts_with(['$', '_', '/']) {
                    warnings.push(entry.origin.say(unknown(&entry.key, keys)));
                }
                continue;
            };
            if entries[..position].iter().any(|earlier| earlier.key == entry.key) {
                warnings
                    .push(entry.origin.say(format!("{} is set twice; this one counts", key.name)));
            }
            let value = key.kind.normalise(&entry.value).map_err(|cause| match &entry.origin {
                Origin::Flag(_) => entry.origin.error(cause),
                line => line.error(format!("{} {cause}", key.name)),
            })?;
            // Protection only ever adds up: a flag must not lift what the bundle protects.
            match (key.kind, self.values.get_mut(key.name), value) {
                (Kind::Globs, Some(Value::Array(globs)), Value::Array(more)) => globs.extend(more),
                (_, _, value) => _ = self.values.insert(key.name.to_owned(), value),
            }
            self.origins.insert(key.name, entry.origin.clone());
        }
        Ok(())
    }

    /// Refuses keys that would gate completion but cannot, and warns of the other idle ones.
    pub fn check_support(&self, keys: &[Key], warnings: &mut Vec<String>) -> Result<()> {
        let mut idle = Vec::new();
        for key in keys {
            match (key.support, self.values.get(key.name)) {
                (Support::Gating { off }, Some(value))
                    if off.parse::<Value>().ok().as_ref() != Some(value) =>
                {
                    return Err(self.origins[key.name].error(format!(
                        "{} is not supported by this version, and ignoring it could pass work \
                         that it should stop; remove it, or set it to {off}",
                        key.name
                    )));
                }
                (Support::Idle, Some(value)) if *value != false => idle.push(key.name),
                _ => {}
            }
        }
        if !idle.is_empty() {
            warnings
                .push(format!("these keys have no effect in this version: {}", idle.join(", ")));
        }
        Ok(())
    }
}

fn unknown(name: &str, keys: &[Key]) -> String {
    let plain = |name: &str| name.to_lowercase().replace(['_', '-', ' '], "");
    let likeness = |key: &&Key| strsim::jaro_winkler(&plain(name), &plain(key.name));
    match keys
        .iter()
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
        .filter(|it| likeness(it) > 0.8)
    {
        Some(key) => format!("unknown key {name:?} is ignored; did you mean {:?}?", key.name),
        None => format!("unknown key {name:?} is ignored"),
    }
}
