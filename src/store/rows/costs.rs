//! The two cost files. The application computes them, and the manifest does not commit them.

use serde::Serialize;

use super::Store;
use super::document::parse_document;
use crate::store::disk::Sharing;
use crate::store::json::{Json, expect_exact_numbers, indented};
use crate::{Error, Result};

const TOTALS: &str = "cost-totals.json";
const REPORT: &str = "costs.json";
const REPORT_EVERY_MS: i64 = 5 * 60 * 1000;

/// What was published besides the totals, which always are.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Published {
    /// Whether the full report was written too.
    pub report: bool,
}

impl Store {
    /// Durably replaces a work's cost totals, and its full report if that is due. Each is a JSON object.
    ///
    /// The report is due on this store's first pass, when either file is missing, and five minutes
    /// after it was last written.
    pub fn publish_costs(&self, work: &str, totals: &str, report: &str) -> Result<Published> {
        let disk = &self.disk;
        let dir = self.work_dir(work)?;
        let checked = |name: &str, text: &str| {
            let refuse =
                |cause| Error::refused(&dir.join(name), format!("the new content is {cause}"));
            let members = parse_document(text.as_bytes()).map_err(refuse)?;
            let json = text.trim_start_matches('\u{feff}');
            expect_exact_numbers(json).map_err(|cause| Error::refused(&dir.join(name), cause))?;
            match members.string("workId") {
                Some(other) if other != work => {
                    Err(refuse(format!("for the work \"{other:.60}\"")))
                }
                _ => Ok(Json::Object(members)),
            }
        };
        let totals = checked(TOTALS, totals)?;
        let report = checked(REPORT, report)?;
        if disk.stat(&dir)?.is_none() {
            return Err(Error::refused(&dir, "no such work"));
        }
        let _work = disk.lock_dir(&dir, Sharing::Exclusive)?;
        let now_ms = disk.now_ms();
        let last_ms = self.memory().reported_ms.get(work).copied();
        // A clock that went back counts as due too, or it could put the report off for ever.
        let is_recent =
            last_ms.is_some_and(|last_ms| (0..REPORT_EVERY_MS).contains(&(now_ms - last_ms)));
        let exists = |name| disk.stat(&dir.join(name)).map(|stat| stat.is_some());
        let is_due = !is_recent || !exists(TOTALS)? || !exists(REPORT)?;
        if self.dry_run {
            return Ok(Published { report: is_due });
        }
        let publish = |name, value| {
            self.replace_document(&dir.join(name), &(indented(value) + "\n"), "rows.costs")
        };
        publish(TOTALS, &totals)?;
        if is_due {
            publish(REPORT, &report)?;
        }
        disk.sync_dir(&dir, "rows.costs")?;
        if is_due {
            self.memory().reported_ms.insert(work.into(), now_ms);
        }
        Ok(Published { report: is_due })
    }

    /// A work's cost totals as one line of JSON. `None` if they are missing or not a JSON object.
    pub fn cost_totals(&self, work: &str) -> Result<Option<String>> {
        let totals = self.read_valid_document(&self.work_dir(work)?.join(TOTALS))?;
        Ok(totals.map(|totals| totals.to_string()))
    }
}
