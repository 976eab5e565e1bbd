//! `work.json`: which generation of each log is current, and how much of it is committed.

use std::path::{Path, PathBuf};

use super::Store;
use super::document::Document;
use super::rules::Schema;
use crate::store::json::{Json, Object, Text};
use crate::{Error, Result};

pub(super) const MANIFEST: &str = "work.json";

/// What a manifest commits of one log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Entry {
    pub generation: u64,
    pub bytes: u64,
    pub rows: u64,
}

#[derive(Clone)]
pub(super) struct Manifest {
    pub updated_at: Text<'static>,
    /// By log number. An empty log has no entry.
    pub logs: Vec<Option<Entry>>,
    pub latest: Object,
    pub pull_requests: String,
    /// Earlier builds listed the sessions here. They then stand in for the sessions log.
    pub inline_sessions: Option<Vec<Text<'static>>>,
}

/// What a work has for a manifest.
pub(super) enum Found {
    Missing,
    Current(Manifest),
    /// The whole summary in one object.
    Version1(Object),
    /// With whatever members it has.
    Invalid {
        cause: String,
        members: Object,
    },
}

impl Found {
    pub(super) fn current(&self, dir: &Path) -> Result<&Manifest> {
        let cause = match self {
            Found::Current(manifest) => return Ok(manifest),
            Found::Missing => "it is missing",
            Found::Version1(_) => "it is still version 1",
            Found::Invalid { cause, .. } => cause,
        };
        Err(Error::damaged(&dir.join(MANIFEST), cause))
    }

    /// The generation that it names for a log, even if it is invalid.
    pub(super) fn generation(&self, schema: &Schema, log: usize) -> Option<u64> {
        match self {
            Found::Current(manifest) => manifest.logs[log].map(|entry| entry.generation),
            Found::Invalid { members, .. } => positive(
                members.get("logs")?.as_object()?.get(schema.logs[log])?,
                "generation",
            ),
            Found::Missing | Found::Version1(_) => None,
        }
    }
}

fn positive(entry: &Json, name: &str) -> Option<u64> {
    u64::try_from(entry.as_object()?.get(name)?.as_integer()?)
        .ok()
        .filter(|&number| number > 0)
}

impl Manifest {
    pub(super) fn empty(schema: &Schema) -> Manifest {
        Manifest {
            updated_at: Text::new(""),
            logs: vec![None; schema.logs.len()],
            latest: Object::default(),
            pull_requests: "[]".into(),
            inline_sessions: None,
        }
    }

    fn parse(members: &Object, schema: &Schema, work: &str) -> Result<Manifest, String> {
        let wrong = |name: &str| format!("its member {name} is missing or wrong");
        if members.get("version").and_then(Json::as_integer) != Some(2) {
            return Err(wrong("version"));
        }
        if members.string("workId") != Some(work) {
            return Err(wrong("workId"));
        }
        let object = |name| {
            members
                .get(name)
                .and_then(Json::as_object)
                .ok_or_else(|| wrong(name))
        };
        let mut logs = vec![None; schema.logs.len()];
        for (name, entry) in object("logs")?.iter() {
            let figures = ["generation", "bytes", "rows"].map(|figure| positive(entry, figure));
            match (schema.number(name.spelling()), figures) {
                // Each row takes at least a byte and a newline.
                (Some(log), [Some(generation), Some(bytes), Some(rows)]) if bytes > rows => {
                    logs[log] = Some(Entry {
                        generation,
                        bytes,
                        rows,
                    });
                }
                _ => return Err(wrong(&format!("logs.{:.60}", name.spelling()))),
            }
        }
        let strings = |list: &Json| {
            list.as_array()?
                .iter()
                .map(|id| id.as_text().cloned())
                .collect::<Option<_>>()
        };
        let inline_sessions: Option<Vec<_>> = members
            .get("sessions")
            .map(|list| strings(list).ok_or_else(|| wrong("sessions")))
            .transpose()?;
        if inline_sessions.is_some() {
            logs[schema.sessions()] = None;
        }
        let updated_at = members
            .get("updatedAt")
            .and_then(Json::as_text)
            .ok_or_else(|| wrong("updatedAt"))?;
        let links = members
            .get("pullRequests")
            .filter(|links| links.as_array().is_some());
        Ok(Manifest {
            updated_at: updated_at.clone(),
            logs,
            latest: object("latest")?.clone(),
            pull_requests: links.ok_or_else(|| wrong("pullRequests"))?.to_string(),
            inline_sessions,
        })
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = (usize, Entry)> {
        self.logs
            .iter()
            .enumerate()
            .filter_map(|(log, entry)| Some((log, (*entry)?)))
    }

    /// The file's text. Inline sessions are never written.
    pub(super) fn encode(&self, schema: &Schema, work: &str) -> String {
        let encode_entry = |(log, entry): (usize, Entry)| {
            let Entry {
                generation,
                bytes,
                rows,
            } = entry;
            let name = schema.logs[log];
            format!(r#""{name}":{{"generation":{generation},"bytes":{bytes},"rows":{rows}}}"#)
        };
        let logs = self
            .entries()
            .map(encode_entry)
            .collect::<Vec<_>>()
            .join(",");
        let at = self.updated_at.spelling();
        let Manifest {
            latest,
            pull_requests,
            ..
        } = self;
        format!(
            "{{\"version\":2,\"workId\":\"{work}\",\"updatedAt\":\"{at}\",\"logs\":{{{logs}}},\"latest\":{latest},\"pullRequests\":{pull_requests}}}\n"
        )
    }
}

impl Store {
    pub(super) fn works(&self) -> PathBuf {
        self.root.join("work")
    }

    pub(super) fn work_dir(&self, work: &str) -> Result<PathBuf> {
        self.schema
            .check_work_id(work)
            .map_err(|cause| Error::refused(&self.root, cause))?;
        Ok(self.works().join(work))
    }

    /// The ids of the works that have a folder, sorted.
    pub(crate) fn work_ids(&self) -> Result<Vec<String>> {
        let mut names = self.disk.list(&self.works())?;
        names.retain(|name| self.schema.check_work_id(name).is_ok());
        Ok(names)
    }

    /// Refuses a manifest of a later version, which a rebuild would destroy.
    pub(super) fn read_manifest(&self, work: &str) -> Result<Found> {
        let path = self.work_dir(work)?.join(MANIFEST);
        let members = match self.read_document(&path)? {
            Document::Missing => return Ok(Found::Missing),
            Document::Invalid(cause) => {
                return Ok(Found::Invalid {
                    cause,
                    members: Object::default(),
                });
            }
            Document::Valid(members) => members,
        };
        Ok(match members.get("version").and_then(Json::as_integer) {
            Some(version @ 3..) => {
                return Err(Error::refused(
                    &path,
                    format!("version {version} is newer than this program"),
                ));
            }
            Some(1) if members.string("workId") == Some(work) => Found::Version1(members),
            _ => match Manifest::parse(&members, &self.schema, work) {
                Ok(manifest) => Found::Current(manifest),
                Err(cause) => Found::Invalid { cause, members },
            },
        })
    }
}
