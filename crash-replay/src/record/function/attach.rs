//! Puts a copy under the tracer before it has done anything.
//!
//! The copy sends its id, negated so that no wait status can be taken for it, and waits for one byte. It then closes a
//! descriptor that cannot exist. We turn that call into the one that installs the filter.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;

use nix::unistd::Pid;

use crate::record::arch::Registers;
use crate::record::filter::Filter;
use crate::record::ptrace::{self, Event};
use crate::record::stopped::StoppedCall;
use crate::record::tracee::Tracee;

const NO_DESCRIPTOR: u32 = i32::MAX as u32;

/// Gives the copy, which runs. `None` if it has died, or if the host lets us trace only what we start ourselves.
pub fn attach(control: &mut UnixStream, filter: &Filter) -> io::Result<Option<Pid>> {
    let mut answer = [0; 4];
    control.read_exact(&mut answer)?;
    let id = i32::from_le_bytes(answer).saturating_neg();
    let copy = Pid::from_raw(id);
    if id <= 0 || nix::sys::ptrace::attach(copy).is_err() {
        return Ok(None);
    }
    expect(copy, Event::Signalled(libc::SIGSTOP))?;
    ptrace::follow(copy)?;
    control.write_all(b".")?;

    let mut call = loop {
        next_edge(copy)?;
        let call = StoppedCall::read(Tracee(copy))?;
        let is_ours = call.original.number() == libc::SYS_close
            && call.original.arguments()[0] as u32 == NO_DESCRIPTOR;
        if is_ours {
            break call;
        }
    };
    call.install_instead(filter)?;
    call.commit()?;
    next_edge(copy)?;
    if let failure @ ..0 = Registers::read(copy)?.result() {
        return Err(io::Error::from_raw_os_error(-failure as i32));
    }
    call.original.set_result(0);
    call.original.write(copy)?;
    ptrace::resume(copy, 0)?;
    Ok(Some(copy))
}

fn next_edge(copy: Pid) -> io::Result<()> {
    ptrace::resume_until_edge(copy, 0)?;
    expect(copy, Event::CallEdge)
}

fn expect(copy: Pid, wanted: Event) -> io::Result<()> {
    match ptrace::next_event(Some(copy), true)? {
        Some((_, event)) if event == wanted => Ok(()),
        other => Err(io::Error::other(format!(
            "cannot trace the copy of a function, which reports {other:?}"
        ))),
    }
}
