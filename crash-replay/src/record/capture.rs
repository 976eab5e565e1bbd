//! Collecting what a command prints, byte for byte, up to a limit.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{OptionalActions, tcgetattr, tcsetattr};

use crate::program::OUTPUT_BYTES_MAX;
use crate::{Exit, Output};

/// A command's stdout and stderr.
pub struct Capture([Stream; 2]);

struct Stream {
    ours: OwnedFd,
    /// We keep the command's end open too, so that ours never signals an end while we poll it.
    theirs: OwnedFd,
    /// Room is reserved ahead, untouched, so that collecting never allocates.
    bytes: Vec<u8>,
}

impl Capture {
    pub fn new(stdout_is_terminal: bool) -> io::Result<Self> {
        let stdout = if stdout_is_terminal {
            Stream::terminal().map_err(|cause| {
                io::Error::other(format!(
                    "cannot open a terminal for the program's output ({cause}); is /dev/pts mounted?"
                ))
            })?
        } else {
            Stream::pipe()?
        };
        Ok(Self([stdout, Stream::pipe()?]))
    }

    /// The descriptors that the command writes to.
    pub fn command_ends(&self) -> [RawFd; 2] {
        self.0.each_ref().map(|stream| stream.theirs.as_raw_fd())
    }

    /// The device and inode number of the command's stdout.
    pub fn stdout_identity(&self) -> io::Result<(u64, u64)> {
        let status = rustix::fs::fstat(&self.0[0].theirs)?;
        Ok((status.st_dev, status.st_ino))
    }

    pub fn pollable(&self) -> [PollFd<'_>; 2] {
        let streams = self.0.each_ref();
        streams.map(|stream| PollFd::new(&stream.ours, PollFlags::IN))
    }

    /// Takes what has been printed so far, without waiting.
    pub fn drain(&mut self) {
        for Stream { ours, bytes, .. } in &mut self.0 {
            while bytes.len() < OUTPUT_BYTES_MAX
                && rustix::io::read(&*ours, spare_capacity(bytes)).is_ok_and(|count| count > 0)
            {
            }
        }
    }

    pub fn is_full(&self) -> bool {
        let mut streams = self.0.iter();
        streams.any(|stream| stream.bytes.len() >= OUTPUT_BYTES_MAX)
    }

    /// All that has been printed since the last time, by writers that are now gone.
    pub fn take(&mut self, exit: Exit) -> Output {
        self.drain();
        let exit = if self.is_full() { Exit::Flooded } else { exit };
        // Copied, so that the output does not keep the reserved room.
        let [stdout, stderr] = self
            .0
            .each_mut()
            .map(|stream| stream.bytes.drain(..).collect());
        Output {
            exit,
            stdout,
            stderr,
        }
    }
}

impl Stream {
    fn new(ours: OwnedFd, theirs: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&ours, true)?;
        Ok(Self {
            ours,
            theirs,
            bytes: Vec::with_capacity(OUTPUT_BYTES_MAX),
        })
    }

    fn pipe() -> io::Result<Self> {
        let (ours, theirs) = io::pipe()?;
        Self::new(ours.into(), theirs.into())
    }

    /// It does not become the controlling terminal, so a prompt on `/dev/tty` fails and cannot hang.
    fn terminal() -> io::Result<Self> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let ours = openpt(flags)?;
        unlockpt(&ours)?;
        let theirs = ioctl_tiocgptpeer(&ours, flags)?;
        // Raw, or each newline would gain a carriage return.
        let mut settings = tcgetattr(&theirs)?;
        settings.make_raw();
        tcsetattr(&theirs, OptionalActions::Now, &settings)?;
        Self::new(ours, theirs)
    }
}

/// Sleeps until one of the descriptors is readable, or for `time` at most.
pub fn wait_for_input(descriptors: &mut [PollFd], time: Duration) {
    let timeout = Timespec::try_from(time).unwrap_or_default();
    // If a signal cuts the wait short, the caller only looks again sooner.
    let _ = poll(descriptors, Some(&timeout));
}
