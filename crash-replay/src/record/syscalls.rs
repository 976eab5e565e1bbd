//! The table of system calls: which ones a task can be stopped at, and what each means.
//!
//! Both the seccomp filter and the decoder are made from this table, so a call is added in one row.

use std::io;
use std::path::Path;

use enumset::EnumSetType;
use libc::*;

use super::arguments::Arguments;
use super::call::{Action, Address, Call};
use super::waits;

// Calls since Linux 5.1 have the same number on every processor.
const FCHMODAT2: c_long = 452;
const SETXATTRAT: c_long = 463;
const GETXATTRAT: c_long = 464;
const LISTXATTRAT: c_long = 465;
const REMOVEXATTRAT: c_long = 466;
const FILE_GETATTR: c_long = 468;
const FILE_SETATTR: c_long = 469;
/// The last call of Linux 6.17. Later ones are refused, as that kernel would.
pub const NEWEST_KNOWN: c_long = FILE_SETATTR;

/// Calls that are wanted for the same purpose. Each stop costs time, so a run asks only for those it needs.
#[derive(Debug, EnumSetType)]
pub enum Group {
    /// They change a file by its path, or open it for writing.
    PathChanges,
    /// They write, map or sync what is open.
    Writes,
    /// They name a path, and change nothing.
    Lookups,
    /// They read, list, stat or close what is open.
    Reads,
    /// They tell which file or file system something is, or which files a folder has.
    Identities,
    /// They take locks or wait, or look at a file in a way that only the order of a race bears on.
    Waits,
    /// They show that a server is ready.
    Listening,
    /// They give a socket an address, or send to one.
    Network,
    /// They change files where no tracer sees it.
    Escapes,
    /// They make or find something that outlives its process, and is no file.
    Ipc,
}

type Decoder = fn(&Arguments) -> io::Result<Call>;

pub struct Syscall {
    pub number: c_long,
    pub group: Group,
    /// An argument and some flags. If there is one, the call stops only with one of those flags set.
    pub condition: Option<(usize, i32)>,
    decode: Decoder,
}

const fn row(group: Group, number: c_long, decode: Decoder) -> Syscall {
    Syscall {
        number,
        group,
        condition: None,
        decode,
    }
}

impl Syscall {
    const fn only_with(mut self, argument: usize, flags: i32) -> Self {
        self.condition = Some((argument, flags));
        self
    }
}

const FOLLOW: bool = true;
const NOFOLLOW: bool = false;

