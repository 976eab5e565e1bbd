//! How much work a run does. Every bound is a count, never a time, so a seed fixes the result.

pub(crate) use crate::report::Profile;

/// One layout's share of a run.
#[derive(Clone, Copy)]
pub(crate) struct Effort {
    /// Random sequences on the simulated disk, and on the real one.
    pub model_sequences: usize,
    pub real_sequences: usize,
    pub raw_inputs: usize,
    pub fuzz_sequences: usize,
    /// Random sequences with a fault at each of their calls.
    pub fault_sequences: usize,
    /// Past this many faults in one case, a seeded sample of them is tried.
    pub faults_per_case: usize,
    /// Past this many calls in one case, the process is killed after a seeded sample of them.
    pub kills_per_case: usize,
    /// For a store whose scenarios have too many crash states to search whole.
    pub sample: Option<Sample>,
    /// How many states of a random sequence are searched before the rest is sampled.
    pub random_states: usize,
    /// From how many of a scenario's crash states the recovery is crashed again.
    pub second_crashes: usize,
    /// How often loom may take the processor from a process that could go on, in a race of two
    /// processes and in one of more.
    pub preemptions: [usize; 2],
}

/// How many crash states are judged.
#[derive(Clone, Copy)]
pub(crate) struct Sample {
    /// Of a named scenario.
    pub per_scenario: usize,
    /// After each fault, kill or first crash.
    pub per_mishap: usize,
}

impl Effort {
    pub(crate) fn of(profile: Profile) -> Effort {
        Effort {
            model_sequences: profile.pick([300, 4000, 12_000]),
            real_sequences: profile.pick([8, 40, 100]),
            raw_inputs: profile.pick([1000, 15_000, 50_000]),
            fuzz_sequences: profile.pick([10, 100, 300]),
            fault_sequences: profile.pick([2, 20, 60]),
            faults_per_case: usize::MAX,
            kills_per_case: usize::MAX,
            sample: None,
            random_states: profile.pick([300, 1000, 2000]),
            second_crashes: profile.pick([10, 60, 200]),
            preemptions: profile.pick([[2, 2], [3, 2], [6, 3]]),
        }
    }
}

impl Profile {
    /// This profile's value among those for quick, ci and nightly.
    pub(crate) fn pick<T: Copy>(self, values: [T; 3]) -> T {
        values[self as usize]
    }
}
