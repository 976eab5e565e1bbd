//! The gate for a store of your own, inside `cargo test`.
//!
//! A [`Subject`] is known only by its calls. [`black_box`] presents one to the suites as a layout like
//! any other, [`plan`] chooses its checks, and [`Gate`] runs them.

mod black_box;
mod console;
mod difference;
mod gate;
mod harness;
mod plan;
mod running;
mod watchdog;

pub use self::black_box::Subject;
pub use self::gate::Gate;
