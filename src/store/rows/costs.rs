//! The two cost files. The application computes them, and the manifest does not commit them.

use serde::Serialize;

use super::Store;
use super::manifest::document;
use crate::store::disk::Sharing;
use crate::store::json::{Json, indented};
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
        let (disk, dir) = (&self.disk, self.work_dir(work)?);
        let checked = |name: &str, text: &str| {
            let refuse =
                |cause| Error::refused(&dir.join(name), format!("the new content is {cause}"));
            let members = document(text.as_bytes()).map_err(refuse)?;
            match members.string("workId") {
                Some(other) if other != work => {
                    Err(refuse(format!("for the work \"{other:.60}\"")))
                }
                _ => Ok(Json::Object(members)),
            }
        };
        let (totals, report) = (checked(TOTALS, totals)?, checked(REPORT, report)?);
        if disk.stat(&dir)?.is_none() {
            return Err(Error::refused(&dir, "no such work"));
        }
        let _work = disk.lock_dir(&dir, Sharing::Exclusive)?;
        let (now_ms, last_ms) = (disk.now_ms(), self.memory().reported_ms.get(work).copied());
        let is_due = last_ms
            .is_none_or(|last_ms| !(0..REPORT_EVERY_MS).contains(&(now_ms - last_ms)))
            || disk
                .stat(&dir.join(TOTALS))?
                .and(disk.stat(&dir.join(REPORT))?)
                .is_none();
        if self.dry_run {
            return Ok(Published { report: is_due });
        }
        for (name, value) in [(TOTALS, totals)]
            .into_iter()
            .chain(is_due.then_some((REPORT, report)))
        {
            self.replace_unleased(&dir.join(name), &(indented(&value) + "\n"), "rows.costs")?;
        }
        disk.sync_dir(&dir, "rows.costs")?;
        if is_due {
            self.memory().reported_ms.insert(work.into(), now_ms);
        }
        Ok(Published { report: is_due })
    }

    /// A work's cost totals as one line of JSON. `None` if they are missing or not a JSON object.
    pub fn cost_totals(&self, work: &str) -> Result<Option<String>> {
        let totals = self.read_document(&self.work_dir(work)?.join(TOTALS))?;
        Ok(totals.and_then(Result::ok).map(|totals| totals.to_string()))
    }
}
