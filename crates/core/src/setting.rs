//! Reads values of `config.toml` so that an error points at the line that caused it.

use std::fmt;
use std::marker::PhantomData;

use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// Reads a table and checks its keys against each other. The check runs while the table is being
/// read, because an error raised afterwards would point at the table's parent.
pub fn checked_table<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
    deserializer: D,
    check: fn(&T) -> Result<(), String>,
) -> Result<T, D::Error> {
    struct Table<T>(fn(&T) -> Result<(), String>, PhantomData<T>);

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

    deserializer.deserialize_map(Table(check, PhantomData))
}
