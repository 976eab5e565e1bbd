//! System calls, decoded into the few things that they can do to files.

use std::io;
use std::ops::Range;

use libc::*;
use nix::sys::uio::RemoteIoVec;

use super::tracee::{Target, Tracee};

const SETXATTRAT: c_long = 463;
const REMOVEXATTRAT: c_long = 466;
/// `file_setattr`, of Linux 6.17. A later call stops the program too, and is reported.
pub const NEWEST_KNOWN: c_long = 469;

/// Every call that [`Call::decode`] gives a meaning.
#[rustfmt::skip]
pub const WATCHED: &[c_long] = &[
    SYS_write, SYS_pwrite64, SYS_writev, SYS_pwritev, SYS_pwritev2, SYS_sendfile, SYS_splice, SYS_copy_file_range,
    SYS_open, SYS_openat, SYS_openat2, SYS_creat, SYS_truncate, SYS_ftruncate, SYS_fallocate, SYS_ioctl,
    SYS_fsync, SYS_fdatasync, SYS_sync, SYS_syncfs, SYS_sync_file_range, SYS_msync, SYS_pkey_mprotect,
    SYS_rename, SYS_renameat, SYS_renameat2, SYS_link, SYS_linkat, SYS_symlink, SYS_symlinkat,
    SYS_unlink, SYS_unlinkat, SYS_rmdir, SYS_mkdir, SYS_mkdirat, SYS_mknod, SYS_mknodat,
    SYS_chmod, SYS_fchmod, SYS_fchmodat, SYS_fchmodat2, SYS_chown, SYS_fchown, SYS_lchown, SYS_fchownat,
    SYS_utime, SYS_utimes, SYS_futimesat, SYS_utimensat,
    SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr, SETXATTRAT,
    SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr, REMOVEXATTRAT,
    SYS_io_uring_setup, SYS_io_setup,
];

#[derive(Debug)]
pub enum Call {
    Open {
        file: Target,
        flags: i32,
    },
    /// mkdir, symlink or mknod.
    Make {
        name: Target,
    },
    Link {
        file: Target,
        name: Target,
    },
    Remove {
        name: Target,
    },
    Rename {
        from: Target,
        to: Target,
        exchange: bool,
    },
    /// `offset` is `None` for the descriptor's own; `buffers` is empty when the kernel moves the bytes.
    Write {
        file: Target,
        buffers: Vec<RemoteIoVec>,
        offset: Option<u64>,
        flags: i32,
        may_block: bool,
    },
    Clone {
        file: Target,
    },
    Allocate {
        file: Target,
        mode: i32,
        offset: u64,
        len: u64,
    },
    Truncate {
        file: Target,
        len: u64,
    },
    /// A mode, an owner or an extended attribute.
    SetAttribute {
        file: Target,
    },
    SetTime {
        file: Target,
    },
    Sync {
        file: Target,
        data_only: bool,
    },
    StartWriteback {
        file: Target,
    },
    /// The file system that holds `file`, or all of them.
    SyncAll {
        file: Option<Target>,
    },
    Map {
        file: Target,
        writable: bool,
    },
    AllowStores {
        addresses: Range<u64>,
    },
    SyncMapped {
        addresses: Range<u64>,
    },
    /// Sets up I/O that no tracer can see.
    AsyncSetup {
        interface: &'static str,
    },
    Unknown {
        number: u64,
    },
    Harmless,
}

