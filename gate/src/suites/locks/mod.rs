//! The locks suite: processes that work on one store at once.
//!
//! Each outcome must be one that the model gives for some order of whole operations. A store on the
//! simulated disk is interleaved at every file call by loom ([`race`]). Any other runs as real
//! processes, which the recorder interleaves ([`traced`]). That is slow enough to be a sample, so its
//! whole operations are also taken in every order ([`turns`]).

mod foreign;
mod lapse;
mod linearize;
mod processes;
#[cfg(feature = "loom")]
mod race;
mod roles;
#[cfg(feature = "loom")]
mod scheduler;
mod traced;
mod turns;

pub(crate) use self::lapse::lapsing_lease;
pub(crate) use self::processes::two_real_processes;
#[cfg(feature = "loom")]
pub(crate) use self::race::race;
pub(crate) use self::roles::bounds;
pub(crate) use self::traced::{Racer, traced_bounds, traced_race};
pub(crate) use self::turns::every_order;

/// The name of the check in [`processes`].
pub(crate) const KERNEL_LOCK_CHECK: &str = "the kernel lock between real processes";
