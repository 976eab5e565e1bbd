//! One check's counts, and how those of several jobs or shards add up.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use itertools::Itertools;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Suite;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Check {
    pub suite: Suite,
    pub layout: String,
    pub scenario: String,
    /// Distinct sequences, inputs, faults, states or schedules, by suite.
    pub cases: u64,
    pub exhaustive: bool,
    /// In a sum: how many of the cases some exhaustive check reached. Only samples reached the rest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exhaustive_cases: Option<u64>,
    pub violations: u64,
    pub coverage: Coverage,
    /// What "exhaustive" is within, or what was sampled from.
    pub bounds: String,
    /// Crash states that differ from a counted one only by a write cut inside a page.
    pub tears: u64,
    /// Distinct operation sequences that the cases came from.
    pub sequences: u64,
    /// Why it was skipped or cut short.
    pub note: Option<String>,
    #[serde(default, skip_serializing_if = "Distinct::is_empty")]
    pub distinct: Distinct,
}

/// From best to worst. Parts add up to the worst of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Coverage {
    /// It belongs to other shards.
    NotRun,
    Exhaustive,
    /// It is a list of given cases, and no search.
    Fixed,
    Sampled,
    CutShort,
    Skipped,
}

/// The digests behind a check's counts, so that nothing is counted twice.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Distinct {
    cases: Digests,
    tears: Digests,
    sequences: Digests,
}

#[derive(Clone, Debug, Default)]
struct Digests(Vec<u64>);

impl Distinct {
    pub(crate) fn new(cases: Vec<u64>, tears: Vec<u64>, sequences: Vec<u64>) -> Distinct {
        Distinct {
            cases: Digests(cases),
            tears: Digests(tears),
            sequences: Digests(sequences),
        }
    }

    fn is_empty(&self) -> bool {
        [&self.cases, &self.tears, &self.sequences]
            .iter()
            .all(|list| list.0.is_empty())
    }

    fn lists(&mut self) -> [&mut Vec<u64>; 3] {
        [&mut self.cases.0, &mut self.tears.0, &mut self.sequences.0]
    }
}

impl Check {
    pub(crate) fn new(suite: Suite, layout: &str, scenario: &str, bounds: &str) -> Check {
        Check {
            suite,
            layout: layout.into(),
            scenario: scenario.into(),
            cases: 0,
            exhaustive: false,
            exhaustive_cases: None,
            violations: 0,
            coverage: Coverage::NotRun,
            bounds: bounds.into(),
            tears: 0,
            sequences: 0,
            note: None,
            distinct: Distinct::default(),
        }
    }

    pub(crate) fn is_same_check(&self, other: &Check) -> bool {
        (self.suite, &self.layout, &self.scenario) == (other.suite, &other.layout, &other.scenario)
    }

    pub(super) fn name(&self) -> String {
        format!(
            "the {} check “{}” of {}",
            self.suite, self.scenario, self.layout
        )
    }

    pub(super) fn coverage_in_words(&self) -> String {
        format!(
            "{}{}",
            self.coverage,
            self.note
                .as_ref()
                .map(|note| format!(": {note}"))
                .unwrap_or_default()
        )
    }

    pub(super) fn has_its_digests(&self) -> bool {
        let Distinct {
            cases,
            tears,
            sequences,
        } = &self.distinct;
        [cases, tears, sequences].map(|list| list.0.len() as u64)
            == [self.cases, self.tears, self.sequences]
    }

    pub(super) fn forget_digests(&mut self) {
        self.distinct = Distinct::default();
    }

    /// For a sum: counts the distinct cases of its exhaustive parts among `checks`.
    pub(super) fn count_exhaustive(&mut self, checks: &[Check]) {
        let is_a_part = |check: &&Check| check.suite == self.suite && check.layout == self.layout;
        let exhaustive = checks
            .iter()
            .filter(is_a_part)
            .filter(|check| check.exhaustive);
        let cases = exhaustive
            .map(|check| &check.distinct.cases.0)
            .kmerge()
            .dedup();
        self.exhaustive_cases = Some(cases.count() as u64);
    }

    /// Sets the counts from the digests.
    pub(super) fn count(&mut self) {
        for list in self.distinct.lists() {
            list.sort_unstable();
            list.dedup();
        }
        let [cases, tears, sequences] = self.distinct.lists();
        tears.retain(|tear| cases.binary_search(tear).is_err());
        [self.cases, self.tears, self.sequences] =
            [cases, tears, sequences].map(|list| list.len() as u64);
        self.exhaustive = self.coverage == Coverage::Exhaustive;
    }
}

pub(super) fn add(checks: &mut Vec<Check>, mut part: Check) {
    let Some(sum) = checks.iter_mut().find(|known| known.is_same_check(&part)) else {
        return checks.push(part);
    };
    if part.coverage > sum.coverage {
        sum.coverage = part.coverage;
        sum.note = part.note;
    }
    sum.violations += part.violations;
    for (all, more) in sum.distinct.lists().into_iter().zip(part.distinct.lists()) {
        all.append(more);
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Coverage::NotRun => "not run",
            Coverage::Exhaustive => "exhaustive",
            Coverage::Fixed => "fixed cases",
            Coverage::Sampled => "sampled",
            Coverage::CutShort => "cut short",
            Coverage::Skipped => "skipped",
        })
    }
}

impl Serialize for Digests {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let bytes: Vec<u8> = self
            .0
            .iter()
            .flat_map(|digest| digest.to_le_bytes())
            .collect();
        serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
    }
}

impl<'de> Deserialize<'de> for Digests {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = BASE64_STANDARD
            .decode(String::deserialize(deserializer)?)
            .map_err(serde::de::Error::custom)?;
        Ok(Digests(
            bytes
                .as_chunks()
                .0
                .iter()
                .copied()
                .map(u64::from_le_bytes)
                .collect(),
        ))
    }
}
