//! Random cases: from seeds that proptest can shrink, or from a fuzzer's bytes.
//!
//! Both spell a case through `arbitrary`, so a layout writes one generator for the two.

use std::cell::RefCell;
use std::ops::RangeInclusive;
use std::sync::Arc;

use arbitrary::Unstructured;
use proptest::collection::vec;
use proptest::prelude::{Strategy, any};
use proptest::test_runner::{Config, RngSeed, TestCaseError, TestRunner};
use rand::seq::IndexedRandom;
use rand::{Rng, RngCore, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::case::{Case, Damage, Edit, SetupStep};
use crate::layout::Layout;
use crate::mount::Files;
use crate::suites::tally::Tally;
use crate::violation::Stop;

const NOISE_BYTES: usize = 2048;
/// Each try runs a whole trial.
const SHRINK_TRIES_MAX: u32 = 40;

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

/// Pieces of text that readers of lines and of JSON tend to get wrong.
#[rustfmt::skip]
const SPLINTERS: [&str; 24] = [
    "\n", "\r\n", "\r", " ", "\u{feff}", "\u{2028}", "\u{85}", "\0",
    "\"", "\\", "\\ud800", "\\u0061", "{", "}", "[", "]", ",",
    "null", "1e999", "-0", ".0", "9007199254740993", "\"7\":1,", "🙂",
];

/// A kind of random case.
#[derive(Clone)]
pub struct Family {
    /// The name of its checks.
    pub name: &'static str,
    /// How many operations, restarts and acts of damage lead up to the recorded operations.
    pub setup: RangeInclusive<usize>,
    /// How many operations are recorded.
    pub ops: RangeInclusive<usize>,
    /// How many cases the crash suite searches in the quick, ci and nightly profiles.
    pub crash_sequences: [usize; 3],
    /// How many the model suite tries, beside those that the [`Effort`](crate::Effort) gives the first family.
    pub model_sequences: [usize; 3],
}

type DrawStart<L> = dyn Fn(&mut Unstructured<'_>) -> arbitrary::Result<(L, Files)> + Send + Sync;
/// It is given the operations that come before.
type DrawOp<L, Op> =
    dyn Fn(&L, &[&Op], &mut Unstructured<'_>) -> arbitrary::Result<Op> + Send + Sync;

/// What a case's setup does to the files.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum DamageKind {
    None,
    /// Now and then, what happens to files of lines.
    Textual,
    /// At least once, what upsets lengths, offsets and checksums.
    Binary,
}

/// Makes the random cases of one family.
#[derive(Clone)]
pub(crate) struct Generator<L: Layout> {
    pub setup: RangeInclusive<usize>,
    pub ops: RangeInclusive<usize>,
    pub damage: DamageKind,
    /// Whether every setup begins by opening the store, so that no failure strikes its creation.
    pub is_created_first: bool,
    pub start: Arc<DrawStart<L>>,
    pub op: Arc<DrawOp<L, L::Op>>,
}

/// A trial's stop, with the case that it happened on.
pub(crate) struct Stopped<L: Layout> {
    pub case: Case<L>,
    pub stop: Stop,
}

impl<L: Layout> Generator<L> {
    /// The case that a fuzzer's bytes spell.
    pub(crate) fn spell(&self, bytes: &[u8]) -> arbitrary::Result<Case<L>> {
        let u = &mut Unstructured::new(bytes);
        let mut case = self.start_case(u)?;
        for _ in 0..u.int_in_range(self.setup.clone())? {
            self.add_setup_step(&mut case, u)?;
        }
        for _ in 0..u.int_in_range(self.ops.clone())? {
            case.ops.push(self.next_op(&case, u)?);
        }
        Ok(case)
    }

    /// Tries `count` random cases. Returns the smallest that proptest could find of the first to fail.
    pub(crate) fn try_cases(
        &self,
        seed: u64,
        count: usize,
        tally: &mut Tally,
        trial: impl Fn(&Case<L>, &mut Tally) -> Result<(), Stop>,
    ) -> Result<(), Box<Stopped<L>>> {
        let part = || any::<u64>().no_shrink();
        let strategy = (
            part(),
            vec(part(), self.setup.clone()),
            vec(part(), self.ops.clone()),
        );
        let config = Config {
            cases: count as u32,
            rng_seed: RngSeed::Fixed(seed),
            failure_persistence: None,
            max_shrink_iters: SHRINK_TRIES_MAX,
            ..Config::default()
        };
        let tally = RefCell::new(tally);
        let stopped = RefCell::new(None::<Box<Stopped<L>>>);
        // The smallest failure is the last one seen, so the runner's own copy of it is not needed.
        _ = TestRunner::new(config).run(&strategy, |(start, setup, ops)| {
            // A generator may refuse some seeds. If it refuses all, the check is reported as empty.
            let Ok(case) = self.grow(start, &setup, &ops) else {
                return Ok(());
            };
            let stop = match &*stopped.borrow() {
                None => trial(&case, &mut tally.borrow_mut()).err(),
                Some(smallest) if smallest.stop.is_worth_shrinking() => {
                    let result = trial(&case, &mut Tally::default());
                    result.err().filter(Stop::is_violation)
                }
                Some(_) => None,
            };
            let Some(stop) = stop else { return Ok(()) };
            stopped.replace(Some(Box::new(Stopped { case, stop })));
            Err(TestCaseError::fail("stopped"))
        });
        stopped.into_inner().map_or(Ok(()), Err)
    }

    /// One case, which a seed always gives again.
    pub(crate) fn case_of_seed(&self, seed: u64) -> arbitrary::Result<Case<L>> {
        let random = &mut ChaCha8Rng::seed_from_u64(seed);
        let [setup, ops] = [&self.setup, &self.ops].map(|lengths| {
            let len = random.random_range(lengths.clone());
            (0..len).map(|_| random.random()).collect::<Vec<u64>>()
        });
        self.grow(random.random(), &setup, &ops)
    }

    /// Each part has a seed of its own, so that dropping one leaves the others much as they were.
    fn grow(&self, start: u64, setup: &[u64], ops: &[u64]) -> arbitrary::Result<Case<L>> {
        let mut case = self.start_case(&mut Unstructured::new(&noise(start)))?;
        for &seed in setup {
            self.add_setup_step(&mut case, &mut Unstructured::new(&noise(seed)))?;
        }
        for &seed in ops {
            let op = self.next_op(&case, &mut Unstructured::new(&noise(seed)))?;
            case.ops.push(op);
        }
        Ok(case)
    }

    fn start_case(&self, u: &mut Unstructured<'_>) -> arbitrary::Result<Case<L>> {
        let (layout, files) = (self.start)(u)?;
        let mut case = Case::new(layout, files, Vec::new());
        if self.is_created_first {
            case.setup.push(SetupStep::Restart);
        }
        if self.damage == DamageKind::Binary {
            case.setup.push(damage(binary_edit(u)?, u)?);
        }
        Ok(case)
    }

    fn next_op(&self, case: &Case<L>, u: &mut Unstructured<'_>) -> arbitrary::Result<L::Op> {
        let of_the_setup = case.setup.iter().filter_map(|step| match step {
            SetupStep::Do(op) => Some(op),
            _ => None,
        });
        let earlier: Vec<&L::Op> = of_the_setup.chain(&case.ops).collect();
        (self.op)(&case.layout, &earlier, u)
    }

    /// Of twenty steps, thirteen are operations, two are restarts and five are damage.
    fn add_setup_step(
        &self,
        case: &mut Case<L>,
        u: &mut Unstructured<'_>,
    ) -> arbitrary::Result<()> {
        let step = match (u.int_in_range(0..=19)?, self.damage) {
            (..=12, _) | (15.., DamageKind::None) => SetupStep::Do(self.next_op(case, u)?),
            (13..=14, _) => SetupStep::Restart,
            (_, DamageKind::Binary) => damage(binary_edit(u)?, u)?,
            (choice, _) => match case.layout.arbitrary_damage(u)? {
                Some(own) => SetupStep::Damage(own),
                None => damage(textual_edit(choice, u)?, u)?,
            },
        };
        case.setup.push(step);
        Ok(())
    }
}

/// `edit`, done to any one of the files.
fn damage<Op>(edit: Edit, u: &mut Unstructured<'_>) -> arbitrary::Result<SetupStep<Op>> {
    Ok(SetupStep::Damage(Damage {
        path_has: String::new(),
        pick: u.int_in_range(0..=255)?,
        edit,
    }))
}

/// `choice` is from 15 to 19.
fn textual_edit(choice: u8, u: &mut Unstructured<'_>) -> arbitrary::Result<Edit> {
    Ok(match choice {
        ..=16 => Edit::Append((*u.choose(&JUNK)?).into()),
        17 => Edit::CutTail(*u.choose(&[1, 1, 2, 9, 40])?),
        18 => Edit::Zero(u.int_in_range(8..=4000)?),
        _ => Edit::Remove,
    })
}

fn binary_edit(u: &mut Unstructured<'_>) -> arbitrary::Result<Edit> {
    // All ones is the largest length, and all zeros the emptiest.
    let len = *u.choose(&[1, 1, 4, 8, 16])?;
    let junk = match u.int_in_range(0..=2)? {
        0 => vec![0xff; len],
        1 => vec![0; len],
        _ => (0..len)
            .map(|_| u.arbitrary())
            .collect::<arbitrary::Result<_>>()?,
    };
    Ok(match u.int_in_range(0..=9)? {
        // Headers are at the start, and are read first.
        ..=2 => Edit::Overwrite(u.int_in_range(0..=64)?, junk.into()),
        3..=6 => Edit::Overwrite(u.arbitrary::<u32>()? as usize, junk.into()),
        7 => Edit::Append(junk.into()),
        8 => Edit::CutTail(*u.choose(&[1, 3, 9, 5000, usize::MAX])?),
        _ => Edit::Remove,
    })
}

/// Random bytes, enough to draw one operation from with `arbitrary`. A seed always gives the same ones.
pub fn noise(seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; NOISE_BYTES];
    ChaCha8Rng::seed_from_u64(seed).fill_bytes(&mut bytes);
    bytes
}

/// One of `inputs`, changed in a few places. A seed always gives the same one.
pub fn mutation(inputs: &[Vec<u8>], seed: u64) -> Vec<u8> {
    let random = &mut ChaCha8Rng::seed_from_u64(seed);
    let mut bytes = inputs.choose(random).cloned().unwrap_or_default();
    for _ in 0..random.random_range(1..=4) {
        let start = random.random_range(0..=bytes.len());
        let replaced = [0, 0, 1, 1, 8, 100]
            .choose(random)
            .expect("it is not empty");
        let end = bytes.len().min(start + replaced);
        let other = inputs.choose(random).map_or(&[][..], Vec::as_slice);
        let replacement = match random.random_range(0..8) {
            0 => vec![],
            1 => vec![random.random()],
            2 => vec![random.random_range(b'0'..=b'9')],
            3 => other[random.random_range(0..=other.len())..].to_vec(),
            _ => Vec::from(*SPLINTERS.choose(random).expect("it is not empty")),
        };
        bytes.splice(start..end, replacement);
    }
    bytes
}
