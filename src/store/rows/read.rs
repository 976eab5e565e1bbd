//! Reading, which takes no lock and changes nothing.

use super::Store;
use super::log::ByKey;
use super::manifest::{Found, MANIFEST, Manifest};
use super::rules::SESSIONS;
use super::work::unless_damaged;
use crate::store::disk::{Kind, Open};
use crate::store::json::{Json, Text};
use crate::{Error, Result};

/// How often a reader starts over because a writer replaced the logs under it.
const READ_ATTEMPTS_MAX: usize = 100;

/// All the current rows of one work. It prints as one JSON object, with an array for each log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    work: String,
    version: u32,
    logs: Vec<(&'static str, Vec<String>)>,
}

impl Summary {
    /// The version of its manifest: 2, or 1 until a writer has rebuilt it.
    pub fn version(&self) -> u32 {
        self.version
    }

    /// The rows of `log` as JSON, in the order in which their keys first appeared.
    /// Those of `sessions` are strings.
    pub fn rows(&self, log: &str) -> &[String] {
        self.logs
            .iter()
            .find(|(name, _)| *name == log)
            .map_or(&[], |(_, rows)| rows)
    }
}

impl std::fmt::Display for Summary {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            r#"{{"version":{},"workId":"{}""#,
            self.version, self.work
        )?;
        let (sessions, others): (Vec<_>, Vec<_>) =
            self.logs.iter().partition(|(name, _)| *name == SESSIONS);
        sessions
            .iter()
            .chain(&others)
            .try_for_each(|(name, rows)| write!(f, r#","{name}":[{}]"#, rows.join(",")))?;
        f.write_str("}")
    }
}

/// What a work's manifest and cost totals say of it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Listed {
    /// The work's id.
    pub work: String,
    /// Why the manifest cannot be used, if it cannot.
    pub problem: Option<String>,
    /// One JSON object: `workId`, `version`, then `problem` or else `updatedAt`, `rows` (a count
    /// for each log), `latest` and `pullRequests`, and last `costTotals`, which is null if unknown.
    pub json: String,
}

impl Store {
    /// The committed rows of a work. `None` if it has no manifest.
    ///
    /// Fails with [`Error::Damaged`] if a log is not as the manifest says.
    pub fn show(&self, work: &str) -> Result<Option<Summary>> {
        let dir = self.work_dir(work)?;
        let mut damaged = None;
        for _ in 0..READ_ATTEMPTS_MAX {
            let found = self.read_manifest(work)?;
            let (version, logs) = match &found {
                Found::Missing => return Ok(None),
                Found::Version1(summary) => {
                    let rows = |name| {
                        summary
                            .get(name)
                            .and_then(Json::as_array)
                            .unwrap_or_default()
                    };
                    let texts = |&name| rows(name).iter().map(Json::to_string).collect();
                    (1, self.schema.logs.iter().map(texts).collect())
                }
                _ => {
                    let manifest = found.current(&dir)?;
                    // Damage counts only if the manifest still names the same logs afterwards.
                    if let Some((_, damage)) =
                        damaged.take().filter(|(logs, _)| *logs == manifest.logs)
                    {
                        return Err(damage);
                    }
                    match unless_damaged(self.committed_rows(work, manifest))? {
                        Ok(logs) => (2, logs),
                        Err(damage) => {
                            damaged = Some((manifest.logs.clone(), damage));
                            continue;
                        }
                    }
                }
            };
            let logs = self.schema.logs.iter().copied().zip(logs).collect();
            return Ok(Some(Summary {
                work: work.into(),
                version,
                logs,
            }));
        }
        Err(Error::Busy {
            path: dir,
            cause: "its logs were replaced during every attempt to read them".into(),
        })
    }

    fn committed_rows(&self, work: &str, manifest: &Manifest) -> Result<Vec<Vec<String>>> {
        let dir = self.work_dir(work)?;
        let sessions = self.schema.sessions();
        // Once all are open, a compaction can delete them and do no harm.
        let open = |(log, entry)| {
            Ok((
                log,
                entry,
                self.open_committed(&dir, log, entry, Open::Read)?.0,
            ))
        };
        let files = manifest.entries().map(open).collect::<Result<Vec<_>>>()?;
        let mut logs = vec![ByKey::default(); manifest.logs.len()];
        for (log, entry, file) in files {
            self.for_each_row(&file, 0..entry.bytes, 0, None, |_, row| {
                logs[log].insert(self.schema.key(log, row)?, row.to_owned());
                Ok(())
            })?;
        }
        let inline = manifest
            .inline_sessions
            .iter()
            .flatten()
            .map(Text::spelling);
        logs[sessions].extend(inline.map(|session| (session.to_owned(), String::new())));
        logs[sessions]
            .iter_mut()
            .for_each(|(session, row)| *row = format!("\"{session}\""));
        Ok(logs
            .into_iter()
            .map(|rows| rows.into_values().collect())
            .collect())
    }

    /// The works that have a manifest, sorted by id. It opens no log and no journal.
    pub fn list(&self) -> Result<Vec<Listed>> {
        let mut listed = Vec::new();
        for work in self.work_ids()? {
            let dir = self.work_dir(&work)?;
            if self
                .disk
                .stat(&dir)?
                .is_none_or(|stat| stat.kind != Kind::Directory)
            {
                continue;
            }
            let (version, members) = match self.read_manifest(&work) {
                Ok(Found::Missing) => continue,
                Ok(Found::Current(manifest)) => ("2", Ok(self.describe(&manifest))),
                Ok(Found::Version1(_)) => (
                    "1",
                    Err(format!(
                        "{} is still version 1",
                        dir.join(MANIFEST).display()
                    )),
                ),
                Ok(invalid) => (
                    "null",
                    invalid
                        .current(&dir)
                        .map(|_| String::new())
                        .map_err(|it| it.to_string()),
                ),
                Err(refusal @ Error::Refused { .. }) => ("null", Err(refusal.to_string())),
                Err(error) => return Err(error),
            };
            let problem = members.clone().err();
            let members = members
                .unwrap_or_else(|why| format!(r#""problem":{}"#, Json::String(Text::new(&why))));
            let totals = self.cost_totals(&work)?.unwrap_or_else(|| "null".into());
            let json = format!(
                r#"{{"workId":"{work}","version":{version},{members},"costTotals":{totals}}}"#
            );
            listed.push(Listed {
                work,
                problem,
                json,
            });
        }
        Ok(listed)
    }

    fn describe(&self, manifest: &Manifest) -> String {
        let inline = manifest
            .inline_sessions
            .as_ref()
            .map(|ids| (self.schema.sessions(), ids.len() as u64));
        let counts = manifest
            .entries()
            .map(|(log, entry)| (log, entry.rows))
            .chain(inline);
        let counts: Vec<_> = counts
            .map(|(log, rows)| format!(r#""{}":{rows}"#, self.schema.logs[log]))
            .collect();
        let Manifest {
            updated_at,
            latest,
            pull_requests,
            ..
        } = manifest;
        let at = updated_at.spelling();
        let counts = counts.join(",");
        format!(
            r#""updatedAt":"{at}","rows":{{{counts}}},"latest":{latest},"pullRequests":{pull_requests}"#
        )
    }
}
