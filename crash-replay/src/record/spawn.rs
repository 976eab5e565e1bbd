//! Making a child process without copying our address space.
//!
//! `std::process::Command` can enter a namespace only after a full `fork`, whose cost grows with
//! the data we hold. A `vfork`-style child costs the same whatever we hold.

use nix::errno::Errno;
use nix::sched::CloneFlags;
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::unistd::Pid;

use crate::Exit;

/// Stack for one `vfork` child. `execvpe` puts a copy of `PATH` and of the argument list on it.
pub const STACK_BYTES: usize = 96 << 10;

/// Runs `body` in a child process that shares our memory, and returns when it execs or exits.
///
/// The child starts with every signal blocked. `body` must not allocate, lock or panic: if we are
/// killed meanwhile, nobody would release a lock that another thread of ours held.
pub fn vfork(stack: &mut [u8], flags: CloneFlags, mut body: impl FnMut()) -> nix::Result<Pid> {
    extern "C" fn enter(body: *mut libc::c_void) -> libc::c_int {
        // SAFETY: the pointer is to the closure below, whose owner is suspended until we are gone.
        unsafe { (*body.cast::<&mut dyn FnMut()>())() };
        0
    }
    let mut body: &mut dyn FnMut() = &mut body;
    let flags = (flags | CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK).bits() | libc::SIGCHLD;
    let top = stack.as_mut_ptr_range().end.map_addr(|end| end & !15);
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    // SAFETY: the child has a stack of its own, and CLONE_VFORK keeps this thread, whose
    // thread-local storage the child borrows, from running until the child is done with both.
    let child =
        Errno::result(unsafe { libc::clone(enter, top.cast(), flags, (&raw mut body).cast()) });
    mask.thread_set_mask()?;
    child.map(Pid::from_raw)
}

/// Collects a child that has exited or is about to, and gives its wait status.
pub fn reap(child: Pid) -> i32 {
    let mut status = 0;
    // SAFETY: the pointer is to a live integer. nix's wrapper loses the status of a real-time signal.
    while Errno::result(unsafe { libc::waitpid(child.as_raw(), &mut status, 0) })
        == Err(Errno::EINTR)
    {}
    status
}

/// Reads the wait status of a process that has ended.
pub fn exit_of(status: i32) -> Exit {
    if libc::WIFEXITED(status) {
        Exit::Code(libc::WEXITSTATUS(status))
    } else {
        Exit::Signal(libc::WTERMSIG(status))
    }
}
