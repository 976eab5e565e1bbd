//! The model suite: operations, restarts and damage, compared with the model after each step.

use crate::verify::case::{Case, Move};
use crate::verify::context::Context;
use crate::verify::session::Session;
use crate::verify::stage::{Mount, Stage};
use crate::verify::subject::Subject;
use crate::verify::violation::Stop;

pub(crate) fn sequence<S: Subject>(
    case: &Case<S>,
    real_disk: bool,
    context: &Context,
) -> Result<(), Stop> {
    let mount = match real_disk {
        true => Mount::folder(&case.image(), &std::env::temp_dir()).map_err(Stop::unable)?,
        false => S::Stage::mount(case.image())?,
    };
    let moves: Vec<_> = case
        .setup
        .iter()
        .cloned()
        .chain(case.ops.iter().cloned().map(Move::Do))
        .collect();
    let mut session = Session::start(&case.subject, mount, context)
        .map_err(|stop| stop.in_state(Some(case.image())))?;
    let played = session.play(&moves);
    let converged = played.and_then(|()| {
        session
            .converge(None)
            .map_err(|stop| stop.after(moves.iter().map(Move::to_string)))
    });
    converged.map_err(|stop| stop.in_state(session.mount.image().ok()))
}
