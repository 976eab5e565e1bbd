//! A store as a system of the explorer, and the searches that the gate makes of it.
//!
//! [`system`] runs one action and judges where it lands. Each other search only says which actions may follow
//! which, and what may go wrong in them: anything after anything in a [`closure`] and a [`walk`], a case's own
//! operations in a [`script`]ed one, and the shipped program's in [`commands`].

mod account;
pub(crate) mod closure;
pub(crate) mod commands;
mod diagnosis;
mod dropped_pages;
mod needs;
mod node;
pub(crate) mod path;
mod runs;
pub(crate) mod script;
mod story;
mod system;
pub(crate) mod walk;
