//! Seeded stores: programs that save records, acknowledge each, and mean to keep them all.
//!
//! What a commit means is worked out from its records alone, and the steps are then written to carry
//! that out, with or without a flaw. So the meaning is right even where the steps are wrong.

use rand::Rng;
use rand_chacha::ChaCha8Rng;

use crate::files::{Files, Item};
use crate::places::{HOME, LINKED_DIR, LINKED_FILE, MAIN_FILE, SECOND_NAME, is_outside};
use crate::program::{Commit, Padded, Program, Step};
use crate::random_program::{PADDINGS, pick};

const TEMPORARY: &str = "t";

/// How records reach the disk.
#[derive(Clone, Copy, PartialEq)]
enum Layout {
    /// They are appended to the main file.
    Log,
    /// They are appended through another hard link than the one that the reader opens.
    LogBySecondName,
    /// The main file is replaced by a rename.
    Snapshot,
    /// Each batch is a new file, which a hard link publishes.
    Segments,
}

/// What one batch does wrong.
#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    NoSync,
    AckBeforeSync,
    AckBeforeWrite,
    /// A sync runs on a second thread, which is joined only after the acknowledgement.
    UnwaitedSync,
    /// The earlier records are cut off the main file and written again.
    RewriteInPlace,
}

impl Flaw {
    const ALL: [Flaw; 5] = [
        Flaw::NoSync,
        Flaw::AckBeforeSync,
        Flaw::AckBeforeWrite,
        Flaw::UnwaitedSync,
        Flaw::RewriteInPlace,
    ];

    fn name(self) -> &'static str {
        match self {
            Flaw::NoSync => "a missing sync",
            Flaw::AckBeforeSync => "an ack before its sync",
            Flaw::AckBeforeWrite => "an ack before its write",
            Flaw::UnwaitedSync => "a thread that is not waited for",
            Flaw::RewriteInPlace => "a rewrite in place",
        }
    }
}

/// What a file outside the data is to the store.
#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    /// The program writes it, and no reader opens it.
    Cache,
    /// The reader opens it, and the program leaves it alone.
    Input,
    /// The last batch goes there.
    Data,
}

/// Records that are written together.
#[derive(Clone, Copy)]
struct Batch {
    records: usize,
    flaw: Option<Flaw>,
    /// Whether a flaw is in the sync of the directory, where there is one, or in that of the file.
    is_flaw_in_dir: bool,
}

#[derive(Clone)]
pub struct Plan {
    layout: Layout,
    padding: usize,
    batches: Vec<Batch>,
    syncs_on_thread: bool,
    outside: Option<(String, Purpose)>,
    has_outside_file_at_start: bool,
}

pub struct Store {
    pub program: Program,
    /// The files in which a reader finds the records, in order.
    pub paths: Vec<String>,
}

impl Plan {
    /// Up to three batches, of which one or all may have a flaw.
    pub fn short(rng: &mut ChaCha8Rng) -> Self {
        let flaw = rng.random_bool(0.55).then(|| pick(rng, &Flaw::ALL));
        let count = rng.random_range(1..=3);
        let flawed = rng.random_bool(0.7).then(|| rng.random_range(0..count));
        let records_max = pick(rng, &[1, 1, 3]);
        let batches = (0..count).map(|index| Batch {
            records: rng.random_range(1..=records_max),
            flaw: flaw.filter(|_| flawed.is_none_or(|flawed| flawed == index)),
            is_flaw_in_dir: rng.random(),
        });
        let batches = batches.collect();
        let outside = rng.random_bool(0.4).then(|| {
            let places = [
                format!("{HOME}/x"),
                format!("{HOME}/x"),
                format!("{LINKED_DIR}/x"),
                LINKED_FILE.into(),
            ];
            let purposes = [Purpose::Cache, Purpose::Input, Purpose::Data];
            (pick(rng, &places), pick(rng, &purposes))
        });
        let layouts = [
            Layout::Log,
            Layout::LogBySecondName,
            Layout::Snapshot,
            Layout::Segments,
        ];
        Self {
            layout: pick(rng, &layouts),
            padding: pick(rng, &PADDINGS),
            batches,
            syncs_on_thread: rng.random_bool(0.3),
            has_outside_file_at_start: rng.random(),
            outside,
        }
    }

    /// Hundreds of steps, with a flaw in exactly one batch. The flaws take turns by `seed`.
    pub fn long(rng: &mut ChaCha8Rng, seed: u64) -> Self {
        let layout = pick(rng, &[Layout::Log, Layout::Snapshot]);
        let count = match layout {
            Layout::Log => rng.random_range(80..110),
            _ => rng.random_range(35..45),
        };
        let usual = Batch {
            records: 1,
            flaw: None,
            is_flaw_in_dir: rng.random(),
        };
        let mut batches = vec![usual; count];
        // The first and the last step of a shape are always tried, so the odd one hides between.
        let odd = rng.random_range(2..count - 2);
        batches[odd].flaw = Some(Flaw::ALL[seed as usize % Flaw::ALL.len()]);
        Self {
            layout,
            // The second and the third make a log cross a sector or a page on its way.
            padding: pick(rng, &[0, 400, 4000]),
            batches,
            syncs_on_thread: rng.random_bool(0.2),
            outside: None,
            has_outside_file_at_start: false,
        }
    }

