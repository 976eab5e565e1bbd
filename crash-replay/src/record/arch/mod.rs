//! All that depends on the processor.
//!
//! A port is one file that exports the names below. The rest of the recorder knows only the system
//! calls that every processor has; the older ones of a processor are given to it as [`Alias`]es.

#[cfg(target_arch = "x86_64")]
mod x86_64;
#[cfg(target_arch = "x86_64")]
pub use x86_64::{ALIASES, AUDIT_ARCH, RED_ZONE_BYTES, Registers, SPAWNS};

/// An older system call, as the common one that does the same: `open(p, f)` is `openat(AT_FDCWD, p, f)`.
pub struct Alias {
    pub number: libc::c_long,
    pub common: libc::c_long,
    /// The arguments of the common call. Those left out are zero.
    pub operands: &'static [Operand],
}

/// Where an argument of the common call comes from.
#[derive(Clone, Copy)]
pub enum Operand {
    Argument(usize),
    Constant(i32),
}
