//! Crash-testing an unmodified program: record it once, then judge every state that a crash could leave.
//!
//! ```no_run
//! use crash_replay::{Program, check::Check};
//!
//! Check::new(Program::new("todo").args(["add", "milk"]))
//!     .setup("todo add bread")
//!     .read("todo list")
//!     .run()?
//!     .assert_pass();
//! # Ok::<(), crash_replay::NoVerdict>(())
//! ```
//!
//! Commands run under `sh -c` in a private copy of the data directory, which `$CRASHGATE_DIR` names.
//!
//! A pass means that no state that was tried fails, and that the oracle was seen to reject one. Whatever a check
//! guesses or leaves out may cause a false alarm or no verdict, never a pass.

mod acks;
mod baseline;
mod budget;
mod builder;
mod case;
mod clean_run;
mod commands;
mod crashes;
mod damage;
mod durable;
mod faults;
mod findings;
mod hints;
mod identity;
mod learning;
mod oracle;
mod outcome;
mod panel;
mod pipeline;
mod portable;
mod probe;
mod promise;
mod race;
mod recovery;
mod scripts;
mod sensitivity;
mod session;
mod spec;
mod stages;
mod store;
mod strays;
mod times;
mod verdict;
mod whole_run;
mod withheld;
mod workers;

pub use crate::{
    Excerpt, FileView, Finding, Harm, Listing, ModelOutcome, Proof, ShapeCounts, Source, Step,
    Verdict,
};
pub use builder::Check;
pub use builder::Progress;
pub use case::{Case, SavedOracles};
pub use outcome::{DamageRuns, FaultRuns, Outcome, RaceRuns, RecoveryCrashes};
pub use portable::PackedTrees;
pub use store::{Effort, Explored, Operation, Store, StoreRuns, Suite, SuiteRuns};

pub use crate::FINDING_FILE;