    /// The right twin.
    pub fn without_flaws(&self) -> Self {
        let mut twin = self.clone();
        twin.batches.iter_mut().for_each(|batch| batch.flaw = None);
        twin
    }

    pub fn build(&self) -> Store {
        let start = self.start();
        let mut builder = Builder {
            plan: self,
            meant: start.clone(),
            program: Program::new(start),
            paths: vec![MAIN_FILE.into()],
        };
        for index in 0..self.batches.len() {
            builder.batch(index);
        }
        let mut store = Store {
            program: builder.program,
            paths: builder.paths,
        };
        let kinds = &mut store.program.kinds;
        if let Some((path, purpose)) = &self.outside {
            kinds.insert(match (path.starts_with(HOME), purpose) {
                (true, Purpose::Cache) => "a cache in the home folder",
                (true, Purpose::Input) => "input in the home folder",
                (true, Purpose::Data) => "data in the home folder",
                (false, Purpose::Cache) => "a cache behind a symbolic link",
                (false, Purpose::Input) => "input behind a symbolic link",
                (false, Purpose::Data) => "data behind a symbolic link",
            });
            if *purpose != Purpose::Cache {
                store.paths.push(path.clone());
            }
        }
        if matches!(self.layout, Layout::LogBySecondName | Layout::Segments) {
            kinds.insert("a hard link");
        }
        store
    }

    fn start(&self) -> Files {
        let main = Item::File(Padded(self.padding, "aa\n".into()).bytes().into());
        let mut start = Files::from([(MAIN_FILE.into(), main.clone())]);
        if self.layout == Layout::LogBySecondName {
            start.insert(SECOND_NAME.into(), main);
        }
        if let Some((path, _)) = &self.outside {
            let dir = path.split_once('/').map(|(dir, _)| dir);
            start.extend(dir.map(|dir| (dir.into(), Item::Dir)));
            // A link to a file would dangle without it.
            if self.has_outside_file_at_start || dir.is_none() {
                start.insert(path.clone(), Item::File(b"bb\n"[..].into()));
            }
        }
        start
    }
}

/// The record with this number. It is never one of the starting files, which begin with `a` or `b`.
fn record(number: usize) -> String {
    let letters = [b'e' + (number / 26) as u8, b'a' + (number % 26) as u8];
    letters.map(char::from).iter().collect()
}

struct Builder<'a> {
    plan: &'a Plan,
    program: Program,
    /// The files that the commits so far are meant to leave.
    meant: Files,
    paths: Vec<String>,
}