impl Call {
    pub fn decode(tracee: Tracee, registers: &user_regs_struct) -> io::Result<Self> {
        let argument = [
            registers.rdi,
            registers.rsi,
            registers.rdx,
            registers.r10,
            registers.r8,
            registers.r9,
        ];
        let int = |index: usize| argument[index] as i32;
        let has = |index: usize, flag: i32| int(index) & flag != 0;
        let fd = |index| Target::Descriptor(int(index));
        let path = |index: usize, follow| tracee.resolve(AT_FDCWD, argument[index], follow);
        let path_at =
            |index: usize, follow| tracee.resolve(int(index), argument[index + 1], follow);
        let addresses = || argument[0]..argument[0].saturating_add(argument[1]).min(u64::MAX >> 1);
        let open = |dir, address, flags: i32| {
            let follow = flags & O_NOFOLLOW == 0 && flags & (O_CREAT | O_EXCL) != O_CREAT | O_EXCL;
            io::Result::Ok(Self::Open {
                file: tracee.resolve(dir, address, follow)?,
                flags,
            })
        };
        let one_buffer = || {
            vec![RemoteIoVec {
                base: argument[1] as usize,
                len: argument[2] as usize,
            }]
        };
        let buffer_list = || {
            let words =
                tracee.words(argument[1], 2 * argument[2].min(UIO_MAXIOV as u64) as usize)?;
            let buffer = |&[base, len]: &[u64; 2]| RemoteIoVec {
                base: base as usize,
                len: len as usize,
            };
            io::Result::Ok(words.as_chunks().0.iter().map(buffer).collect())
        };
        let write = |buffers, offset, flags| Self::Write {
            file: fd(0),
            buffers,
            offset,
            flags,
            may_block: false,
        };
        let copy = |file, offset_address: u64, may_block| {
            let offset = (offset_address != 0)
                .then(|| tracee.words(offset_address, 1))
                .transpose()?;
            let offset = offset.map(|words| words[0]);
            io::Result::Ok(Self::Write {
                file,
                buffers: Vec::new(),
                offset,
                flags: 0,
                may_block,
            })
        };
        let rename = |from, to, exchange| Self::Rename { from, to, exchange };
        let attribute = |file| Self::SetAttribute { file };

        #[allow(non_upper_case_globals, reason = "libc names the calls so")]
        Ok(match registers.orig_rax as c_long {
            SYS_write => write(one_buffer(), None, 0),
            SYS_pwrite64 => write(one_buffer(), Some(argument[3]), 0),
            SYS_writev => write(buffer_list()?, None, 0),
            SYS_pwritev => write(buffer_list()?, Some(argument[3]), 0),
            SYS_pwritev2 => write(
                buffer_list()?,
                Some(argument[3]).filter(|&at| at != u64::MAX),
                int(5),
            ),
            SYS_sendfile => copy(fd(0), 0, false)?,
            SYS_splice => copy(fd(2), argument[3], true)?,
            SYS_copy_file_range => copy(fd(2), argument[3], false)?,
            SYS_ioctl if [FICLONE, FICLONERANGE].contains(&(argument[1] as u32).into()) => {
                Self::Clone { file: fd(0) }
            }
            SYS_fallocate => Self::Allocate {
                file: fd(0),
                mode: int(1),
                offset: argument[2],
                len: argument[3],
            },
            SYS_truncate => Self::Truncate {
                file: path(0, true)?,
                len: argument[1],
            },
            SYS_ftruncate => Self::Truncate {
                file: fd(0),
                len: argument[1],
            },

            SYS_open => open(AT_FDCWD, argument[0], int(1))?,
            SYS_creat => open(AT_FDCWD, argument[0], O_CREAT | O_WRONLY | O_TRUNC)?,
            SYS_openat => open(int(0), argument[1], int(2))?,
            SYS_openat2 => open(int(0), argument[1], tracee.words(argument[2], 1)?[0] as i32)?,
            SYS_mkdir | SYS_mknod => Self::Make {
                name: path(0, false)?,
            },
            SYS_mkdirat | SYS_mknodat => Self::Make {
                name: path_at(0, false)?,
            },
            SYS_symlink => Self::Make {
                name: path(1, false)?,
            },
            SYS_symlinkat => Self::Make {
                name: path_at(1, false)?,
            },
            SYS_link => Self::Link {
                file: path(0, false)?,
                name: path(1, false)?,
            },
            SYS_linkat => Self::Link {
                file: path_at(0, has(4, AT_SYMLINK_FOLLOW))?,
                name: path_at(2, false)?,
            },
            SYS_unlink | SYS_rmdir => Self::Remove {
                name: path(0, false)?,
            },
            SYS_unlinkat => Self::Remove {
                name: path_at(0, false)?,
            },
            SYS_rename => rename(path(0, false)?, path(1, false)?, false),
            SYS_renameat => rename(path_at(0, false)?, path_at(2, false)?, false),
            SYS_renameat2 => rename(
                path_at(0, false)?,
                path_at(2, false)?,
                has(4, RENAME_EXCHANGE as i32),
            ),

            SYS_fchmod | SYS_fchown | SYS_fsetxattr | SYS_fremovexattr => attribute(fd(0)),
            SYS_chmod | SYS_chown | SYS_setxattr | SYS_removexattr => attribute(path(0, true)?),
            SYS_lchown | SYS_lsetxattr | SYS_lremovexattr => attribute(path(0, false)?),
            SYS_fchmodat => attribute(path_at(0, true)?),
            SYS_fchmodat2 => attribute(path_at(0, !has(3, AT_SYMLINK_NOFOLLOW))?),
            SYS_fchownat => attribute(path_at(0, !has(4, AT_SYMLINK_NOFOLLOW))?),
            SETXATTRAT | REMOVEXATTRAT => attribute(path_at(0, !has(2, AT_SYMLINK_NOFOLLOW))?),
            SYS_utime | SYS_utimes => Self::SetTime {
                file: path(0, true)?,
            },
            SYS_futimesat => Self::SetTime {
                file: path_at(0, true)?,
            },
            SYS_utimensat => Self::SetTime {
                file: path_at(0, !has(3, AT_SYMLINK_NOFOLLOW))?,
            },

            SYS_fsync => Self::Sync {
                file: fd(0),
                data_only: false,
            },
            SYS_fdatasync => Self::Sync {
                file: fd(0),
                data_only: true,
            },
            SYS_sync => Self::SyncAll { file: None },
            SYS_syncfs => Self::SyncAll { file: Some(fd(0)) },
            SYS_sync_file_range => Self::StartWriteback { file: fd(0) },

            SYS_mmap if !has(3, MAP_ANONYMOUS) => Self::Map {
                file: fd(4),
                writable: has(2, PROT_WRITE),
            },
            SYS_mprotect | SYS_pkey_mprotect if has(2, PROT_WRITE) => Self::AllowStores {
                addresses: addresses(),
            },
            SYS_msync if has(2, MS_SYNC) => Self::SyncMapped {
                addresses: addresses(),
            },
            SYS_io_uring_setup => Self::AsyncSetup {
                interface: "io_uring",
            },
            SYS_io_setup => Self::AsyncSetup {
                interface: "Linux AIO",
            },
            number if number > NEWEST_KNOWN => Self::Unknown {
                number: number as u64,
            },
            _ => Self::Harmless,
        })
    }

