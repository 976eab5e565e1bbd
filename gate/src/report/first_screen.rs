//! The top of the gate's report: the verdict, what was closed, what was only sampled, and the side verdicts.

use crash_replay::Verdict;
use itertools::Itertools;

use super::evidence::Job;
use super::page::{Block, Phrase, section};
use super::text::{counted, grouped};
use super::{Capacity, Check, Report, Suite, in_capitals};

const PASS_MEANS: &str = "\
PASS means that no state which these checks reached lost acknowledged data, showed data that was never written, or could \
not be recovered, and that every planted bug was caught. It is no proof: the sampled checks tried only some cases, and \
crash states come from models of file systems.";

impl Report {
    pub(super) fn first_screen(&self) -> Vec<Block> {
        let Report {
            selection, planted, ..
        } = self;
        let crash = |figure: fn(&Check) -> u64| grouped(self.total(Suite::Crash, figure));
        let violations = self
            .checks
            .iter()
            .map(|check| check.violations)
            .sum::<u64>();
        let states = format!(
            "{}, in {} distinct crash states{}, {} injected faults and {} lock schedules.",
            counted(violations, "violation"),
            crash(|cell| cell.cases),
            self.exhaustive_states().map_or(String::new(), |count| {
                let sampled = self
                    .total(Suite::Crash, |cell| cell.cases)
                    .saturating_sub(count);
                format!(
                    " ({} from exhaustive checks, {} from sampled ones)",
                    grouped(count),
                    grouped(sampled)
                )
            }),
            grouped(self.total(Suite::Faults, |cell| cell.cases)),
            grouped(self.total(Suite::Locks, |cell| cell.cases)),
        );
        let caught = format!(
            "{} of {} bugs that were planted to test the checks were caught.",
            planted.caught, planted.total
        );
        let facts = [
            Some(Phrase::alarm_if(violations > 0, states)),
            self.states_by_layout(),
            Some(Phrase::alarm_if(planted.caught < planted.total, caught)),
            self.known_in_words().map(|it| Phrase::alarm_if(true, it)),
            self.selection.test.is_none().then(|| self.baseline_line()),
        ];
        let jobs = Job::ALL
            .into_iter()
            .filter(|_| self.is_of_the_store())
            .map(|job| self.evidence_line(job));
        let libraries: String = self.libraries.iter().map(|it| format!(", {it}")).collect();
        let shards = self
            .merged_shards
            .map(|count| format!(" over {count} shards"))
            .unwrap_or_default();
        let date = self.date.as_deref().unwrap_or("an unrecorded day");
        let package: String = self.package.iter().map(|name| format!("{name} ")).collect();
        let activities = selection.suites.iter().map(|&suite| activity(suite));
        let opening = [
            Block::alarms(&self.reasons),
            Block::bullets(self.claim.iter().map(|claim| format!("Claim: {claim}"))),
            Block::Paragraph(format!(
                "Run on {date}. Commit {}, {package}version {}{libraries}, profile {}, seed {}, {:.0} s{shards}.",
                self.commit, self.version, selection.profile, selection.seed, self.seconds,
            )),
            Block::Paragraph(format!(
                "Layouts of stored data that were compared with a reference model: {}. They were put through {}. \
                 File system models: {}.",
                self.layouts().join(", "),
                activities.format("; "),
                selection.fs
            )),
            Block::Paragraph(PASS_MEANS.into()),
        ];
        let parts = [
            ("What was closed", Block::bullets(self.closed_in_words())),
            (
                "What was only sampled",
                Block::bullets(self.sampled_in_words()),
            ),
            (
                "Totals and side verdicts",
                Block::Bullets(facts.into_iter().flatten().chain(jobs).collect()),
            ),
        ];
        let parts = parts.map(|(title, bullets)| section(title, vec![bullets]));
        opening
            .into_iter()
            .chain(parts.into_iter().flatten())
            .collect()
    }

    /// For each store with a closed search, what that shows, in sentences that hold with no more context.
    pub(super) fn closed_in_words(&self) -> Vec<String> {
        let of_store = |store: &str| {
            let searches = self.explored.iter();
            let closed = Vec::from_iter(searches.filter(|it| it.store == store && it.closed));
            // The searches are sorted by name, and one from a special start has the name of the plain one, and more.
            let plainest = |has_faults: bool| {
                let mut capacities = closed.iter().filter_map(|it| it.capacity);
                capacities.find(|it| it.has_faults == has_faults)
            };
            let claims = [false, true].into_iter().filter_map(plainest);
            let claims: String = claims.map(|it| format!(" {}", it.claim())).collect();
            let states = counted(closed.iter().map(|it| it.states).sum::<u64>(), "state");
            let stores = counted(closed.len(), "small store");
            (!closed.is_empty()).then(|| {
                format!("{store}:{claims} In all, every reachable state of {stores} was judged ({states}).")
            })
        };
        self.layouts().into_iter().filter_map(of_store).collect()
    }

