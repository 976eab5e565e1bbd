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
    /// The name of its check in the crash suite.
    pub name: &'static str,
    /// How many operations, restarts and acts of damage lead up to the recorded operations.
    pub setup: RangeInclusive<usize>,
    /// How many operations are recorded.
    pub ops: RangeInclusive<usize>,
    /// How many cases the crash suite searches in the quick, ci and nightly profiles.
    pub crash_sequences: [usize; 3],
}

type DrawStart<L> = dyn Fn(&mut Unstructured<'_>) -> arbitrary::Result<(L, Files)> + Send + Sync;
/// It is given the operations that come before.
type DrawOp<L, Op> =
    dyn Fn(&L, &[&Op], &mut Unstructured<'_>) -> arbitrary::Result<Op> + Send + Sync;

/// Makes the random cases of one family.
#[derive(Clone)]
pub(crate) struct Generator<L: Layout> {
    pub setup: RangeInclusive<usize>,
    pub ops: RangeInclusive<usize>,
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
            let case = self
                .grow(start, &setup, &ops)
                .expect("noise does not run out");
            let is_shrinking = stopped.borrow().is_some();
            let stop = if is_shrinking {
                let result = trial(&case, &mut Tally::default());
                result.err().filter(Stop::is_violation)
            } else {
                trial(&case, &mut tally.borrow_mut()).err()
            };
            let Some(stop) = stop else { return Ok(()) };
            stopped.replace(Some(Box::new(Stopped { case, stop })));
            Err(TestCaseError::fail("stopped"))
        });
        stopped.into_inner().map_or(Ok(()), Err)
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
        Ok(Case::new(layout, files, Vec::new()))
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
        let edit = match u.int_in_range(0..=19)? {
            ..=12 => {
                case.setup.push(SetupStep::Do(self.next_op(case, u)?));
                return Ok(());
            }
            13..=14 => None,
            15..=16 => Some(Edit::Append((*u.choose(&JUNK)?).into())),
            17 => Some(Edit::CutTail(*u.choose(&[1, 1, 2, 9, 40])?)),
            18 => Some(Edit::Zero(u.int_in_range(8..=4000)?)),
            _ => Some(Edit::Remove),
        };
        let pick = u.int_in_range(0..=255)?;
        case.setup.push(match edit {
            None => SetupStep::Restart,
            Some(edit) => SetupStep::Damage(Damage {
                path_has: String::new(),
                pick,
                edit,
            }),
        });
        Ok(())
    }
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
