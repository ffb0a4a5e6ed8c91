//! Reads values of `config.toml` so that an error points at the line that caused it.

use std::fmt;
use std::time::Duration;

use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// A duration, such as "90s", "10m", "1h30m" or "2d".
#[derive(Clone, Copy, Debug, PartialEq, Eq, JsonSchema)]
pub struct Span(#[schemars(with = "String")] pub Duration);

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Span, D::Error> {
        parsed(deserializer, "a quoted duration, such as \"10m\"", crate::duration::parse).map(Span)
    }
}

/// A time zone's name, such as "Europe/Berlin", or an offset such as "+09:00".
#[derive(Clone, Debug, PartialEq, Eq, JsonSchema)]
pub struct Zone(#[schemars(with = "String")] pub TimeZone);

impl std::str::FromStr for Zone {
    type Err = String;

    fn from_str(name: &str) -> Result<Zone, String> {
        let zone = jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(name.trim());
        zone.map(Zone).map_err(|_| {
            format!("{name:?} is not a known time zone; write one such as Europe/Berlin or UTC")
        })
    }
}

impl<'de> Deserialize<'de> for Zone {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Zone, D::Error> {
        parsed(deserializer, "a time zone's name", str::parse)
    }
}

/// Reads a string through `parse`. `expected` is what a value of another type is told.
pub fn parsed<'de, T, E: fmt::Display, D: Deserializer<'de>>(
    deserializer: D,
    expected: &'static str,
    parse: fn(&str) -> Result<T, E>,
) -> Result<T, D::Error> {
    struct Text<T, E>(&'static str, fn(&str) -> Result<T, E>);

    impl<T, E: fmt::Display> Visitor<'_> for Text<T, E> {
        type Value = T;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str(self.0)
        }

        fn visit_str<F: Error>(self, text: &str) -> Result<T, F> {
            (self.1)(text).map_err(F::custom)
        }
    }

    deserializer.deserialize_str(Text(expected, parse))
}

/// Reads a table and checks its keys against each other. The check runs while the table is being
/// read, because an error raised afterwards would point at the table's parent.
pub fn checked_table<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
    deserializer: D,
    check: fn(&T) -> Result<(), String>,
) -> Result<T, D::Error> {
    struct Table<T>(fn(&T) -> Result<(), String>);

    impl<'de, T: Deserialize<'de>> Visitor<'de> for Table<T> {
        type Value = T;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a table")
        }

        fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
            let table = T::deserialize(MapAccessDeserializer::new(map))?;
            (self.0)(&table).map_err(A::Error::custom)?;
            Ok(table)
        }
    }

    deserializer.deserialize_map(Table(check))
}
