//! Resolving a path as a traced task would.
//!
//! The kernel cannot do this for us: it would follow an absolute link into our own namespace, and
//! `/proc/self` to our own process. Nor does it know of the [`Shadow`].

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{fs, io};

use super::call::{PathArgument, PathForm, Target};
use super::shadow::Shadow;
use super::tracee::Tracee;

/// The kernel's own limit on symbolic links in one path.
const LINKS_MAX: usize = 40;

/// How one path is to be resolved.
pub struct Lookup<'a> {
    pub tracee: Tracee,
    pub shadow: Option<&'a Shadow>,
    /// The descriptor at which a relative path starts, or `AT_FDCWD`.
    pub dir: i32,
    /// Whether `dir` stands in for `/`, as under `RESOLVE_IN_ROOT`.
    pub dir_is_root: bool,
    /// Whether a symbolic link in the last place is followed.
    pub follow: bool,
}

impl Lookup<'_> {
    pub fn resolve(&self, path: &Path, form: PathForm) -> io::Result<Target> {
        if path.as_os_str().is_empty() {
            return Ok(Target::Descriptor(self.dir));
        }
        let start = if path.is_absolute() && !self.dir_is_root {
            "/".into()
        } else {
            self.tracee.path_of(&Target::Descriptor(self.dir))?
        };
        let root = if self.dir_is_root {
            start.clone()
        } else {
            "/".into()
        };
        let mut reached = PathArgument {
            path: start,
            is_diverted: false,
            form,
            links: Vec::new(),
        };
        self.divert(&mut reached);

        let mut ahead: Vec<OsString> = path.iter().rev().map(Into::into).collect();
        while let Some(name) = ahead.pop() {
            let is_last = ahead.is_empty();
            match name.as_bytes() {
                b"." => {}
                b"/" => reached.path = root.clone(),
                b".." if reached.path == root => {}
                b".." => self.go_up(&mut reached),
                b"self" | b"thread-self" if reached.path == Path::new("/proc") && !is_last => {
                    reached.path.push(self.tracee.0.to_string());
                }
                _ => {
                    let parent = reached.path.clone();
                    reached.path.push(&name);
                    self.divert(&mut reached);
                    if is_last && !self.follow {
                        break;
                    }
                    if is_last && let Some(fd) = self.own_descriptor(&parent, &name) {
                        return Ok(Target::Descriptor(fd));
                    }
                    if let Ok(link) = fs::read_link(self.tracee.reach_path(&reached.path)) {
                        if reached.links.len() >= LINKS_MAX {
                            return Err(nix::Error::ELOOP.into());
                        }
                        let link_path = std::mem::replace(&mut reached.path, parent);
                        reached.links.push(link_path);
                        ahead.extend(link.iter().rev().map(Into::into));
                    }
                }
            }
        }
        Ok(Target::Path(reached))
    }

    /// Moves on to the file that stands in for the one reached, if there is one.
    fn divert(&self, reached: &mut PathArgument) {
        if let Some(shadow) = self.shadow {
            let location = shadow.locate(&shadow.apparent(&reached.path));
            reached.is_diverted |= location != reached.path;
            reached.path = location;
        }
    }

    /// The parent of a stand-in is the parent of what it stands in for.
    fn go_up(&self, reached: &mut PathArgument) {
        let apparent = self.shadow.map(|shadow| shadow.apparent(&reached.path));
        reached.path.pop();
        if let Some((shadow, mut apparent)) = self.shadow.zip(apparent) {
            apparent.pop();
            let location = shadow.locate(&apparent);
            reached.is_diverted |= location != reached.path;
            reached.path = location;
        }
    }

    /// The descriptor that `/proc/self/fd/N` names. Its file may have no path at all.
    fn own_descriptor(&self, dir: &Path, name: &OsStr) -> Option<i32> {
        if !dir.starts_with("/proc") || *dir != self.tracee.proc("fd") {
            return None;
        }
        name.to_str()?.parse().ok()
    }
}
