//! The locks suite for a store whose locks the gate cannot see: each process has a handle of its own,
//! and they take whole operations in every order.

use crate::backend;
use crate::case::{Actor, Case};
use crate::context::Context;
use crate::judge::Judge;
use crate::layout::Layout;
use crate::report::Property;
use crate::session::Session;
use crate::suites::tally::{Tally, digest_within};
use crate::violation::Stop;

/// A process, and the number of the operation that it makes.
type Turn = (usize, usize);

pub(crate) fn every_order<L: Layout>(
    case: &Case<L>,
    actors: &[Actor],
    context: &Context,
    tally: &mut Tally,
) -> Result<(), Stop> {
    let mut scripts = Vec::new();
    for actor in actors {
        let Actor::Writer(numbers) = actor else {
            let why = "without loom, every process must be a list of operations";
            return Err(Stop::unable(why));
        };
        scripts.push(numbers.as_slice());
    }
    let judge = Judge::new(case, context)?;
    let digest = case.digest();
    for order in orders(&scripts) {
        context.go_on()?;
        take_turns(&judge, actors.len(), &order)?;
        tally
            .cases
            .push(digest_within(digest, format!("{order:?}")));
    }
    Ok(())
}

fn take_turns<L: Layout>(judge: &Judge<'_, L>, actors: usize, order: &[Turn]) -> Result<(), Stop> {
    let Judge { case, context, .. } = judge;
    let model = L::Model::clone(&judge.first_phase.world.model);
    let mount = backend::mount::<L>(&judge.start)?;
    let mut session = Session::resume(&case.layout, model, mount, context);
    let open = |_| case.layout.open(&context.env(&session.mount));
    let mut stores: Vec<L::Store> = (0..actors).map(open).collect();

    let in_words = |&(actor, number): &Turn| format!("process {}: {}", actor + 1, case.op(number));
    for (position, &(actor, number)) in order.iter().enumerate() {
        let taken = session.advance_on(&mut stores[actor], &case.op(number));
        taken.map_err(|stop| stop.after(order[..=position].iter().map(in_words)))?;
    }
    let held = session.check(Property::Kept, Property::Readable);
    held.map_err(|stop| stop.after(order.iter().map(in_words)))
}

/// Every merge of the scripts that keeps each in its own order.
fn orders(scripts: &[&[usize]]) -> Vec<Vec<Turn>> {
    if scripts.iter().all(|script| script.is_empty()) {
        return vec![Vec::new()];
    }
    let mut all = Vec::new();
    for (actor, script) in scripts.iter().enumerate() {
        let Some((&last, earlier)) = script.split_last() else {
            continue;
        };
        let mut shorter = scripts.to_vec();
        shorter[actor] = earlier;
        for mut order in orders(&shorter) {
            order.push((actor, last));
            all.push(order);
        }
    }
    all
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