#[rustfmt::skip]
pub const SYSCALLS: &[Syscall] = {
    use Action::*;
    use Group::*;
    &[
        row(Writes, SYS_write,           |it| Ok(it.write(None))),
        row(Writes, SYS_pwrite64,        |it| Ok(it.write(Some(it.word(3))))),
        row(Writes, SYS_writev,          |it| it.vectored_write(None, 0)),
        row(Writes, SYS_pwritev,         |it| it.vectored_write(Some(it.word(3)), 0)),
        row(Writes, SYS_pwritev2,        |it| it.vectored_write(it.offset_unless_minus_one(3), it.int(5))),
        row(Writes, SYS_sendfile,        |it| it.copy([(1, it.word(2)), (0, 0)], it.word(3), false)),
        row(Writes, SYS_splice,          |it| it.copy([(0, it.word(1)), (2, it.word(3))], it.word(4), true)),
        row(Writes, SYS_copy_file_range, |it| it.copy([(0, it.word(1)), (2, it.word(3))], it.word(4), false)),
        row(Writes, SYS_ioctl,           ioctl),
        row(Writes, SYS_fallocate,       fallocate),
        row(Writes, SYS_ftruncate,       |it| Ok(Truncate { len: it.word(1) }.on([it.fd(0)]))),
        row(Writes, SYS_fsync,           |it| Ok(Sync { data_only: false }.on([it.fd(0)]))),
        row(Writes, SYS_fdatasync,       |it| Ok(Sync { data_only: true }.on([it.fd(0)]))),
        row(Writes, SYS_sync,            |_| Ok(SyncAll.on([]))),
        row(Writes, SYS_syncfs,          |it| Ok(SyncAll.on([it.fd(0)]))),
        row(Writes, SYS_sync_file_range, |it| Ok(StartWriteback.on([it.fd(0)]))),
        row(Writes, SYS_mmap,            mmap).only_with(3, MAP_SHARED),
        row(Writes, SYS_mprotect,        |it| Ok(AllowStores { addresses: it.addresses() }.on([]))).only_with(2, PROT_WRITE),
        row(Writes, SYS_pkey_mprotect,   |it| Ok(AllowStores { addresses: it.addresses() }.on([]))).only_with(2, PROT_WRITE),
        row(Writes, SYS_msync,           |it| Ok(SyncMapped { addresses: it.addresses() }.on([]))).only_with(2, MS_SYNC),

        row(PathChanges, SYS_openat,       |it| it.open(it.int(2), 0)).only_with(2, O_ACCMODE | O_CREAT | O_TRUNC),
        row(PathChanges, SYS_openat2,      openat2),
        row(PathChanges, SYS_truncate,     |it| Ok(Truncate { len: it.word(1) }.on([it.path(0, FOLLOW)?]))),
        row(PathChanges, SYS_mkdirat,      |it| Ok(Make { is_dir: true }.on([it.path_at(0, NOFOLLOW)?]))),
        row(PathChanges, SYS_mknodat,      |it| Ok(Make { is_dir: false }.on([it.path_at(0, NOFOLLOW)?]))),
        row(PathChanges, SYS_symlinkat,    |it| Ok(Make { is_dir: false }.on([it.path_at(1, NOFOLLOW)?]))),
        row(PathChanges, SYS_linkat,       linkat),
        row(PathChanges, SYS_unlinkat,     |it| Ok(Remove.on([it.path_at(0, NOFOLLOW)?]))),
        row(PathChanges, SYS_renameat2,    renameat2),
        row(PathChanges, SYS_bind,         bind),
        row(PathChanges, SYS_utimensat,    |it| Ok(SetTime.on([it.path_at(0, it.follows(3))?]))),
        row(PathChanges, SYS_fchmod,       |it| Ok(SetAttribute.on([it.fd(0)]))),
        row(PathChanges, SYS_fchown,       |it| Ok(SetAttribute.on([it.fd(0)]))),
        row(PathChanges, SYS_fsetxattr,    |it| Ok(SetAttribute.on([it.fd(0)]))),
        row(PathChanges, SYS_fremovexattr, |it| Ok(SetAttribute.on([it.fd(0)]))),
        row(PathChanges, SYS_setxattr,     |it| Ok(SetAttribute.on([it.path(0, FOLLOW)?]))),
        row(PathChanges, SYS_removexattr,  |it| Ok(SetAttribute.on([it.path(0, FOLLOW)?]))),
        row(PathChanges, SYS_lsetxattr,    |it| Ok(SetAttribute.on([it.path(0, NOFOLLOW)?]))),
        row(PathChanges, SYS_lremovexattr, |it| Ok(SetAttribute.on([it.path(0, NOFOLLOW)?]))),
        row(PathChanges, SYS_fchmodat,     |it| Ok(SetAttribute.on([it.path_at(0, FOLLOW)?]))),
        row(PathChanges, FCHMODAT2,        |it| Ok(SetAttribute.on([it.path_at(0, it.follows(3))?]))),
        row(PathChanges, SYS_fchownat,     |it| Ok(SetAttribute.on([it.path_at(0, it.follows(4))?]))),
        row(PathChanges, SETXATTRAT,       |it| Ok(SetAttribute.on([it.path_at(0, it.follows(2))?]))),
        row(PathChanges, REMOVEXATTRAT,    |it| Ok(SetAttribute.on([it.path_at(0, it.follows(2))?]))),
        row(PathChanges, FILE_SETATTR,     |it| Ok(SetAttribute.on([it.path_at(0, it.follows(4))?]))),

        row(Lookups, SYS_openat,            |it| it.open(it.int(2), 0)),
        row(Lookups, SYS_newfstatat,        |it| Ok(Stat.on([it.path_at(0, it.follows(3))?]))),
        row(Lookups, SYS_statx,             |it| Ok(Stat.on([it.path_at(0, it.follows(2))?]))),
        row(Lookups, SYS_faccessat,         |it| access(it, FOLLOW)),
        row(Lookups, SYS_faccessat2,        |it| access(it, it.follows(3))),
        row(Lookups, SYS_readlinkat,        |it| Ok(Stat.on([it.path_at(0, NOFOLLOW)?]))),
        row(Lookups, SYS_chdir,             |it| Ok(Visit.on([it.path(0, FOLLOW)?]))),
        row(Lookups, SYS_execve,            |it| Ok(Visit.on([it.path(0, FOLLOW)?]))),
        row(Lookups, SYS_execveat,          |it| Ok(Visit.on([it.path_at(0, it.follows(4))?]))),
        row(Lookups, SYS_statfs,            |it| Ok(Visit.on([it.path(0, FOLLOW)?]))),
        row(Lookups, SYS_getxattr,          |it| Ok(Visit.on([it.path(0, FOLLOW)?]))),
        row(Lookups, SYS_listxattr,         |it| Ok(Visit.on([it.path(0, FOLLOW)?]))),
        row(Lookups, SYS_lgetxattr,         |it| Ok(Visit.on([it.path(0, NOFOLLOW)?]))),
        row(Lookups, SYS_llistxattr,        |it| Ok(Visit.on([it.path(0, NOFOLLOW)?]))),
        row(Lookups, GETXATTRAT,            |it| Ok(Visit.on([it.path_at(0, it.follows(2))?]))),
        row(Lookups, LISTXATTRAT,           |it| Ok(Visit.on([it.path_at(0, it.follows(2))?]))),
        row(Lookups, FILE_GETATTR,          |it| Ok(Visit.on([it.path_at(0, it.follows(4))?]))),
        row(Lookups, SYS_inotify_add_watch, |it| Ok(Visit.on([it.path(1, FOLLOW)?]))),
        row(Lookups, SYS_connect,           connect),

        row(Reads, SYS_read,       |it| Ok(Read.on([it.fd(0)]))),
        row(Reads, SYS_pread64,    |it| Ok(Read.on([it.fd(0)]))),
        row(Reads, SYS_readv,      |it| Ok(Read.on([it.fd(0)]))),
        row(Reads, SYS_preadv,     |it| Ok(Read.on([it.fd(0)]))),
        row(Reads, SYS_preadv2,    |it| Ok(Read.on([it.fd(0)]))),
        row(Reads, SYS_getdents64, |it| Ok(List.on([it.fd(0)]))),
        row(Reads, SYS_fstat,      |it| Ok(Stat.on([it.fd(0)]))),
        row(Reads, SYS_close,      |it| Ok(Close.on([it.fd(0)]))),

        row(Identities, SYS_newfstatat, |it| Ok(Stat.on([it.path_at(0, it.follows(3))?]))),
        row(Identities, SYS_statx,      |it| Ok(Stat.on([it.path_at(0, it.follows(2))?]))),
        row(Identities, SYS_fstat,      |it| Ok(Stat.on([it.fd(0)]))),
        row(Identities, SYS_statfs,     |it| Ok(Visit.on([it.path(0, FOLLOW)?]))),
        row(Identities, SYS_fstatfs,    |it| Ok(Visit.on([it.fd(0)]))),
        row(Identities, SYS_getdents64, |it| Ok(List.on([it.fd(0)]))),

        row(Waits, SYS_flock,           |it| Ok(waits::flock(it))),
        row(Waits, SYS_fcntl,           waits::fcntl).only_with(1, F_GETLK & F_SETLK & F_SETLKW & F_OFD_GETLK),
        row(Waits, SYS_dup3,            |it| Ok(Close.on([it.fd(1)]))),
        row(Waits, SYS_lseek,           |it| Ok(Stat.on([it.fd(0)]))).only_with(2, SEEK_END | SEEK_HOLE),
        row(Waits, SYS_nanosleep,       |it| waits::for_time(it, 0, true)),
        row(Waits, SYS_clock_nanosleep, waits::clock_nanosleep),
        row(Waits, SYS_pselect6,        |it| waits::for_time(it, 4, it.int(0) == 0)),
        row(Waits, SYS_ppoll,           |it| waits::for_time(it, 2, it.int(1) == 0)),
        row(Waits, SYS_epoll_pwait,     |it| Ok(waits::for_milliseconds(it.int(3), it.int(2) == 0))),
        row(Waits, SYS_epoll_pwait2,    |it| waits::for_time(it, 3, false)),
        row(Waits, SYS_futex,           waits::futex).only_with(3, -1),
        row(Waits, SYS_setitimer,       |_| Ok(SetTimer.on([]))),
        row(Waits, SYS_timer_settime,   |_| Ok(SetTimer.on([]))),
        row(Waits, SYS_timerfd_settime, |_| Ok(SetTimer.on([]))),

        row(Listening, SYS_listen, listen),

        row(Network, SYS_bind,     bind),
        row(Network, SYS_listen,   listen),
        row(Network, SYS_connect,  connect),
        row(Network, SYS_sendto,   |it| Ok(reach(it, it.socket_address(it.word(4), it.int(5), FOLLOW)?))).only_with(5, -1),
        row(Network, SYS_sendmsg,  |it| Ok(reach(it, it.message_addresses(1)?))),
        row(Network, SYS_sendmmsg, |it| Ok(reach(it, it.message_addresses(it.int(2))?))),

        row(Escapes, SYS_io_uring_setup,    |_| Ok(Unseen { interface: "io_uring" }.on([]))),
        row(Escapes, SYS_io_setup,          |_| Ok(Unseen { interface: "Linux AIO" }.on([]))),
        row(Escapes, SYS_open_by_handle_at, |_| Ok(Unseen { interface: "open_by_handle_at" }.on([]))),

        row(Ipc, SYS_shmget,  shmget),
        row(Ipc, SYS_semget,  |it| Ok(system_v(it, "sem", false))),
        row(Ipc, SYS_msgget,  |it| Ok(system_v(it, "msg", false))),
        row(Ipc, SYS_mq_open, mq_open),
    ]
};

