//! Compares the states of the search with the naive judge's, one by one.
//!
//! A verdict hides all states but the worst. This needs no process, so it can afford to look at
//! each, and it names the very state on which the two differ.

use std::collections::BTreeSet;
use std::io;
use std::ops::ControlFlow;
use std::path::Path;

use anyhow::ensure;
use crash_replay::{Coverage, Image, Mark, OpKind, Options, SimDisk, Tears, Trace, search};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use crate::case::tiny_program;
use crate::files::{Files, Item};
use crate::naive::{CrashState, Model, crash_states};
use crate::program::{Program, Step};

pub fn compare(seed: u64, _folder: &Path) -> anyhow::Result<Vec<String>> {
    let program = tiny_program(&mut ChaCha8Rng::seed_from_u64(seed));
    let trace = record(&program)?;
    for model in Model::ALL {
        let expected = crash_states(&program.history, model);
        let found = searched_states(&trace, model)?;
        let missed = expected.at_least.difference(&found).next();
        let extra = found.difference(&expected.at_most).next();
        ensure!(
            missed.is_none() && extra.is_none(),
            "start: {:?}\nprogram: {:?}\nunder {}, the search misses {missed:?} and adds {extra:?}",
            program.start,
            program.steps,
            model.name()
        );
    }
    Ok(Vec::new())
}

fn record(program: &Program) -> io::Result<Trace> {
    let mut disk = SimDisk::unrecorded(Image::default());
    for (path, item) in &program.start {
        match item {
            Item::Dir => disk.mkdir(path).map(drop)?,
            Item::File(bytes) => {
                let file = disk.create(path)?;
                disk.append(file, bytes)?;
            }
        }
    }
    let mut disk = SimDisk::new(disk.into_image());
    for step in &program.steps {
        perform(&mut disk, step)?;
    }
    disk.mark(Mark::Exit(0));
    Ok(disk.take_trace().unwrap())
}

fn perform(disk: &mut SimDisk, step: &Step) -> io::Result<()> {
    match step {
        Step::Create(path) => disk.create(path).map(drop),
        Step::Append(path, data) => disk.append(disk.open(path)?, &data.bytes()),
        Step::WriteAt(path, offset, data) => {
            disk.write_at(disk.open(path)?, *offset as u64, &data.bytes())
        }
        Step::Truncate(path, len) => disk.set_len(disk.open(path)?, *len as u64),
        Step::Rename(from, to) => disk.rename(from, to),
        Step::Link(from, to) => disk.link(from, to),
        Step::Unlink(path) => disk.unlink(path),
        Step::Mkdir(path) => disk.mkdir(path).map(drop),
        Step::Rmdir(path) => disk.rmdir(path),
        Step::Fsync(path) => disk.sync(disk.open(path)?),
        Step::Fdatasync(path) => disk.sync_data(disk.open(path)?),
        Step::Syncfs => disk.apply(OpKind::SyncAll),
        Step::FsyncOnThread(_) | Step::Join => unreachable!("a tiny program has one thread"),
        Step::Print(line) => {
            disk.mark(Mark::Output(format!("{line}\n").as_bytes().into()));
            Ok(())
        }
    }
}

fn searched_states(trace: &Trace, model: Model) -> anyhow::Result<BTreeSet<CrashState>> {
    let mut options = Options::default();
    options.models = model.name().parse::<crash_replay::Model>()?.into();
    options.budget = usize::MAX;
    options.tears = Tears::All;
    let mut found = BTreeSet::new();
    let summary = search(trace, &options, |state| {
        let mut crash = CrashState {
            printed: String::new(),
            exited: false,
            files: files_of(&state.image()),
        };
        let marked = state.phase().map_or(0, |last_mark| last_mark + 1);
        for op in &trace.ops[..marked] {
            match &op.kind {
                OpKind::Mark(Mark::Output(line)) => {
                    crash.printed += &String::from_utf8_lossy(line);
                }
                OpKind::Mark(Mark::Exit(_)) => crash.exited = true,
                _ => {}
            }
        }
        found.insert(crash);
        ControlFlow::Continue(())
    })?;
    ensure!(summary.coverage() == Coverage::Exhaustive, "it sampled");
    Ok(found)
}

fn files_of(image: &Image) -> Files {
    let mut files = Files::new();
    for (path, inode) in image.walk() {
        let content = image[inode].content();
        let item = content.map_or(Item::Dir, |bytes| Item::File(bytes[..].into()));
        files.insert(path.display().to_string(), item);
    }
    files
}
