//! Making one report of a run's shards and of the evidence beside it.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde::Deserialize;

use super::evidence::Evidence;
use super::{Check, Report, SCHEMA, Shard};
use crate::error::Result;

/// A `report.json`, or a job's evidence, and the file that it came from.
pub struct Part {
    file: String,
    content: Content,
}

enum Content {
    Gate(Box<Report>),
    Evidence(Box<Evidence>),
}

#[derive(Deserialize)]
struct Header {
    schema: u32,
    source: Option<String>,
    job: Option<String>,
}

impl Part {
    /// Reads a file, and the findings that lie beside it.
    pub fn read(path: &Path) -> Result<Part> {
        let file = path.display().to_string();
        let bytes = fs::read(path).map_err(|error| format!("cannot read {file}: {error}"))?;
        let mut content = Content::parse(&bytes)
            .map_err(|error| format!("{file} is not a report of the gate, or evidence: {error}"))?;
        if let Content::Gate(report) = &mut content {
            report.load_findings_beside(path);
        }
        Ok(Part { file, content })
    }

    /// The [name](Report::test) of the test that wrote it, if a test did.
    pub fn test(&self) -> Option<String> {
        match &self.content {
            Content::Gate(report) => report.test(),
            Content::Evidence(_) => None,
        }
    }
}

impl Report {
    /// Reads the `report.json` of a whole run.
    pub fn read(path: &Path) -> Result<Report> {
        let Part { file, content } = Part::read(path)?;
        match content {
            Content::Gate(report) if report.shard.is_none() => Ok(*report),
            _ => Err(format!(
                "{file} is not the report of a whole run; `crashgate report merge` makes one"
            )
            .into()),
        }
    }
}

impl Content {
    fn parse(bytes: &[u8]) -> serde_json::Result<Content> {
        use serde::de::Error;
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        match serde_json::from_slice(bytes)? {
            Header {
                schema: SCHEMA,
                job: Some(_),
                ..
            } => serde_json::from_slice(bytes).map(Content::Evidence),
            Header {
                schema: SCHEMA,
                source: None,
                ..
            } => serde_json::from_slice(bytes).map(Content::Gate),
            Header { schema: SCHEMA, .. } => {
                Err(Error::custom("it is a finding, or the result of `check`"))
            }
            Header { schema, .. } => Err(Error::custom(format!(
                "its schema is {schema}, and ours is {SCHEMA}"
            ))),
        }
    }
}

/// Makes one report of a run's shards and its evidence. `Err` says why they are not one whole run.
pub fn merge(parts: Vec<Part>) -> Result<Report, String> {
    let mut runs = Vec::new();
    let mut evidence = BTreeMap::new();
    for Part { file, content } in parts {
        match content {
            Content::Gate(report) => runs.push((file, *report)),
            Content::Evidence(it) => {
                if let Some((other, it)) = evidence.insert(it.job, (file.clone(), *it)) {
                    return Err(format!(
                        "the {} evidence is repeated, in {other} and {file}",
                        it.job
                    ));
                }
            }
        }
    }
    runs.sort_by_key(|(_, report)| report.shard.map(|shard| shard.index));
    require_one_run(&runs)?;
    let mut reports = runs.into_iter().map(|(_, report)| report);
    let mut whole = reports.next().expect("one run has a report");
    if let Some(shard) = whole.shard.take() {
        reports.for_each(|report| whole.absorb(report));
        whole.merged_shards = Some(shard.count);
        whole.conclude();
    }
    whole
        .evidence
        .retain(|earlier| !evidence.contains_key(&earlier.job));
    whole
        .evidence
        .extend(evidence.into_values().map(|(_, it)| it));
    whole.evidence.sort_by_key(|it| it.job);
    whole.judge();
    Ok(whole)
}

