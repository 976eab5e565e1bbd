//! A private mount namespace that enforces the [`Places`] with no tracer.
//!
//! Everything is mounted read-only. On top of that lie an overlay for each private place, the writable
//! places, and the copy, at the path of the original. The overlays keep their changes in a tmpfs that
//! vanishes with the namespace, so the way to forget them is to make another.
//!
//! It also has a loopback network of its own, which commands leave only if they may reach other servers.

use std::ffi::{CStr, CString, OsStr};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, open};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::stat::{FchmodatFlags, Mode, fchmodat};
use nix::unistd::{Gid, Uid, chdir, chown, getegid, geteuid, mkdir};

use super::function::{Checkpoints, ForkServers};
use super::network::socket_files;
use super::places::{Place, Places};
use super::spawn::{STACK_BYTES, reap, vfork};

const NONE: Option<&CStr> = None;

/// How to make a namespace, with everything converted ahead, so that making one allocates nothing.
pub struct Blueprint {
    /// Outer paths first, so that inner ones lie on top.
    layers: Vec<Layer>,
    /// An empty directory, on which the overlays' tmpfs is mounted.
    staging: CString,
    is_root_writable: bool,
    uid_map: String,
    gid_map: String,
    checkpoints: Arc<Checkpoints>,
}

struct Layer {
    source: CString,
    target: CString,
    kind: LayerKind,
}

enum LayerKind {
    Writable,
    ReadOnly,
    /// The directories are relative to the tmpfs. The overlay's top takes its mode and owner from `upper`.
    Overlay {
        upper: CString,
        work: CString,
        mode: Mode,
        owner: (Uid, Gid),
    },
}