    /// The first file that the call names.
    pub fn subject(&self) -> Option<&Target> {
        match self {
            Self::Open { file, .. }
            | Self::Sync { file, .. }
            | Self::StartWriteback { file }
            | Self::Map { file, .. } => Some(file),
            Self::SyncAll { file } => file.as_ref(),
            _ => self.changes().first().copied(),
        }
    }

    /// The files and names that the call would change.
    pub fn changes(&self) -> Vec<&Target> {
        match self {
            Self::Open { flags, .. } if flags & (O_ACCMODE | O_CREAT | O_TRUNC) == O_RDONLY => {
                Vec::new()
            }
            Self::Open { file, .. }
            | Self::Write { file, .. }
            | Self::Clone { file }
            | Self::Allocate { file, .. }
            | Self::Truncate { file, .. }
            | Self::SetTime { file }
            | Self::SetAttribute { file } => vec![file],
            Self::Make { name } | Self::Remove { name } => vec![name],
            Self::Link {
                file: first,
                name: second,
            }
            | Self::Rename {
                from: first,
                to: second,
                ..
            } => {
                vec![first, second]
            }
            _ => Vec::new(),
        }
    }
}

/// Rewrites the registers of a write so that it takes about half of its bytes.
pub fn shorten(registers: &mut user_regs_struct, buffers: &[RemoteIoVec]) {
    let total: usize = buffers
        .iter()
        .map(|buffer| buffer.len)
        .fold(0, usize::saturating_add);
    let Some(first) = buffers.iter().find(|buffer| buffer.len > 0) else {
        return;
    };
    let number = registers.orig_rax as c_long;
    let at_cursor = number == SYS_write || number == SYS_writev || registers.r10 == u64::MAX;
    registers.orig_rax = if at_cursor { SYS_write } else { SYS_pwrite64 } as u64;
    registers.rsi = first.base as u64;
    registers.rdx = first.len.min(total / 2) as u64;
}