/// Makes one report for each test of a [`Gate`](crate::Gate) among the parts. `Err` says why that cannot be done.
pub fn merge_each_test(parts: Vec<Part>) -> Result<Vec<Report>, String> {
    let mut by_test = BTreeMap::<_, Vec<_>>::new();
    for part in parts {
        let not_a_test = || {
            format!(
                "{} is not the report of a test, a check or a store",
                part.file
            )
        };
        let test = part.test().ok_or_else(not_a_test)?;
        by_test.entry(test).or_default().push(part);
    }
    by_test.into_values().map(merge).collect()
}

/// `runs` is sorted by shard.
fn require_one_run(runs: &[(String, Report)]) -> Result<(), String> {
    let (first_file, first) = runs
        .first()
        .ok_or("none of the files is a report of `crashgate verify`")?;
    for ((earlier_file, earlier), (file, report)) in runs.iter().zip(&runs[1..]) {
        if let Some(difference) = first.difference_from(report) {
            return Err(format!(
                "{first_file} and {file} are not of one run: {difference}"
            ));
        } else if earlier.shard == report.shard {
            let what = report
                .shard
                .map_or("the whole run".into(), |shard| format!("shard {shard}"));
            return Err(format!("{what} is repeated, in {earlier_file} and {file}"));
        }
    }
    let Some(Shard { count, .. }) = first.shard else {
        return Ok(());
    };
    let is_given = |shard: &Shard| runs.iter().any(|(_, report)| report.shard == Some(*shard));
    if let Some(missing) = (1..=count)
        .map(|index| Shard { index, count })
        .find(|shard| !is_given(shard))
    {
        return Err(format!(
            "shard {missing} is missing; there are {} of {count}",
            runs.len()
        ));
    } else if runs.len() != count {
        return Err(format!(
            "there are {} reports for {count} shards",
            runs.len()
        ));
    }
    match runs
        .iter()
        .find(|(_, report)| !report.checks.iter().all(Check::has_its_digests))
    {
        Some((file, _)) => Err(format!(
            "{file} lacks the digests behind its counts; merge the shard's report.json, not what --json prints"
        )),
        None => Ok(()),
    }
}

impl Report {
    fn difference_from(&self, other: &Report) -> Option<String> {
        let traits = |report: &Report| {
            [
                format!("commit {}", report.commit),
                format!("version {}", report.version),
                format!("`{}`", report.selection.command(None)),
                report.shard.map_or("a whole run".into(), |shard| {
                    format!("one of {} shards", shard.count)
                }),
            ]
        };
        let differing = traits(self)
            .into_iter()
            .zip(traits(other))
            .find(|(ours, theirs)| ours != theirs);
        let same_checks = self.checks.len() == other.checks.len()
            && self
                .checks
                .iter()
                .zip(&other.checks)
                .all(|(a, b)| a.is_same_check(b) && a.bounds == b.bounds);
        let differing = differing.map(|(ours, theirs)| format!("{ours} against {theirs}"));
        differing.or((!same_checks).then(|| "they list different checks".into()))
    }

    fn absorb(&mut self, shard: Report) {
        self.seconds += shard.seconds;
        for (layout, seconds) in shard.layout_seconds {
            *self.layout_seconds.entry(layout).or_default() += seconds;
        }
        shard
            .checks
            .into_iter()
            .for_each(|check| self.add_check(check));
        self.explored.extend(shard.explored);
        self.add_reached(shard.reached);
        self.planted.redundant.extend(shard.planted.redundant);
        for bug in shard.planted.bugs {
            // Every shard lists the bug that `--plant` names.
            match self
                .planted
                .bugs
                .iter_mut()
                .find(|known| known.is_same_bug(&bug))
            {
                Some(known) => known.caught_by = known.caught_by.take().or(bug.caught_by),
                None => self.planted.bugs.push(bug),
            }
        }
        for (known, theirs) in self.known.iter_mut().zip(shard.known) {
            known.times += theirs.times;
        }
        for finding in shard.findings {
            if !self.findings.iter().any(|it| it.stands_for(&finding)) {
                self.findings.push(finding);
            }
        }
    }
}
