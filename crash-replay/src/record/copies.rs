//! The bytes that a stopped `sendfile`, `splice` or `copy_file_range` is about to move, read without using them up.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, FileTypeExt, OpenOptionsExt};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};

use super::call::{CopySource, Target};
use super::tracee::Tracee;
use crate::RECORDED_BYTES_MAX;

impl CopySource {
    /// Fails if they cannot be known yet, as with a socket or an empty pipe.
    pub fn peek(&self, tracee: Tracee) -> io::Result<Vec<u8>> {
        let descriptor = Target::Descriptor(self.fd);
        let real = tracee.metadata(&descriptor)?;
        if !real.is_file() && !real.file_type().is_fifo() {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let mut options = File::options();
        let options = options.read(true).custom_flags(libc::O_NONBLOCK);
        let source = options.open(tracee.reach(&descriptor))?;
        let len_max = self.len_max.min(RECORDED_BYTES_MAX);
        if !real.is_file() {
            return peek_into_pipe(&source, len_max as usize);
        }
        let offset = self.offset.unwrap_or(tracee.cursor(self.fd)?.offset);
        let mut bytes = vec![0; real.len().saturating_sub(offset).min(len_max) as usize];
        source.read_exact_at(&mut bytes, offset)?;
        Ok(bytes)
    }
}

fn peek_into_pipe(pipe: &File, len_max: usize) -> io::Result<Vec<u8>> {
    let (mut reader, writer) = io::pipe()?;
    let capacity = fcntl(pipe, FcntlArg::F_GETPIPE_SZ)?;
    fcntl(&writer, FcntlArg::F_SETPIPE_SZ(capacity))?;
    let (from, to) = (pipe.as_raw_fd(), writer.as_raw_fd());
    // SAFETY: the call takes no pointer, and both descriptors stay open for its length.
    let len = Errno::result(unsafe { libc::tee(from, to, len_max, libc::SPLICE_F_NONBLOCK) })?;
    let mut bytes = vec![0; len as usize];
    reader.read_exact(&mut bytes)?;
    Ok(bytes)
}
