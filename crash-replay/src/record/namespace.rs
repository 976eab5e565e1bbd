//! A private mount namespace in which a copy stands at the path of the original.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::fcntl::{OFlag, open};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::stat::Mode;
use nix::unistd::{getegid, geteuid};

use super::launch::{STACK_BYTES, reap, vfork};

/// Made once and entered by every command: making one costs a third of a spawn, entering one nothing.
pub struct Namespace {
    /// Absent when we may mount without it.
    user: Option<OwnedFd>,
    mount: OwnedFd,
}

impl Namespace {
    /// Fails where the host forbids it.
    pub fn showing(copy: &Path, at: &Path) -> io::Result<Self> {
        let copy = CString::new(copy.as_os_str().as_bytes())?;
        let at = CString::new(at.as_os_str().as_bytes())?;
        let (uid, gid) = (geteuid(), getegid());
        let (uid_map, gid_map) = (format!("{uid} {uid} 1"), format!("{gid} {gid} 1"));
        let mut made = Err(nix::Error::EINTR);
        let make = || {
            let mut user = None;
            if unshare(CloneFlags::CLONE_NEWNS).is_err() {
                unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)?;
                write_setting(c"/proc/self/setgroups", "deny")?;
                write_setting(c"/proc/self/uid_map", &uid_map)?;
                write_setting(c"/proc/self/gid_map", &gid_map)?;
                user = Some(open_namespace(c"/proc/self/ns/user")?);
            }
            let none = None::<&CStr>;
            // Without this, the mount below would show in the host's namespace too.
            mount(
                none,
                c"/",
                none,
                MsFlags::MS_REC | MsFlags::MS_PRIVATE,
                none,
            )?;
            mount(
                Some(copy.as_c_str()),
                at.as_c_str(),
                none,
                MsFlags::MS_BIND,
                none,
            )?;
            Ok(Self {
                user,
                mount: open_namespace(c"/proc/self/ns/mnt")?,
            })
        };
        // Only a process with one thread may make a user namespace. It shares our descriptor table,
        // so what it opens is ours, and keeps the namespace alive after it exits.
        reap(vfork(
            &mut vec![0; STACK_BYTES],
            CloneFlags::CLONE_FILES,
            || made = make(),
        )?);
        Ok(made?)
    }

    /// Moves the calling process, which must have one thread, into the namespace.
    pub fn enter(&self) -> nix::Result<()> {
        if let Some(user) = &self.user {
            setns(user, CloneFlags::CLONE_NEWUSER)?;
        }
        setns(&self.mount, CloneFlags::CLONE_NEWNS)
    }
}

fn open_namespace(path: &CStr) -> nix::Result<OwnedFd> {
    open(path, OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty())
}

fn write_setting(path: &CStr, value: &str) -> nix::Result<()> {
    let file = open(path, OFlag::O_WRONLY | OFlag::O_CLOEXEC, Mode::empty())?;
    nix::unistd::write(file, value.as_bytes()).map(drop)
}
