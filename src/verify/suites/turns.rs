//! The locks suite for a store whose locks are not ours: each process has a handle of its own, and
//! they take whole operations in every order.

use super::digest_within;
use crate::report::Property;
use crate::verify::case::Case;
use crate::verify::context::Context;
use crate::verify::judge::Judge;
use crate::verify::session::Session;
use crate::verify::stage::Stage;
use crate::verify::subject::{Actor, Subject};
use crate::verify::trial::Tally;
use crate::verify::violation::Stop;

/// A process, and the number of the operation that it makes.
type Turn = (usize, usize);

pub(crate) fn every_order<S: Subject>(
    case: &Case<S>,
    actors: &[Actor],
    context: &Context,
    tally: &mut Tally,
) -> Result<(), Stop> {
    let scripts = actors.iter().map(|actor| match actor {
        Actor::Writer(numbers) => Ok(&numbers[..]),
        _ => Err(Stop::unable(
            "without loom, every process must be a list of operations",
        )),
    });
    let (judge, digest) = (Judge::new(case, context)?, case.digest());
    for order in orders(&scripts.collect::<Result<Vec<_>, _>>()?) {
        context.go_on()?;
        let mount = S::Stage::mount(judge.start.clone())?;
        let mut session = Session::resume(
            &case.subject,
            judge.first_phase.model().clone(),
            mount,
            context,
        );
        let mut stores: Vec<_> = actors
            .iter()
            .map(|_| case.subject.open(&session.mount.site(context)))
            .collect();
        let story = |turns: &[Turn]| {
            let tell =
                |&(actor, number): &Turn| format!("process {}: {}", actor + 1, case.op(number));
            turns.iter().map(tell).collect::<Vec<_>>()
        };
        for (position, &(actor, number)) in order.iter().enumerate() {
            let taken = session.advance_on(&mut stores[actor], &case.op(number));
            taken.map_err(|stop| stop.after(story(&order[..=position])))?;
        }
        session
            .check(Property::Kept, Property::Readable)
            .map_err(|stop| stop.after(story(&order)))?;
        tally
            .cases
            .push(digest_within(digest, format!("{order:?}").as_bytes()));
    }
    Ok(())
}

/// Every merge of the scripts that keeps each in its own order.
fn orders(scripts: &[&[usize]]) -> Vec<Vec<Turn>> {
    let mut all = Vec::new();
    for (actor, script) in scripts.iter().enumerate() {
        let Some((&last, earlier)) = script.split_last() else {
            continue;
        };
        let mut shorter = scripts.to_vec();
        shorter[actor] = earlier;
        all.extend(
            orders(&shorter)
                .into_iter()
                .map(|order| [order, vec![(actor, last)]].concat()),
        );
    }
    if all.is_empty() {
        vec![Vec::new()]
    } else {
        all
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_merge_appears_once() {
        let orders = super::orders(&[&[0, 1], &[2, 3], &[4, 5, 6]]);
        assert_eq!(
            orders
                .iter()
                .collect::<std::collections::BTreeSet<_>>()
                .len(),
            210
        );
        assert_eq!(orders.len(), 210);
    }
}
