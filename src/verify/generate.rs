//! Random cases: from seeds that proptest can shrink, or from a fuzzer's bytes.

use std::cell::RefCell;

use arbitrary::Unstructured;
use proptest::collection::vec;
use proptest::prelude::{Strategy, any};
use proptest::test_runner::{Config, RngSeed, TestCaseError, TestRunner};
use rand::{RngCore, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::case::{Case, Damage, Edit, Move};
use super::subject::{Family, Subject};
use super::trial::Tally;
use super::violation::Stop;

/// What editors, other programs and dying disks add to a file.
const JUNK: [&[u8]; 8] = [
    b"\n",
    b"\r\n",
    b" \t\n",
    b"null\n",
    b"garbage\n",
    b"{\"torn\":",
    b"\xff\xff\0\0",
    "\u{feff}{}\n".as_bytes(),
];

/// A trial's stop, with the case that it happened on.
pub(super) type Stopped<S> = (Case<S>, Stop);

impl<S: Subject> Case<S> {
    fn arbitrary_start(family: &Family, u: &mut Unstructured<'_>) -> arbitrary::Result<Self> {
        S::arbitrary_start(family.name, u)
            .map(|(subject, files)| Case::new(subject, files, Vec::new()))
    }

    fn arbitrary_op(&self, u: &mut Unstructured<'_>) -> arbitrary::Result<S::Op> {
        let set_up = self.setup.iter().filter_map(|step| {
            if let Move::Do(op) = step {
                Some(op)
            } else {
                None
            }
        });
        self.subject
            .arbitrary_op(&set_up.chain(&self.ops).collect::<Vec<_>>(), u)
    }

    fn add_move(&mut self, u: &mut Unstructured<'_>) -> arbitrary::Result<()> {
        let edit = match u.int_in_range(0..=19)? {
            ..=12 => return self.arbitrary_op(u).map(|op| self.setup.push(Move::Do(op))),
            13..=14 => None,
            15..=16 => Some(Edit::Append((*u.choose(&JUNK)?).into())),
            17 => Some(Edit::CutTail(*u.choose(&[1, 1, 2, 9, 40])?)),
            18 => Some(Edit::Zero(u.int_in_range(8..=4000)?)),
            _ => Some(Edit::Remove),
        };
        let pick = u.int_in_range(0..=255)?;
        self.setup.push(edit.map_or(Move::Restart, |edit| {
            Move::Damage(Damage {
                path_has: String::new(),
                pick,
                edit,
            })
        }));
        Ok(())
    }

    fn add_op(&mut self, u: &mut Unstructured<'_>) -> arbitrary::Result<()> {
        self.arbitrary_op(u).map(|op| self.ops.push(op))
    }

    /// A case of the subject's first family, as a fuzzer's bytes spell it.
    pub(super) fn from_bytes(bytes: &[u8]) -> arbitrary::Result<Self> {
        let (family, u) = (&S::FAMILIES[0], &mut Unstructured::new(bytes));
        let mut case = Case::arbitrary_start(family, u)?;
        (0..u.int_in_range(family.setup.clone())?).try_for_each(|_| case.add_move(u))?;
        (0..u.int_in_range(family.ops.clone())?).try_for_each(|_| case.add_op(u))?;
        Ok(case)
    }

    /// Each part has a seed of its own, so that dropping one leaves the others much as they were.
    fn from_seeds(
        family: &Family,
        start: u64,
        setup: &[u64],
        ops: &[u64],
    ) -> arbitrary::Result<Self> {
        let mut case = Case::arbitrary_start(family, &mut Unstructured::new(&noise(start)))?;
        setup
            .iter()
            .try_for_each(|&seed| case.add_move(&mut Unstructured::new(&noise(seed))))?;
        ops.iter()
            .try_for_each(|&seed| case.add_op(&mut Unstructured::new(&noise(seed))))?;
        Ok(case)
    }
}

pub(super) fn noise(seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; 2048];
    ChaCha8Rng::seed_from_u64(seed).fill_bytes(&mut bytes);
    bytes
}

/// Tries `count` random cases. Returns the smallest that proptest could find of the first to fail.
pub(super) fn try_random_cases<S: Subject>(
    family: &Family,
    seed: u64,
    count: usize,
    tally: &mut Tally,
    trial: impl Fn(&Case<S>, &mut Tally) -> Result<(), Stop>,
) -> Result<(), Box<Stopped<S>>> {
    let part = || any::<u64>().no_shrink();
    let strategy = (
        part(),
        vec(part(), family.setup.clone()),
        vec(part(), family.ops.clone()),
    );
    let config = Config {
        cases: count as u32,
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        max_shrink_iters: 40,
        ..Config::default()
    };
    let (tally, stopped) = (RefCell::new(tally), RefCell::new(None::<Stopped<S>>));
    // The smallest failure is the last one seen, so the runner's own copy of it is not needed.
    _ = TestRunner::new(config).run(&strategy, |(start, setup, ops)| {
        let case = Case::from_seeds(family, start, &setup, &ops).expect("noise does not run out");
        let shrinking = stopped.borrow().is_some();
        let result = if shrinking {
            trial(&case, &mut Tally::default())
        } else {
            trial(&case, &mut tally.borrow_mut())
        };
        match result {
            Err(stop) if !shrinking || matches!(stop, Stop::Violation(_)) => {
                stopped.replace(Some((case, stop)));
                Err(TestCaseError::fail("stopped"))
            }
            _ => Ok(()),
        }
    });
    stopped
        .into_inner()
        .map_or(Ok(()), |stopped| Err(Box::new(stopped)))
}
