//! The model suite: operations, restarts and damage, compared with the model after each step.

use crate::backend;
use crate::case::Case;
use crate::context::Context;
use crate::layout::Layout;
use crate::mount::Mount;
use crate::session::Session;
use crate::violation::Stop;

pub(crate) fn sequence<L: Layout>(
    case: &Case<L>,
    on_real_disk: bool,
    context: &Context,
) -> Result<(), Stop> {
    run(case, on_real_disk, false, context)
}

/// The model takes any bytes, and says which of them the store is to refuse as another format.
pub(crate) fn raw_bytes<L: Layout>(case: &Case<L>, context: &Context) -> Result<(), Stop> {
    run(case, false, true, context)
}

fn run<L: Layout>(
    case: &Case<L>,
    on_real_disk: bool,
    may_be_refused: bool,
    context: &Context,
) -> Result<(), Stop> {
    let start = case.image();
    let mount = if on_real_disk {
        Mount::folder(&start, &std::env::temp_dir()).map_err(Stop::unable)?
    } else {
        backend::mount::<L>(&start)?
    };
    let session = Session::start_with(&case.layout, mount, may_be_refused, context);
    let mut session = session.map_err(|stop| stop.in_state(Some(start)))?;

    let result = session.play_to_the_end(&case.steps());
    result.map_err(|stop| stop.in_state(session.mount.image().ok()))
}