/// A step that the host refused.
type Refusal = (&'static str, Errno);

fn step<T>(name: &'static str, result: nix::Result<T>) -> Result<T, Refusal> {
    result.map_err(|errno| (name, errno))
}

impl Blueprint {
    /// `binds` are folders of ours, each with the path at which commands see it. The copy is one of them.
    pub fn new(places: &Places, binds: &[(&Path, &Path)], staging: &Path) -> io::Result<Self> {
        let mut layers = Vec::new();
        for (number, path) in private_mounts(places)?.iter().enumerate() {
            let real = path.metadata()?;
            let kind = if real.is_dir() {
                LayerKind::Overlay {
                    upper: CString::new(format!("upper{number}"))?,
                    work: CString::new(format!("work{number}"))?,
                    mode: Mode::from_bits_truncate(real.mode()),
                    owner: (real.uid().into(), real.gid().into()),
                }
            } else {
                LayerKind::ReadOnly
            };
            layers.push(Layer::new(path, path, kind)?);
        }
        let is_root = |path: &PathBuf| path.parent().is_none();
        for path in places.writable.iter().filter(|path| !is_root(path)) {
            if !path.exists() {
                let path = path.display();
                return Err(io::Error::other(format!(
                    "--allow-write {path} does not exist yet, so it cannot be mounted"
                )));
            }
            layers.push(Layer::new(path, path, LayerKind::Writable)?);
        }
        for (source, target) in binds {
            layers.push(Layer::new(source, target, LayerKind::Writable)?);
        }
        layers.sort_by_key(|layer| layer.target.count_bytes());
        Ok(Self {
            layers,
            staging: c_path(staging)?,
            is_root_writable: places.writable.iter().any(is_root),
            uid_map: format!("{0} {0} 1", geteuid()),
            checkpoints: Arc::new(Checkpoints::new(
                binds.iter().map(|it| it.1.into()).collect(),
            )),
            gid_map: format!("{0} {0} 1", getegid()),
        })
    }

    /// Fails where the host forbids a step, and names it.
    pub fn build(&self) -> io::Result<Namespace> {
        let mut sources = Vec::with_capacity(self.layers.len());
        let mut made = Err(("start a process", Errno::EINTR));
        // Only a process with one thread may make a user namespace. It shares our descriptor table,
        // so what it opens is ours, and keeps the namespace alive after it exits.
        let child = vfork(&mut vec![0; STACK_BYTES], CloneFlags::CLONE_FILES, || {
            made = self.make(&mut sources);
        })?;
        reap(child);
        let refused =
            |(step, errno): Refusal| io::Error::other(format!("cannot {step}: {}", errno.desc()));
        let (handles, changes) = made.map_err(refused)?;
        let mut namespace = Namespace {
            fork_servers: ForkServers::new(self.checkpoints.clone()),
            handles: Arc::new(handles),
            changes,
            free_inodes_when_clean: 0,
            covered: Vec::new(),
            shown_sockets: Mutex::default(),
            has_used_port: AtomicBool::new(false),
        };
        namespace.free_inodes_when_clean = namespace.free_inodes().unwrap_or_default();
        for (layer, source) in self.layers.iter().zip(sources) {
            if let LayerKind::Overlay { .. } = layer.kind {
                let path = OsStr::from_bytes(layer.target.as_bytes());
                namespace.covered.push((path.into(), source));
            }
        }
        Ok(namespace)
    }

    /// Runs under the rules of [`vfork`]. `sources` has room for a descriptor for each layer. Also gives the tmpfs.
    fn make(&self, sources: &mut Vec<OwnedFd>) -> Result<(Handles, OwnedFd), Refusal> {
        // A killed server leaves its System V memory behind, as well as its ports.
        let mut kinds =
            CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWIPC;
        let is_privileged = unshare(kinds).is_ok();
        if !is_privileged {
            kinds |= CloneFlags::CLONE_NEWUSER;
            step("make a user namespace", self.unshare_as_user(kinds))?;
        }
        step("start a loopback network", start_loopback())?;
        // Without this, the mounts below would show in the host's namespace too.
        let unshared = MsFlags::MS_REC | MsFlags::MS_PRIVATE;
        step("mount", mount(NONE, c"/", NONE, unshared, NONE))?;
        // Sources are taken hold of while they are still writable, and nothing covers them.
        for layer in &self.layers {
            sources.push(step("copy a mount", layer.open_source())?);
        }
        if !self.is_root_writable {
            step("make mounts read-only", set_read_only(libc::AT_FDCWD, c"/"))?;
        }
        let changes = step("mount a tmpfs", self.mount_tmpfs())?;
        for (layer, source) in self.layers.iter().zip(sources) {
            layer.mount(source, is_privileged)?;
        }
        let mut handles = [const { None }; 4];
        for (handle, (kind, path)) in handles.iter_mut().zip(HANDLES) {
            if kinds.contains(kind) {
                *handle = Some(step(
                    "open a namespace",
                    open_closing(path, OFlag::O_RDONLY),
                )?);
            }
        }
        Ok((handles, changes))
    }

    fn unshare_as_user(&self, kinds: CloneFlags) -> nix::Result<()> {
        unshare(kinds)?;
        let settings = [
            (c"/proc/self/setgroups", "deny"),
            (c"/proc/self/uid_map", &self.uid_map),
            (c"/proc/self/gid_map", &self.gid_map),
        ];
        for (path, value) in settings {
            nix::unistd::write(open_closing(path, OFlag::O_WRONLY)?, value.as_bytes())?;
        }
        Ok(())
    }

    /// Also makes it the working directory, by which it is reached once an overlay covers it.
    fn mount_tmpfs(&self) -> nix::Result<OwnedFd> {
        let tmpfs = Some(c"tmpfs");
        mount(tmpfs, &*self.staging, tmpfs, MsFlags::empty(), NONE)?;
        chdir(&*self.staging)?;
        open_closing(c".", OFlag::O_RDONLY)
    }
}

impl Layer {
    fn new(source: &Path, target: &Path, kind: LayerKind) -> io::Result<Self> {
        Ok(Self {
            source: c_path(source)?,
            target: c_path(target)?,
            kind,
        })
    }

    fn open_source(&self) -> nix::Result<OwnedFd> {
        if let LayerKind::Overlay { .. } = self.kind {
            return open_closing(&self.source, OFlag::O_PATH);
        }
        copy_mount(libc::AT_FDCWD, &self.source)
    }

    fn mount(&self, source: &OwnedFd, is_privileged: bool) -> Result<(), Refusal> {
        match &self.kind {
            LayerKind::Writable => step("bind a folder", attach(source, &self.target)),
            LayerKind::ReadOnly => {
                step(
                    "make mounts read-only",
                    set_read_only(source.as_raw_fd(), c""),
                )?;
                step("bind a file", attach(source, &self.target))
            }
            LayerKind::Overlay {
                upper,
                work,
                mode,
                owner: (uid, gid),
            } => {
                let mount_overlay = || {
                    mkdir(&**upper, *mode)?;
                    mkdir(&**work, Mode::S_IRWXU)?;
                    if is_privileged {
                        // In a container the owner may have no number that we can give.
                        let _ = chown(&**upper, Some(*uid), Some(*gid));
                    }
                    fchmodat(AT_FDCWD, &**upper, *mode, FchmodatFlags::FollowSymlink)?;
                    let mut options = [0; 128];
                    write!(
                        &mut options[..],
                        "lowerdir=/proc/self/fd/{},upperdir={},workdir={}{}",
                        source.as_raw_fd(),
                        upper.to_str().unwrap_or_default(),
                        work.to_str().unwrap_or_default(),
                        if is_privileged { "" } else { ",userxattr" }
                    )
                    .map_err(|_| Errno::ENAMETOOLONG)?;
                    let options = CStr::from_bytes_until_nul(&options).ok();
                    let overlay = Some(c"overlay");
                    mount(overlay, &*self.target, overlay, MsFlags::empty(), options)
                };
                step("overlay the home or temporary folder", mount_overlay())
            }
        }
    }
}

fn copy_mount(dir: i32, path: &CStr) -> nix::Result<OwnedFd> {
    let flags = libc::OPEN_TREE_CLONE | libc::OPEN_TREE_CLOEXEC | libc::AT_RECURSIVE as u32;
    // SAFETY: the path is a live C string.
    let tree = unsafe { libc::syscall(libc::SYS_open_tree, dir, path.as_ptr(), flags) };
    // SAFETY: the descriptor is new, and nobody else owns it.
    Errno::result(tree).map(|tree| unsafe { OwnedFd::from_raw_fd(tree as i32) })
}

fn attach(tree: &OwnedFd, target: &CStr) -> nix::Result<()> {
    // SAFETY: both paths are live C strings.
    let result = unsafe {
        libc::syscall(
            libc::SYS_move_mount,
            tree.as_raw_fd(),
            c"".as_ptr(),
            libc::AT_FDCWD,
            target.as_ptr(),
            libc::MOVE_MOUNT_F_EMPTY_PATH,
        )
    };
    Errno::result(result).map(drop)
}

/// The user namespace comes first, since entering it gives the right to enter the others.
const HANDLES: [(CloneFlags, &CStr); 4] = [
    (CloneFlags::CLONE_NEWUSER, c"/proc/self/ns/user"),
    (CloneFlags::CLONE_NEWNS, c"/proc/self/ns/mnt"),
    (CloneFlags::CLONE_NEWNET, c"/proc/self/ns/net"),
    (CloneFlags::CLONE_NEWIPC, c"/proc/self/ns/ipc"),
];

/// One for each row of [`HANDLES`], if that kind of namespace was made.
type Handles = [Option<OwnedFd>; 4];

/// The way into a namespace.
pub struct Entrance {
    handles: Arc<Handles>,
    keeps_network: bool,
}

impl Entrance {
    /// Moves the calling process, which must have one thread, into the namespace.
    pub fn enter(&self) -> nix::Result<()> {
        for (handle, (kind, _)) in self.handles.iter().zip(HANDLES) {
            let is_entered = !self.keeps_network || kind != CloneFlags::CLONE_NEWNET;
            if let Some(handle) = handle.as_ref().filter(|_| is_entered) {
                setns(handle, CloneFlags::empty())?;
            }
        }
        Ok(())
    }
}

/// Kept for as many states as leave it clean: making one costs about a spawn, entering one nothing.
pub struct Namespace {
    /// First, so that they end before anything else of it does.
    pub fork_servers: ForkServers,
    handles: Arc<Handles>,
    /// The tmpfs that holds what commands have changed in the private places.
    changes: OwnedFd,
    free_inodes_when_clean: u64,
    /// The real folder under each overlay.
    covered: Vec<(PathBuf, OwnedFd)>,
    /// The real sockets that are mounted on the overlays, while commands may reach them.
    shown_sockets: Mutex<Option<Vec<CString>>>,
    has_used_port: AtomicBool,
}

impl Namespace {
    pub fn entrance(&self, keeps_network: bool) -> Entrance {
        Entrance {
            handles: self.handles.clone(),
            keeps_network,
        }
    }

    /// An overlay lists the sockets of the folder that it covers, but nothing can connect to them there. For commands
    /// that may reach other servers, this mounts the real ones on top. For all others it takes them off again.
    pub fn show_sockets(&self, are_wanted: bool) -> io::Result<()> {
        let mut shown = self
            .shown_sockets
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if shown.is_some() == are_wanted {
            return Ok(());
        }
        let unwanted = shown.take().unwrap_or_default();
        let mut wanted = Vec::new();
        for path in are_wanted.then(socket_files).unwrap_or_default() {
            // Inner folders come last.
            if let Some((top, folder)) = self.covered.iter().rfind(|it| path.starts_with(&it.0)) {
                let inside = path.strip_prefix(top).expect("it starts so");
                wanted.push((folder.as_raw_fd(), c_path(inside)?, c_path(&path)?));
            }
        }
        // A socket may go at any time, and then there is nothing to show or to hide.
        let entrance = self.entrance(true);
        let remount = || {
            if entrance.enter().is_err() {
                return;
            }
            for path in &unwanted {
                let _ = umount2(&**path, MntFlags::MNT_DETACH);
            }
            for (folder, inside, path) in &wanted {
                let _ = copy_mount(*folder, inside).and_then(|tree| attach(&tree, path));
            }
        };
        reap(vfork(
            &mut vec![0; STACK_BYTES],
            CloneFlags::empty(),
            remount,
        )?);
        *shown = are_wanted.then(|| wanted.into_iter().map(|it| it.2).collect());
        Ok(())
    }

    /// A connection that has been closed still keeps its port for a minute.
    pub fn note_port_used(&self) {
        self.has_used_port.store(true, Ordering::Relaxed);
    }

    /// Whether the private places still look as the real ones do, and all ports are free. Every change to an overlay,
    /// a removal included, takes an inode.
    pub fn is_clean(&self) -> bool {
        self.free_inodes() == Some(self.free_inodes_when_clean)
            && !self.has_used_port.load(Ordering::Relaxed)
    }

    fn free_inodes(&self) -> Option<u64> {
        let status = rustix::fs::fstatvfs(&self.changes).ok()?;
        Some(status.f_ffree)
    }
}

/// The private places, and the mount points inside them, which an overlay alone would hide.
fn private_mounts(places: &Places) -> io::Result<Vec<PathBuf>> {
    let table = std::fs::read("/proc/self/mounts")?;
    let mount_points = table.split(|byte| *byte == b'\n').filter_map(|line| {
        let escaped = line.split(|byte| *byte == b' ').nth(1)?;
        Some(unescape(escaped))
    });
    let mut paths: Vec<_> = mount_points
        .filter(|path| places.of(path) == Place::Private && path.exists())
        .chain(places.private.iter().cloned())
        .collect();
    paths.sort();
    paths.dedup();
    Ok(paths)
}

/// The kernel writes a space in a mount point as `\040`, and so for tabs, newlines and backslashes.
fn unescape(escaped: &[u8]) -> PathBuf {
    let mut parts = escaped.split(|byte| *byte == b'\\');
    let mut path = parts.next().unwrap_or_default().to_vec();
    for (digits, rest) in parts.filter_map(<[u8]>::split_first_chunk::<3>) {
        path.push(digits.iter().fold(0, |byte, digit| byte << 3 | digit & 7));
        path.extend(rest);
    }
    OsStr::from_bytes(&path).into()
}

/// Makes a mount and all below it read-only.
fn set_read_only(dir: i32, path: &CStr) -> nix::Result<()> {
    let attributes = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_RDONLY,
        attr_clr: 0,
        propagation: 0,
        userns_fd: 0,
    };
    // SAFETY: the path is a live C string, and the size is that of the structure.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            dir,
            path.as_ptr(),
            libc::AT_RECURSIVE | libc::AT_EMPTY_PATH,
            &raw const attributes,
            size_of_val(&attributes),
        )
    };
    Errno::result(result).map(drop)
}

/// A new network namespace has a loopback interface, but it is down.
fn start_loopback() -> nix::Result<()> {
    use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
    let socket = socket_with(
        AddressFamily::INET,
        SocketType::DGRAM,
        SocketFlags::CLOEXEC,
        None,
    )
    .map_err(|errno| Errno::from_raw(errno.raw_os_error()))?;
    let mut name = [0; libc::IFNAMSIZ];
    name[..2].copy_from_slice(&b"lo".map(|byte| byte as libc::c_char));
    // SAFETY: all zeros is a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name = name;
    request.ifr_ifru.ifru_flags = libc::IFF_UP as libc::c_short;
    // SAFETY: this request reads one `ifreq`.
    let result = unsafe {
        libc::ioctl(
            socket.as_raw_fd(),
            libc::SIOCSIFFLAGS as _,
            &raw const request,
        )
    };
    Errno::result(result).map(drop)
}

fn open_closing(path: &CStr, flags: OFlag) -> nix::Result<OwnedFd> {
    open(path, flags | OFlag::O_CLOEXEC, Mode::empty())
}

fn c_path(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}