/// What a call means.
pub fn decode(arguments: &Arguments) -> io::Result<Call> {
    let number = arguments.number;
    match SYSCALLS.iter().find(|row| row.number == number) {
        Some(row) => (row.decode)(arguments),
        None if !(0..=NEWEST_KNOWN).contains(&number) => Ok(Action::Unknown { number }.on([])),
        // The program's own seccomp filter asked for this stop.
        None => Ok(Action::Harmless.on([])),
    }
}

fn ioctl(it: &Arguments) -> io::Result<Call> {
    let request = it.word(1) as u32;
    Ok(
        if request == FICLONE as u32 || request == FICLONERANGE as u32 {
            Action::Clone.on([it.fd(0)])
        } else {
            Action::Harmless.on([])
        },
    )
}

fn fallocate(it: &Arguments) -> io::Result<Call> {
    let action = Action::Allocate {
        mode: it.int(1),
        offset: it.word(2),
        len: it.word(3),
    };
    Ok(action.on([it.fd(0)]))
}

fn mmap(it: &Arguments) -> io::Result<Call> {
    if it.has(3, MAP_ANONYMOUS) {
        return Ok(Action::Harmless.on([]));
    }
    let writable = it.has(2, PROT_WRITE);
    Ok(Action::Map { writable }.on([it.fd(4)]))
}

