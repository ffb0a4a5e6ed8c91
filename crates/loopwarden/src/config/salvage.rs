//! Keeps what is sound of a faulty `config.toml`, so that one typo lifts no cap and stops no alert.

use toml::{Table, Value};

use super::Config;

/// A file with more lines than this that are not TOML is given up.
const MOST_BAD_LINES: usize = 20;

pub(super) fn sound_part(source: &str) -> Option<Config> {
    let read = |value: &Value| value.clone().try_into::<Config>().ok();
    let is_sound = |value: &Value| read(value).is_some_and(|it| it.classifier().is_ok());
    read(&pruned(Value::Table(without_bad_lines(source.to_owned())?), &is_sound)?)
}

fn without_bad_lines(mut source: String) -> Option<Table> {
    for _ in 0..=MOST_BAD_LINES {
        let at = match source.parse::<Table>() {
            Ok(table) => return Some(table),
            Err(error) => source.floor_char_boundary(error.span()?.start),
        };
        let start = source[..at].rfind('\n').map_or(0, |it| it + 1);
        // The keys under a bad heading must not fall to the table before it.
        let until =
            if source[start..].trim_start_matches(' ').starts_with('[') { "\n[" } else { "\n" };
        let end = source[start..].find(until).map_or(source.len(), |it| start + it + 1);
        source.replace_range(start..end, "");
    }
    None
}

/// `value` without the keys and the elements that make it unsound.
fn pruned(value: Value, is_sound: &dyn Fn(&Value) -> bool) -> Option<Value> {
    let kept = match value {
        whole if is_sound(&whole) => return Some(whole),
        Value::Table(table) => {
            let with = |kept: &Table, key: &String, value: &Value| {
                Value::Table(
                    kept.clone().into_iter().chain([(key.clone(), value.clone())]).collect(),
                )
            };
            // Each by itself first, which is quick for a thousand jobs. Then keys that clash.
            let alone = table.into_iter().filter_map(|(key, value)| {
                let value = pruned(value, &|it| is_sound(&with(&Table::new(), &key, it)))?;
                Some((key, value))
            });
            let mut kept: Table = alone.collect();
            if !is_sound(&Value::Table(kept.clone())) {
                for (key, value) in std::mem::take(&mut kept) {
                    if is_sound(&with(&kept, &key, &value)) {
                        kept.insert(key, value);
                    }
                }
            }
            Value::Table(kept)
        }
        Value::Array(mut elements) => {
            elements.retain(|it| is_sound(&Value::Array(vec![it.clone()])));
            Value::Array(elements)
        }
        _ => return None,
    };
    is_sound(&kept).then_some(kept)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_costs_only_its_own_key() {
        for fault in [
            "timeot = '1h'",
            "timeout = 45",
            "timeout = 45m",
            "timeout = 'unclosed",
            "schedule = '0 * * * *'",
            "sources = [{ kind = 'nothing' }]",
            "[jobs.other\nevery = '5m'",
            "[[notify]]\nkind = 'pigeon'",
            "[[classify.rules]]\npattern = '('\nsignal = 'auth'",
        ] {
            let source = format!(
                "[[notify]]\nkind = 'command'\ncommand = 'true'\n[jobs.j]\nevery = '1h'\nmax_daily_cost_usd = 2\n{fault}\n[jobs.k]"
            );
            let config = sound_part(&source).expect(fault);
            let job = &config.jobs["j"];
            assert_eq!(job.max_daily_cost_usd.map(|it| it.0), Some(2.0), "{fault}");
            assert_eq!(job.cadence().unwrap().to_string(), "1h", "{fault}");
            assert_eq!(config.notify.open(&Default::default()).len(), 1, "{fault}");
            assert!(config.jobs.contains_key("k") && config.classifier().is_ok(), "{fault}");
        }
    }
}
