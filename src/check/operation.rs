//! One operation of a store, as `crashgate.toml` has it: a command, or a table.

use std::collections::BTreeMap;
use std::fmt;

use crash_replay::check::Operation;
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(remote = "Self", deny_unknown_fields)]
pub(super) struct OperationTable {
    run: String,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    with: BTreeMap<String, Vec<Scalar>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    removes: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expect: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    unchanged: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    resumes: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    outside: bool,
}

/// A value to try. A command gets each as text, so `1` is as good as `"1"`.
#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged, expecting = "a string, a whole number, true or false")]
enum Scalar {
    Text(String),
    Number(i64),
    Truth(bool),
}

impl OperationTable {
    pub(super) fn operation(&self) -> Operation {
        let text = |value: &Scalar| match value {
            Scalar::Text(text) => text.clone(),
            Scalar::Number(number) => number.to_string(),
            Scalar::Truth(truth) => truth.to_string(),
        };
        let with = self
            .with
            .iter()
            .map(|(name, values)| (name.clone(), values.iter().map(text).collect()));
        let mut operation = Operation::default();
        operation.run = self.run.clone();
        operation.with = with.collect();
        operation.removes = self.removes.clone();
        operation.expect = self.expect.clone();
        operation.unchanged = self.unchanged;
        operation.resumes = self.resumes;
        operation.outside = self.outside;
        operation
    }
}

impl Serialize for OperationTable {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, serializer)
    }
}

/// An untagged enum would hide which key of the table is misspelt, and on which line.
impl<'de> Deserialize<'de> for OperationTable {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(CommandOrTable)
    }
}

struct CommandOrTable;

impl<'de> Visitor<'de> for CommandOrTable {
    type Value = OperationTable;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a command, or a table with `run`")
    }

    fn visit_str<E: de::Error>(self, run: &str) -> Result<OperationTable, E> {
        Ok(OperationTable {
            run: run.into(),
            ..OperationTable::default()
        })
    }

    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<OperationTable, A::Error> {
        OperationTable::deserialize(MapAccessDeserializer::new(table))
    }
}
