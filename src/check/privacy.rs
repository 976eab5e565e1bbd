//! Reports and findings quote the data and the source, so nobody may read them who cannot read those.
//!
//! If any file that they may quote is closed to other users, everything that we write is for its owner
//! alone. The folder that `--out` names keeps its mode, since it may be `.` or `/tmp`.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use crash_replay::{Image, Ino, Kind};
use rustix::fs::Mode;

use crate::report::Checked;

const OTHERS_READ: u32 = 0o004;
const OTHERS_ENTER: u32 = 0o001;

/// To be called before anything is written to the cleared folder of `--out`, or to `report`.
pub(crate) fn protect_output(checks: &[Checked], report: Option<&Path>) -> io::Result<()> {
    if checks.iter().all(is_public) {
        return Ok(());
    }
    rustix::process::umask(Mode::RWXG | Mode::RWXO);
    // A file that is written again keeps its mode.
    if let Some(file) = report.filter(|file| file.is_file()) {
        fs::set_permissions(file, Permissions::from_mode(0o600))?;
    }
    Ok(())
}

fn is_public(check: &Checked) -> bool {
    let cases = check.outcome.iter().flat_map(|outcome| &outcome.cases);
    let clean_states = check.outcome.iter().flat_map(|it| &it.clean_states);
    let mut images = cases.map(|case| &case.crashed).chain(clean_states);
    let is_dir_public = |dir: &String| is_public_tree(dir.as_ref()).unwrap_or(false);
    let findings = check.outcome.iter().flat_map(|outcome| &outcome.findings);
    let mut listings = findings.flat_map(|finding| &finding.listings);
    check.dir.as_ref().is_none_or(is_dir_public)
        && images.all(is_public_image)
        && listings.all(|listing| is_public_tree(&listing.path).unwrap_or(false))
}

fn is_public_image(image: &Image) -> bool {
    let mut inodes = image
        .walk()
        .into_iter()
        .map(|(_, ino)| ino)
        .chain([Ino::ROOT]);
    inodes.all(|ino| is_public_mode(image[ino].mode, image[ino].kind() == Kind::Dir))
}

/// A closed folder above it protects a file as well as its own mode does.
fn is_public_tree(top: &Path) -> io::Result<bool> {
    let top = top.canonicalize()?;
    for above in top.ancestors().skip(1) {
        if above.metadata()?.mode() & OTHERS_ENTER == 0 {
            return Ok(false);
        }
    }
    for entry in walkdir::WalkDir::new(top) {
        let metadata = entry?.metadata()?;
        if !is_public_mode(metadata.mode(), metadata.is_dir()) {
            return Ok(false);
        }
    }
    Ok(true)
}

fn is_public_mode(mode: u32, is_dir: bool) -> bool {
    let needed = if is_dir {
        OTHERS_READ | OTHERS_ENTER
    } else {
        OTHERS_READ
    };
    mode & needed == needed
}
