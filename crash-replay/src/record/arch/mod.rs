//! All that depends on the processor.
//!
//! A port is one file that exports the names below. The rest of the recorder knows only the system
//! calls that every processor has; the older ones of a processor are given to it as [`Alias`]es.
//! What the walk of a stack needs besides is in `origin::linux::arch`.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod port;

pub use port::{
    ALIASES, AUDIT_ARCH, CALL_INSTRUCTION, RED_ZONE_BYTES, Registers, SPAWNS, StringStore,
};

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
    #[cfg_attr(
        target_arch = "aarch64",
        expect(dead_code, reason = "its one alias has none")
    )]
    Constant(i32),
}

/// Both processors still have it, though later ones do not.
const RENAMEAT: Alias = Alias {
    number: libc::SYS_renameat,
    common: libc::SYS_renameat2,
    operands: &[
        Operand::Argument(0),
        Operand::Argument(1),
        Operand::Argument(2),
        Operand::Argument(3),
    ],
};
