//! What the verdict must say of a program's changes outside the data directory, where no command looks at them.

use super::spec::OracleSpec;
use crate::outside::{self, Change};
use crate::text::{listed, shown_path};
use crate::{Image, NoVerdict, Recording};

/// Adds a note for what a whole run leaves there. If we compare bytes ourselves, there is no command to tell us
/// which files matter, so whatever looks like data gives a doubt.
pub(super) fn weigh(recording: &mut Recording, spec: &OracleSpec) -> Result<(), NoVerdict> {
    let ignored = spec.ignored_outside()?;
    let changes = recording.strays.that_matter(|path| ignored.is_match(path));
    if !spec.has_commands() {
        let takes_data_away = takes_data_away(&recording.trace.start, &recording.trace.end()?);
        let is_data = |change: &Change| {
            let is_private = !change.is_allowed && !change.is_refused;
            let replaces_a_file = is_private && change.is_overwritten;
            let may_be_the_only_copy = takes_data_away && change.is_written && change.lasts();
            change.is_linked || replaces_a_file || may_be_the_only_copy
        };
        let data: Vec<_> = changes.paths_where(is_data).collect();
        if !data.is_empty() {
            let why = "with no --read or --assert that has to count as data";
            recording.doubts.push(outside::refusal(data, why));
        }
    }
    let is_forgotten = |it: &Change| it.lasts() && !it.is_dir && !it.is_allowed && !it.is_refused;
    let names = listed(
        changes
            .paths_where(is_forgotten)
            .map(|path| shown_path(path)),
    );
    if !names.is_empty() {
        recording.notes.push(format!(
            "the program also writes {names}, outside the data directory, which was not checked"
        ));
    }
    Ok(())
}

/// Whether a file that had bytes is gone or empty after the run, and no other file of the directory has them.
fn takes_data_away(before: &Image, after: &Image) -> bool {
    let changes = after.changes_from(before);
    let contents = |image: &Image, ino: Option<_>| {
        let content = ino.and_then(|ino| image[ino].content());
        content.filter(|it| !it.is_empty()).map(|it| it.digest())
    };
    let kept: foldhash::HashSet<_> = changes
        .iter()
        .filter_map(|it| contents(after, it.after))
        .collect();
    let emptied = changes
        .iter()
        .filter(|it| contents(after, it.after).is_none());
    emptied
        .filter_map(|it| contents(before, it.before))
        .any(|old| !kept.contains(&old))
}
