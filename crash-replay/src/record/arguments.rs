//! The arguments of a stopped call, read as numbers, buffers, paths and socket addresses.

use std::ffi::OsStr;
use std::io;
use std::net::IpAddr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use libc::{AT_FDCWD, AT_SYMLINK_NOFOLLOW, O_CREAT, O_EXCL, O_NOFOLLOW, c_long};
use nix::sys::uio::RemoteIoVec;

use super::arch::{ALIASES, Operand};
use super::call::{Action, Address, Call, CopySource, PathForm, Target, WriteRequest};
use super::lookup::Lookup;
use super::shadow::Shadow;
use super::tracee::Tracee;

/// An older call appears here as the common call that it is an alias of.
pub struct Arguments<'a> {
    pub number: c_long,
    values: [u64; 6],
    /// For each value, the argument of the real call that held it.
    positions: [usize; 6],
    tracee: Tracee,
    shadow: Option<&'a Shadow>,
}

impl<'a> Arguments<'a> {
    /// Paths are resolved through `shadow`, if there is one.
    pub fn new(tracee: Tracee, number: c_long, real: [u64; 6], shadow: Option<&'a Shadow>) -> Self {
        let mut arguments = Self {
            number,
            values: real,
            positions: [0, 1, 2, 3, 4, 5],
            tracee,
            shadow,
        };
        if let Some(alias) = ALIASES.iter().find(|it| it.number == arguments.number) {
            arguments.number = alias.common;
            arguments.values = [0; 6];
            for (index, operand) in alias.operands.iter().enumerate() {
                match *operand {
                    Operand::Constant(value) => arguments.values[index] = value as u64,
                    Operand::Argument(position) => {
                        arguments.values[index] = real[position];
                        arguments.positions[index] = position;
                    }
                }
            }
        }
        arguments
    }

    pub fn word(&self, index: usize) -> u64 {
        self.values[index]
    }

    pub fn int(&self, index: usize) -> i32 {
        self.values[index] as i32
    }

    pub fn has(&self, index: usize, flag: i32) -> bool {
        self.int(index) & flag != 0
    }

    /// Whether the `AT_` flags in this argument let the call follow a final symbolic link.
    pub fn follows(&self, index: usize) -> bool {
        !self.has(index, AT_SYMLINK_NOFOLLOW)
    }

    pub fn fd(&self, index: usize) -> Target {
        Target::Descriptor(self.int(index))
    }

    pub fn offset_unless_minus_one(&self, index: usize) -> Option<u64> {
        Some(self.word(index)).filter(|offset| *offset != u64::MAX)
    }

    /// The memory that the first two arguments span.
    pub fn addresses(&self) -> Range<u64> {
        let end = self.word(0).saturating_add(self.word(1));
        // No address is this high, and the limit leaves room to round up to a page.
        self.word(0)..end.min(u64::MAX >> 1)
    }

    /// The words that this argument points to.
    pub fn words_at<const COUNT: usize>(&self, index: usize) -> io::Result<[u64; COUNT]> {
        let words = self.tracee.words(self.word(index), COUNT)?;
        Ok(words.try_into().expect("as many as were asked for"))
    }

    /// The bytes that this argument points to.
    pub fn bytes_at(&self, index: usize, length: usize) -> io::Result<Vec<u8>> {
        self.tracee.bytes(self.word(index), length)
    }

    /// The string that this argument points to.
    pub fn text(&self, index: usize) -> io::Result<PathBuf> {
        self.tracee.string(self.word(index))
    }

    /// A path that starts at the working directory.
    pub fn path(&self, index: usize, follow: bool) -> io::Result<Target> {
        self.resolve(AT_FDCWD, index, follow, 0)
    }

    /// A directory in this argument and a path in the next, as the `*at` calls take them.
    pub fn path_at(&self, index: usize, follow: bool) -> io::Result<Target> {
        self.resolve(self.int(index), index + 1, follow, 0)
    }

    /// `restrictions` are the `RESOLVE_` flags of `openat2`.
    fn resolve(
        &self,
        dir: i32,
        index: usize,
        follow: bool,
        restrictions: u64,
    ) -> io::Result<Target> {
        let path = match self.word(index) {
            0 => PathBuf::new(),
            address => self.tracee.string(address)?,
        };
        let form = match restrictions {
            0 => PathForm::Text {
                argument: self.positions[index],
                has_slash: path.as_os_str().as_bytes().ends_with(b"/"),
            },
            _ => PathForm::Restricted,
        };
        let lookup = Lookup {
            tracee: self.tracee,
            shadow: self.shadow,
            dir,
            dir_is_root: restrictions & libc::RESOLVE_IN_ROOT != 0,
            follow,
        };
        lookup.resolve(&path, form)
    }

