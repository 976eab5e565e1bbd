//! One search over operations and failures, in which anything may follow anything.
//!
//! A *node* is the files, what in them is still unsynced, and what has been promised. A [`Move`] is an action,
//! perhaps with a fault, and the way in which its run ends: it completes, the process is killed, or the power
//! fails. A [`System`] runs one action from a node and judges where a move lands. Every kind of failure is
//! enumerated here, from the trace of that run, so a system knows none of them.
//!
//! An [`Explorer`] has three strategies, and one shrinker for the paths that they find:
//!
//! | Strategy | Tries |
//! | --- | --- |
//! | [`breadth_first`](Explorer::breadth_first) | Every move from every node, until none leads to a new one |
//! | [`walk`](Explorer::walk) | One long path, which a seed or a fuzzer's bytes choose |
//! | [`follow`](Explorer::follow) | One given path, and then the same actions with their failures moved |
//!
//! An explorer uses one thread, so its counts are the same on every machine. Run several side by side.

mod breadth_first;
mod disk;
mod expand;
mod failures;
mod follow;
mod key;
mod moves;
mod system;
mod tears;
mod unsynced;
mod walk;

pub use self::breadth_first::Limits;
pub use self::disk::Disk;
pub use self::expand::{Explorer, Progress};
pub use self::failures::{Cuts, Failures};
pub use self::key::{Key, Role, Version};
pub use self::moves::{Ending, Move, NamedFault};
pub use self::system::{Crashed, Landing, Offer, Run, Stopped, System};
pub use self::walk::{Dice, Seeded, Spelled};
