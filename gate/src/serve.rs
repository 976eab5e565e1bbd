//! The inside of a child process: it does the one piece of work that it was started for.

use std::io;

use rustix::process::{Resource, Rlimit, setrlimit};

use crate::backend::ChildRun;
use crate::child::{Work, WorkKind};
use crate::context::Context;
use crate::layout::Layout;
use crate::panics::remember_locations;
use crate::subprocess::Request;
use crate::suites::failed_reads::Reader;
use crate::suites::locks::Racer;
use crate::suites::own_threads::Player;

/// Does any work but the soak's, which needs more than a [`Layout`].
pub(crate) fn serve<L: Layout>(work: Work, context: &Context) -> io::Result<()> {
    // Some children abort on purpose, and must not litter.
    let no_core_files = Rlimit {
        current: Some(0),
        maximum: Some(0),
    };
    setrlimit(Resource::Core, no_core_files)?;
    remember_locations();
    match work.kind {
        WorkKind::Operations => serde_json::from_value::<ChildRun<L>>(work.details)?.serve(context),
        WorkKind::Reads => serde_json::from_value::<Reader<L>>(work.details)?.serve(context),
        WorkKind::Trial => serde_json::from_value::<Request<L>>(work.details)?.serve(context),
        WorkKind::Race => serde_json::from_value::<Racer<L>>(work.details)?.serve(context),
        WorkKind::Sequence => serde_json::from_value::<Player<L>>(work.details)?.serve(context),
        WorkKind::Soak => Err(io::Error::other("this layout has no soak")),
    }
}