impl Builder<'_> {
    fn add(&mut self, step: Step) {
        let was_added = self.program.add(step.clone());
        assert!(was_added, "{step:?} fails after {:?}", self.program.steps);
    }

    fn meant_text(&self, path: &str) -> String {
        let bytes = self.meant.get(path).and_then(Item::bytes);
        String::from_utf8(bytes.unwrap_or_default().into()).unwrap()
    }

    fn batch(&mut self, index: usize) {
        let plan = self.plan;
        let batch = plan.batches[index];
        let path = match &plan.outside {
            Some((path, Purpose::Data)) if index + 1 == plan.batches.len() => path.clone(),
            _ if plan.layout == Layout::Segments => {
                self.paths.push(format!("segment{index}"));
                format!("segment{index}")
            }
            _ => MAIN_FILE.into(),
        };

        let mut acks = Vec::new();
        let mut lines = String::new();
        let first_commit = self.program.commits.len();
        for number in first_commit..first_commit + batch.records {
            let item = record(number);
            let line = format!("{item}\n");
            let text = self.meant_text(&path) + &line;
            self.meant
                .insert(path.clone(), Item::File(text.into_bytes().into()));
            lines += &line;
            acks.push(Step::Print(item.clone()));
            self.program.commits.push(Commit {
                item,
                meant: self.meant.clone(),
                begins: 0,
            });
        }

        let mut steps = self.right_steps(&path, lines);
        let mut flaw = batch.flaw;
        if flaw == Some(Flaw::RewriteInPlace) {
            match self.rewrite_in_place(&path) {
                Some(rewrite) => steps = rewrite,
                None => flaw = None,
            }
        }
        let steps = with_acks(steps, acks, Batch { flaw, ..batch }, plan.syncs_on_thread);
        let early_acks = steps.iter().take_while(|it| matches!(it, Step::Print(_)));
        let begins = self.program.steps.len() + early_acks.count() + 1;
        for commit in &mut self.program.commits[first_commit..] {
            commit.begins = begins;
        }

        let waits = |pair: &[Step]| matches!(pair, [Step::FsyncOnThread(_), Step::Join]);
        let kinds = &mut self.program.kinds;
        kinds.extend(flaw.map(Flaw::name));
        kinds.extend((batch.records > 1).then_some("a batch"));
        kinds.extend((steps.windows(2).any(waits)).then_some("a thread that is waited for"));
        steps.into_iter().for_each(|step| self.add(step));

        if let Some((cache, Purpose::Cache)) = &plan.outside {
            self.add(match self.program.history.last().inode(cache) {
                Some(_) => Step::Truncate(cache.clone(), 0),
                None => Step::Create(cache.clone()),
            });
            self.add(Step::Append(cache.clone(), Padded(0, "!".into())));
        }
    }

    /// The steps that put `lines` at the end of `path`, atomically for a reader and durably.
    fn right_steps(&self, path: &str, lines: String) -> Vec<Step> {
        let write_temporary = |text| {
            vec![
                Step::Create(TEMPORARY.into()),
                Step::Append(TEMPORARY.into(), Padded(0, text)),
                Step::Fsync(TEMPORARY.into()),
            ]
        };
        let append = |path: &str, text| {
            vec![
                Step::Append(path.into(), Padded(0, text)),
                Step::Fsync(path.into()),
            ]
        };
        if is_outside(path) {
            let is_new = self.program.history.last().inode(path).is_none();
            let new_in = path.split_once('/').filter(|_| is_new);
            let create =
                new_in.map(|(dir, _)| [Step::Create(path.into()), Step::Fsync(dir.into())]);
            return create
                .into_iter()
                .flatten()
                .chain(append(path, lines))
                .collect();
        }
        let (mut steps, publish) = match self.plan.layout {
            Layout::Log => return append(path, lines),
            Layout::LogBySecondName => return append(SECOND_NAME, lines),
            Layout::Snapshot => (
                write_temporary(self.meant_text(path).trim_start_matches('.').into()),
                vec![Step::Rename(TEMPORARY.into(), path.into())],
            ),
            Layout::Segments => (
                write_temporary(lines),
                vec![
                    Step::Link(TEMPORARY.into(), path.into()),
                    Step::Unlink(TEMPORARY.into()),
                ],
            ),
        };
        steps.extend(publish);
        steps.push(Step::Fsync(".".into()));
        steps
    }

    /// Cuts the newest record off the main file, and writes it again with the batch. A crash between
    /// the two shows an earlier commit, though a later one had been durable.
    fn rewrite_in_place(&self, path: &str) -> Option<Vec<Step>> {
        let old = self.program.history.last().bytes(path)?;
        let kept = old.len() - "aa\n".len();
        let kept_text = String::from_utf8_lossy(&old[..kept]);
        let meant = self.meant_text(path);
        let rest = &meant.trim_start_matches('.')[kept_text.trim_start_matches('.').len()..];
        Some(vec![
            Step::Truncate(path.into(), kept),
            Step::Append(path.into(), Padded(0, rest.into())),
            Step::Fsync(path.into()),
        ])
    }
}

/// Adds the acknowledgements to the steps of a batch, and gives it its flaw.
fn with_acks(steps: Vec<Step>, mut acks: Vec<Step>, batch: Batch, on_thread: bool) -> Vec<Step> {
    let is_sync = |step: &Step| matches!(step, Step::Fsync(_));
    let flawed_sync = match batch.is_flaw_in_dir || batch.flaw == Some(Flaw::AckBeforeSync) {
        true => steps.iter().rposition(is_sync),
        false => steps.iter().position(is_sync),
    };
    let mut result = Vec::new();
    if batch.flaw == Some(Flaw::AckBeforeWrite) {
        result.append(&mut acks);
    }
    for (index, step) in steps.into_iter().enumerate() {
        let Step::Fsync(path) = step else {
            result.push(step);
            continue;
        };
        let flaw = batch.flaw.filter(|_| Some(index) == flawed_sync);
        if flaw == Some(Flaw::AckBeforeSync) {
            result.append(&mut acks);
        }
        match flaw {
            Some(Flaw::NoSync) => {}
            Some(Flaw::UnwaitedSync) => result.push(Step::FsyncOnThread(path)),
            // The judge knows of only one other thread at a time.
            _ if on_thread && batch.flaw != Some(Flaw::UnwaitedSync) => {
                result.extend([Step::FsyncOnThread(path), Step::Join]);
            }
            _ => result.push(Step::Fsync(path)),
        }
    }
    result.append(&mut acks);
    if batch.flaw == Some(Flaw::UnwaitedSync) {
        result.push(Step::Join);
    }
    result
}
