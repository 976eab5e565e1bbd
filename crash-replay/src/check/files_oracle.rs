//! The oracle for when the user gives none: files hold their old or their new bytes.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::judge::Showing;
use super::reading::shown_path;
use crate::{Body, Image};

/// What is at a path. A symbolic link on the way is not followed.
pub(super) fn body_at<'a>(image: &'a Image, path: &Path) -> Option<&'a Body> {
    image.exactly(path).map(|ino| &image[ino].body)
}

/// `changed` lists the paths at which `before` and `after` may differ.
pub(super) fn judge(
    [before, after]: [&Image; 2],
    changed: &[PathBuf],
    state: &Image,
    is_ignored: impl Fn(&Path) -> bool,
) -> Showing {
    let mut paths: BTreeSet<_> = state
        .changes_from(before)
        .into_iter()
        .map(|change| change.path)
        .collect();
    paths.extend(changed.iter().cloned());
    // The first path of each sort.
    let (mut gone, mut rewritten, mut partial, mut unmade, mut stale) =
        (None, None, None, None, None);
    for path in paths.iter().filter(|path| !is_ignored(path)) {
        let [old, new, found] = [before, after, state].map(|image| body_at(image, path));
        let first = match (old, new) {
            (None | Some(Body::Dir), None) => continue,
            (Some(_), None) if found == old => continue,
            (Some(_), None) => &mut gone,
            (Some(_), Some(_)) if found == new && old != new => &mut rewritten,
            _ if found == new => continue,
            (None, Some(Body::Dir)) => &mut stale,
            (None, Some(_)) if found.is_none() => &mut unmade,
            (None, Some(_)) => &mut partial,
            (Some(_), Some(_)) if found == old => &mut stale,
            (Some(_), Some(_)) => {
                return Showing::Neither(format!("{}, neither old nor new", describe(state, path)));
            }
        };
        first.get_or_insert(path);
    }
    match (gone, rewritten, partial.or(unmade)) {
        (Some(gone), _, Some(short)) => Showing::Neither(format!(
            "{} while {}",
            describe(state, gone),
            describe(state, short)
        )),
        (_, Some(rewritten), Some(short)) if partial.is_some() => Showing::Neither(format!(
            "{} has changed while {}",
            shown_path(rewritten),
            describe(state, short)
        )),
        (.., Some(short)) => Showing::Old(describe(state, short)),
        _ => stale.map_or(Showing::New, |path| {
            Showing::Old(format!("{} is as before", shown_path(path)))
        }),
    }
}

fn describe(state: &Image, path: &Path) -> String {
    let condition = match body_at(state, path) {
        None => "is missing".into(),
        Some(Body::File(bytes)) if bytes.is_empty() => "is empty".into(),
        Some(Body::File(bytes)) if bytes.iter().all(|byte| *byte == 0) => "is all zeros".into(),
        Some(Body::File(bytes)) => format!("is damaged or partial ({} bytes)", bytes.len()),
        Some(_) => "is something else".into(),
    };
    format!("{} {condition}", shown_path(path))
}
