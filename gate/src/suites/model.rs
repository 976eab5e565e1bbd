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
    let start = case.image();
    let mount = if on_real_disk {
        Mount::folder(&start, &std::env::temp_dir()).map_err(Stop::unable)?
    } else {
        backend::mount::<L>(&start)?
    };
    let session = Session::start(&case.layout, mount, context);
    let mut session = session.map_err(|stop| stop.in_state(Some(start)))?;

    let steps = case.steps();
    let mut result = session.play(&steps);
    if result.is_ok() {
        result = session.converge().map_err(|stop| stop.after(&steps));
    }
    result.map_err(|stop| stop.in_state(session.mount.image().ok()))
}
