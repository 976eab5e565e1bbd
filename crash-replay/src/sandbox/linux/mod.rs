//! Sandboxes on Linux.

mod layout;
mod leftovers;
mod mirror;
mod pool;
mod port;
mod refusals;
mod room;
mod single;
mod watcher;

pub(crate) use pool::Sandboxes;
pub(crate) use single::Sandbox;

#[cfg(test)]
mod tests;