fn openat2(it: &Arguments) -> io::Result<Call> {
    let [flags, _mode, resolve] = it.words_at(2)?;
    it.open(flags as i32, resolve)
}

fn linkat(it: &Arguments) -> io::Result<Call> {
    let source = it.path_at(0, it.has(4, AT_SYMLINK_FOLLOW))?;
    Ok(Action::Link.on([source, it.path_at(2, NOFOLLOW)?]))
}

fn renameat2(it: &Arguments) -> io::Result<Call> {
    let exchange = it.has(4, RENAME_EXCHANGE as i32);
    Ok(Action::Rename { exchange }.on([it.path_at(0, NOFOLLOW)?, it.path_at(2, NOFOLLOW)?]))
}

fn bind(it: &Arguments) -> io::Result<Call> {
    let socket = it.int(0);
    let (port, file) = match it.socket_address(it.word(1), it.int(2), NOFOLLOW)? {
        Some(Address::Internet(address)) => (Some(address.port()), None),
        Some(Address::File(file)) => (None, Some(file)),
        _ => (None, None),
    };
    Ok(Action::Bind { socket, port }.on(Vec::from_iter(file)))
}

fn listen(it: &Arguments) -> io::Result<Call> {
    Ok(Action::Listen { socket: it.int(0) }.on([]))
}

fn connect(it: &Arguments) -> io::Result<Call> {
    let address = it.socket_address(it.word(1), it.int(2), FOLLOW)?;
    // Only this call's path is ever redirected.
    let file = match &address {
        Some(Address::File(file)) => Some(file.clone()),
        _ => None,
    };
    Ok(reach(it, address).action.on(Vec::from_iter(file)))
}

fn reach(it: &Arguments, addresses: impl IntoIterator<Item = Address>) -> Call {
    let action = Action::Reach {
        socket: it.int(0),
        addresses: addresses.into_iter().collect(),
    };
    action.on([])
}

fn access(it: &Arguments, follow: bool) -> io::Result<Call> {
    let action = if it.has(2, W_OK) {
        Action::TestWritable
    } else {
        Action::Stat
    };
    Ok(action.on([it.path_at(0, follow)?]))
}

fn shmget(it: &Arguments) -> io::Result<Call> {
    // With other flags it may return a segment that somebody else made.
    let is_new = it.int(0) == IPC_PRIVATE || (it.has(2, IPC_CREAT) && it.has(2, IPC_EXCL));
    Ok(system_v(it, "shm", is_new))
}

fn system_v(it: &Arguments, kind: &str, is_new_segment: bool) -> Call {
    let key = Some(it.int(0)).filter(|key| *key != IPC_PRIVATE);
    let action = Action::GetIpc {
        name: key.map(|key| format!("/proc/sysvipc/{kind}/{key:#010x}").into()),
        is_new_segment,
    };
    action.on([])
}

fn mq_open(it: &Arguments) -> io::Result<Call> {
    let action = Action::GetIpc {
        name: Some(Path::new("/dev/mqueue").join(it.text(0)?)),
        is_new_segment: false,
    };
    Ok(action.on([]))
}