    pub fn open(&self, flags: i32, restrictions: u64) -> io::Result<Call> {
        let must_be_new = flags & (O_CREAT | O_EXCL) == O_CREAT | O_EXCL;
        let follow = flags & O_NOFOLLOW == 0 && !must_be_new;
        let file = self.resolve(self.int(0), 1, follow, restrictions)?;
        Ok(Action::Open { flags }.on([file]))
    }

    pub fn write(&self, offset: Option<u64>) -> Call {
        let buffer = RemoteIoVec {
            base: self.word(1) as usize,
            len: self.word(2) as usize,
        };
        let request = WriteRequest {
            buffers: vec![buffer],
            offset,
            ..WriteRequest::default()
        };
        Action::Write(request).on([self.fd(0)])
    }

    pub fn vectored_write(&self, offset: Option<u64>, flags: i32) -> io::Result<Call> {
        let count = self.word(2).min(libc::UIO_MAXIOV as u64) as usize;
        let words = self.tracee.words(self.word(1), 2 * count)?;
        let buffers = words.chunks_exact(2).map(|pair| RemoteIoVec {
            base: pair[0] as usize,
            len: pair[1] as usize,
        });
        let request = WriteRequest {
            buffers: buffers.collect(),
            is_vectored: true,
            offset,
            flags,
            ..WriteRequest::default()
        };
        Ok(Action::Write(request).on([self.fd(0)]))
    }

    /// A write whose bytes the kernel takes from another file. Each end is given as the argument that has its
    /// descriptor, and the address of its offset, which is 0 if there is none.
    pub fn copy(
        &self,
        [source, destination]: [(usize, u64); 2],
        len_max: u64,
        may_block: bool,
    ) -> io::Result<Call> {
        let offset_at = |address| match address {
            0 => Ok(None),
            _ => self.tracee.words(address, 1).map(|words| Some(words[0])),
        };
        let request = WriteRequest {
            offset: offset_at(destination.1)?,
            may_block,
            source: Some(Box::new(CopySource {
                fd: self.int(source.0),
                offset: offset_at(source.1)?,
                len_max,
            })),
            ..WriteRequest::default()
        };
        Ok(Action::Write(request).on([self.fd(destination.0)]))
    }

    /// The address of a socket that lies at `pointer`. `None` if there is none, or it is one of the kernel's own.
    pub fn socket_address(
        &self,
        pointer: u64,
        length: i32,
        follow: bool,
    ) -> io::Result<Option<Address>> {
        let length = (length as usize).min(size_of::<libc::sockaddr_un>());
        let bytes = self
            .tracee
            .bytes(pointer, if pointer == 0 { 0 } else { length })?;
        let Some((family, rest)) = bytes.split_first_chunk() else {
            return Ok(None);
        };
        let internet = |ip: Option<IpAddr>| {
            let port = u16::from_be_bytes(*rest.first_chunk()?);
            Some(Address::Internet((ip?, port).into()))
        };
        let from = |offset: usize| rest.get(offset..).unwrap_or_default();
        Ok(match i32::from(u16::from_ne_bytes(*family)) {
            libc::AF_UNSPEC | libc::AF_NETLINK | libc::AF_ALG => None,
            libc::AF_INET => internet(from(2).first_chunk::<4>().map(|it| (*it).into())),
            libc::AF_INET6 => internet(from(6).first_chunk::<16>().map(|it| (*it).into())),
            libc::AF_UNIX => match rest {
                [] => None,
                [0, name @ ..] => Some(Address::Abstract(name.into())),
                _ => {
                    let name = rest.split(|byte| *byte == 0).next().unwrap_or(rest);
                    let lookup = Lookup {
                        tracee: self.tracee,
                        shadow: self.shadow,
                        dir: AT_FDCWD,
                        dir_is_root: false,
                        follow,
                    };
                    let path = Path::new(OsStr::from_bytes(name));
                    Some(Address::File(
                        lookup.resolve(path, PathForm::SocketAddress)?,
                    ))
                }
            },
            family => Some(Address::Other { family }),
        })
    }

    /// The addresses of the messages that `sendmsg` or `sendmmsg` is given.
    pub fn message_addresses(&self, count: i32) -> io::Result<Vec<Address>> {
        let mut addresses = Vec::new();
        for index in 0..(count as u64).min(libc::UIO_MAXIOV as u64) {
            let message = self
                .word(1)
                .wrapping_add(index * size_of::<libc::mmsghdr>() as u64);
            // Each starts with the pointer and the length. The kernel sends those before one that it cannot read.
            let Ok(&[pointer, length]) = self.tracee.words(message, 2).as_deref() else {
                break;
            };
            addresses.extend(self.socket_address(pointer, length as i32, true)?);
        }
        Ok(addresses)
    }
}