    /// For each store, the cases of its sampled checks, and how far a search got that is not closed.
    fn sampled_in_words(&self) -> Vec<String> {
        let of_store = |store: &str| {
            let of_suite = |&suite: &Suite| {
                let cell = self.cell(store, suite)?;
                let sampled = cell.cases.saturating_sub(cell.exhaustive_cases?);
                (sampled > 0).then(|| format!("{} {}", grouped(sampled), suite.unit()))
            };
            let counts = self.selection.suites.iter().filter_map(of_suite).join(", ");
            let counts = (!counts.is_empty()).then(|| format!("Samples of {counts} were tried."));
            let sentences = self
                .not_closed_in_words(store)
                .into_iter()
                .chain(counts)
                .join(" ");
            (!sentences.is_empty()).then(|| format!("{store}: {sentences}"))
        };
        self.layouts().into_iter().filter_map(of_store).collect()
    }

    pub(super) fn not_closed_in_words(&self, store: &str) -> Option<String> {
        let searches = self.explored.iter();
        let open = Vec::from_iter(searches.filter(|it| it.store == store && !it.closed));
        let moves = counted(open.iter().map(|it| it.depth).min()?, "move");
        let stores = counted(open.len(), "small store");
        Some(format!(
            "The search of {stores} is not closed. It tried every sequence of up to {moves}, where a move is an operation with whatever goes wrong in it."
        ))
    }

    /// A total would hide the layout that has had the least. `None` unless there are several to compare.
    fn states_by_layout(&self) -> Option<Phrase> {
        let of_layout = |layout| Some((self.cell(layout, Suite::Crash)?.cases, layout));
        let counts = self.layouts().into_iter().filter_map(of_layout).sorted();
        let counts = counts.map(|(count, layout)| format!("{layout} {}", grouped(count)));
        (counts.len() > 1).then(|| {
            let counts = counts.format("; ");
            Phrase::plain(format!("Crash states by layout, fewest first: {counts}."))
        })
    }

    /// `None` in a report that was written before these were counted apart.
    fn exhaustive_states(&self) -> Option<u64> {
        let cells = self.matrix.iter().filter(|cell| cell.suite == Suite::Crash);
        cells.map(|cell| cell.exhaustive_cases).sum()
    }

    fn baseline_line(&self) -> Phrase {
        let Some(it) = &self.baseline else {
            return Phrase::plain(
                "No baseline was given, so no change since an earlier report is shown.",
            );
        };
        let growth = it.extent.as_ref().map_or(String::new(), |earlier| {
            format!(
                " That was a run of the {} profile, with {} crash states.",
                earlier.profile,
                grouped(earlier.crash_states)
            )
        });
        let line = format!(
            "Since the report of commit {}: {} of coverage, and {}.{growth}",
            it.commit,
            counted(it.shrunk.len(), "reduction"),
            counted(it.changed.len(), "other change"),
        );
        Phrase::alarm_if(!it.shrunk.is_empty(), line)
    }

    fn evidence_line(&self, job: Job) -> Phrase {
        let Some(it) = self.evidence.iter().find(|it| it.job == job) else {
            return Phrase::plain(format!("{}: not run for this report.", job.title()));
        };
        let stale = if self.is_stale(it) {
            format!("stale, from commit {}. ", it.commit)
        } else {
            String::new()
        };
        let line = format!(
            "{}: {stale}{}. {}",
            job.title(),
            in_capitals(it.verdict),
            it.summary
        );
        Phrase::alarm_if(self.is_stale(it) || it.verdict != Verdict::Pass, line)
    }
}

impl Capacity {
    /// What a closed search of this capacity has shown.
    fn claim(self) -> String {
        let records = counted(self.records, "record");
        let unsynced = counted(self.unsynced, "unsynced change");
        let operations = counted(self.operations, "operation");
        let failures = match self.has_faults {
            true => "kills, power cuts and I/O errors",
            false => "kills and power cuts",
        };
        format!(
            "With at most {records}, {unsynced} and a choice of {operations}, no sequence of operations, {failures}, of any length, loses data."
        )
    }
}

fn activity(suite: Suite) -> &'static str {
    match suite {
        Suite::Model => "sequences of operations",
        Suite::Fuzz => "malformed input",
        Suite::Faults => "failing calls",
        Suite::Crash => "simulated power loss and kills",
        Suite::Locks => "races between processes",
    }
}
