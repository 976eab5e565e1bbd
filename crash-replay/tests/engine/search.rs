//! Sampling, limits, tears, accounts and shrinking.

use std::collections::{BTreeSet, HashMap};
use std::ops::ControlFlow;

use crash_replay::{
    Coverage, Fate, Image, Mark, Model, ModelSet, OpKind, Options, SideFiles, SideMode, SimDisk,
    State, StateSpace, Tears, Trace, allows, search, shrink,
};

use crate::{at, record, run, seeds, states, troubled_trace, whole};

fn with_tears(mut options: Options, tears: Tears) -> Options {
    options.tears = tears;
    options
}

fn with_side(mut options: Options, mode: SideMode) -> Options {
    options.side_files = Some(SideFiles::new(mode, |path| {
        path.extension().is_none_or(|it| it != "data")
    }));
    options
}

fn contents(states: &[State], path: &str) -> BTreeSet<Vec<u8>> {
    states
        .iter()
        .filter_map(|state| Some(state.image().file(path)?.to_vec()))
        .collect()
}

fn write_new(disk: &mut SimDisk, path: &str, bytes: &str) -> std::io::Result<crash_replay::Ino> {
    let ino = disk.create(path)?;
    disk.append(ino, bytes.as_bytes()).map(|()| ino)
}

/// Overwrites that are independent of each other, which gives 2^count states.
fn overwrites(count: usize) -> Trace {
    overwrites_then(count, |_| Ok(()))
}

fn overwrites_then(count: usize, last: fn(&mut SimDisk) -> std::io::Result<()>) -> Trace {
    let names: Vec<String> = (0..count).map(|number| number.to_string()).collect();
    let files: Vec<_> = names.iter().map(|name| (name.as_str(), "old")).collect();
    record(&files, |disk| {
        names
            .iter()
            .try_for_each(|name| disk.write_at(disk.open(name)?, 0, b"new"))?;
        last(disk)
    })
}

fn is_new(state: &State, number: usize) -> bool {
    **state.image().file(number.to_string()).unwrap() == *b"new"
}

#[test]
fn a_sample_is_part_of_the_whole_and_names_no_model_wrongly() {
    let mut sampled = 0;
    for seed in seeds(200) {
        let trace = troubled_trace(seed, 8);
        let mut options = whole(ModelSet::ALL);
        let all: HashMap<_, _> = states(&trace, &options)
            .iter()
            .map(|it| ((it.phase(), it.digest()), it.models()))
            .collect();
        (options.budget, options.seed) = (25, seed);
        let (sample, summary) = run(&trace, &options);
        for state in &sample {
            assert_eq!(
                all[&(state.phase(), state.digest())] & state.models(),
                state.models(),
                "{seed}: {state:?} of {:#?}",
                trace.describe()
            );
        }
        for model in &summary.models {
            let total = all
                .values()
                .filter(|models| models.contains(model.model))
                .count();
            assert_eq!(
                model.states,
                sample
                    .iter()
                    .filter(|state| state.models().contains(model.model))
                    .count()
            );
            assert!(model.coverage == Coverage::Sampled || model.states == total);
        }
        sampled += usize::from(summary.coverage() == Coverage::Sampled);
    }
    assert!(sampled > 20);
}

#[test]
fn a_sample_has_the_simple_states_and_follows_its_seed() {
    let trace = overwrites(30);
    let sample = |seed| {
        let mut options = whole(ModelSet::ALL);
        (options.budget, options.seed) = (300, seed);
        let (states, summary) = run(&trace, &options);
        assert_eq!(summary.coverage(), Coverage::Sampled);
        assert!(
            states
                .iter()
                .all(|state| state.models().contains(Model::Posix)
                    && state.models().contains(Model::Xfs))
        );
        let kept = |state: &State| {
            state
                .fates()
                .iter()
                .filter(|it| it.1 == Fate::Kept)
                .map(|it| 1u32 << it.0)
                .sum()
        };
        states.iter().map(kept).collect::<Vec<u32>>()
    };
    let first = sample(1);
    for bit in (0..30).map(|number| 1 << number) {
        assert!(
            [bit, bit - 1, (1 << 30) - 1 - bit]
                .iter()
                .all(|simple| first.contains(simple))
        );
    }
    assert_eq!(first, sample(1));
    assert_ne!(first, sample(2));
}

#[test]
fn a_sample_loses_each_write_alone_under_a_later_name() {
    let count = 30;
    let trace = overwrites_then(count, |disk| disk.create("done").map(drop));
    let mut options = whole(Model::Ext4);
    options.budget = 300;
    let (states, summary) = run(&trace, &options);
    assert_eq!(summary.coverage(), Coverage::Sampled);
    for lost in 0..count {
        let loses_only_that = |state: &State| {
            state.image().file("done").is_some()
                && (0..count).all(|number| is_new(state, number) == (number != lost))
        };
        assert!(states.iter().any(loses_only_that), "{lost}");
    }
}

/// A random state would hardly ever lose all the pages of one write and no other page.
#[test]
fn a_sample_loses_all_the_pages_of_each_write_together() {
    let (old, new) = ("o".repeat(3 * 4096), "n".repeat(3 * 4096));
    let names = Vec::from_iter((0..12).map(|number| number.to_string()));
    let files = Vec::from_iter(names.iter().map(|name| (name.as_str(), old.as_str())));
    let trace = record(&files, |disk| {
        (names.iter()).try_for_each(|name| disk.write_at(disk.open(name)?, 0, new.as_bytes()))
    });
    let mut options = whole(Model::Posix);
    options.budget = 500;
    let (states, summary) = run(&trace, &options);
    assert_eq!(summary.coverage(), Coverage::Sampled);
    for lost in &names {
        let loses_only_that = |state: &State| {
            let image = state.image();
            names.iter().all(|name| {
                let expected = if name == lost { &old } else { &new };
                **image.file(name).unwrap() == *expected.as_bytes()
            })
        };
        assert!(states.iter().any(loses_only_that), "{lost}");
    }
}

#[test]
fn a_search_that_stops_early_says_so() {
    let trace = overwrites(6);
    let mut options = whole(Model::Posix);
    for (states_max, coverage) in [
        (0, Coverage::CutShort),
        (3, Coverage::CutShort),
        (63, Coverage::CutShort),
        (64, Coverage::Exhaustive),
    ] {
        options.states_max = states_max;
        let (states, summary) = run(&trace, &options);
        assert!(states.len() <= states_max && states.len() == summary.states);
        assert_eq!(summary.coverage(), coverage);
    }
    let stopped = search(&trace, &options, |_| ControlFlow::Break(())).unwrap();
    assert_eq!(
        (stopped.states, stopped.coverage()),
        (1, Coverage::CutShort)
    );
}

#[test]
fn a_small_append_tears_at_every_byte_and_tears_are_counted_apart() {
    let trace = record(&[("f", "old ")], |disk| {
        disk.append(disk.open("f")?, b"line\n")
    });
    let (found, summary) = run(&trace, &Options::default());
    let (tears, others): (Vec<_>, Vec<_>) = found.into_iter().partition(State::is_tear);
    assert_eq!(
        contents(&tears, "f"),
        (5..9).map(|len| b"old line"[..len].to_vec()).collect()
    );
    let whole_states: [&[u8]; 4] = [
        b"old ",
        b"old line\n",
        b"old \0\0\0\0\0",
        b"old \xff\xff\xff\xff\xff",
    ];
    assert_eq!(contents(&others, "f"), whole_states.map(Vec::from).into());
    assert!(
        tears
            .iter()
            .all(|state| state.models() == Model::Posix.into()
                && state.fates() == [(0, Fate::Partly)])
    );
    assert_eq!(
        (summary.states, summary.tears, summary.models[5].all_tears),
        (4, 4, true)
    );

    let (_, seeded) = run(&trace, &with_tears(Options::default(), Tears::Seeded(2)));
    assert_eq!((seeded.tears, seeded.models[5].all_tears), (2, false));
}

#[test]
fn a_large_append_tears_at_its_edges() {
    let text = format!(
        "{}\n{}é{}",
        "a".repeat(999),
        "b".repeat(1000),
        "c".repeat(3000)
    );
    let trace = record(&[("f", "")], |disk| {
        disk.append(disk.open("f")?, text.as_bytes())
    });
    let mut torn = states(&trace, &Options::default());
    torn.retain(State::is_tear);
    let lens: BTreeSet<usize> = contents(&torn, "f").iter().map(Vec::len).collect();
    assert_eq!(lens, [1, 999, 1000, 2001, 4095, 4097, 5001].into());
}

#[test]
fn an_overwrite_tears_by_sector_until_it_is_synced() {
    let trace = record(&[("f", &"o".repeat(1536))], |disk| {
        let f = disk.open("f")?;
        disk.write_at(f, 0, &[b'n'; 1536])
            .and_then(|()| disk.sync(f))
    });
    let sectors = |options| {
        let all = contents(&states(&trace, &options), "f");
        all.iter()
            .map(|bytes| {
                bytes
                    .iter()
                    .step_by(512)
                    .map(|byte| *byte as char)
                    .collect()
            })
            .collect::<Vec<String>>()
    };
    assert_eq!(
        sectors(Options::default()),
        ["nnn", "nno", "non", "noo", "onn", "oon", "ooo"]
    );
    assert_eq!(sectors(at(2, Options::default())), ["nnn"]);
}

/// The bytes after the write are those before the truncate, so the untorn state is not new.
#[test]
fn a_write_tears_even_if_its_whole_result_was_seen_before() {
    let trace = record(&[("f", "abc")], |disk| {
        let f = disk.open("f")?;
        disk.set_len(f, 0)?;
        disk.append(f, b"abc")
    });
    let found = contents(&states(&trace, &Options::default()), "f");
    assert!(found.contains(&b"a"[..]) && found.contains(&b"ab"[..]));
}

#[test]
fn only_models_that_overwrite_in_place_tear_a_page() {
    let trace = record(&[("f", &"o".repeat(4096))], |disk| {
        let f = disk.open("f")?;
        disk.write_at(f, 0, &[b'n'; 4096])?;
        disk.sync(f)
    });
    let mut torn = states(&trace, &Options::default());
    torn.retain(State::is_tear);
    assert_eq!(torn.len(), 7 + 7 + 6);
    for state in torn {
        assert_eq!(state.models().to_string(), "ext4, xfs, posix");
    }
}

/// Both writes go to the disk as one page, and the disk may take its sectors in any order.
#[test]
fn a_later_write_to_a_page_can_pass_an_earlier_one() {
    let trace = record(&[("f", &"o".repeat(4096))], |disk| {
        let f = disk.open("f")?;
        disk.write_at(f, 3000, b"body")?;
        disk.write_at(f, 0, b"head")?;
        disk.sync(f)
    });
    let has_only_the_head = |state: &State| {
        let image = state.image();
        let bytes = image.file("f").unwrap();
        bytes.starts_with(b"head") && bytes[3000] == b'o'
    };
    let found = states(&trace, &Options::default());
    let state = found.iter().find(|state| has_only_the_head(state)).unwrap();
    assert_eq!(state.models().to_string(), "ext4, xfs, posix");
    assert_eq!(state.fates(), [(0, Fate::Partly), (1, Fate::Kept)]);
}

#[test]
fn a_search_that_leaves_out_a_tear_is_not_exhaustive() {
    let trace = record(&[("f", "")], |disk| {
        disk.append(disk.open("f")?, &[b'x'; 100])
    });
    let coverage = |budget, tears| {
        let mut options = with_tears(Options::default(), tears);
        options.budget = budget;
        run(&trace, &options).1.coverage()
    };
    assert_eq!(coverage(99, Tears::All), Coverage::Exhaustive);
    assert_eq!(coverage(98, Tears::All), Coverage::Sampled);
    assert_eq!(coverage(99, Tears::Seeded(99)), Coverage::Exhaustive);
    assert_eq!(coverage(99, Tears::Seeded(98)), Coverage::Sampled);
    assert_eq!(coverage(99, Tears::None), Coverage::Sampled);
}

#[test]
fn sampled_tears_are_part_of_the_whole() {
    for seed in seeds(40) {
        let trace = troubled_trace(seed, 5);
        let mut options = with_tears(whole(ModelSet::ALL), Tears::All);
        let key = |state: &State| (state.phase(), state.digest());
        let all = states(&trace, &options);
        let all: HashMap<_, _> = all.iter().map(|it| (key(it), it.models())).collect();
        options.budget = 10;
        for state in states(&trace, &options) {
            assert_eq!(state.image().digest(), state.digest());
            assert!(
                state.models().without(all[&key(&state)]).is_empty(),
                "{seed}: {state:?}"
            );
        }
    }
}

#[test]
fn the_first_states_are_spread_over_a_long_run() {
    let trace = record(&[("log", "")], |disk| {
        let log = disk.open("log")?;
        for number in 0..300 {
            disk.append(log, b"record\n")?;
            disk.sync(log)?;
            disk.mark(Mark::Acknowledged(number));
        }
        Ok(())
    });
    for budget in [100, usize::MAX] {
        let mut options = Options::default();
        options.budget = budget;
        let space = StateSpace::new(&trace, &options).unwrap();
        let mut states = space.states();
        let tenths: BTreeSet<_> = states.by_ref().take(40).map(|it| it.point() / 91).collect();
        assert_eq!(tenths.len(), 10);
        assert_eq!(states.summary().coverage(), Coverage::CutShort);
    }
}

#[test]
fn a_side_file_varies_only_once_it_has_a_data_name() {
    let trace = record(&[], |disk| {
        write_new(disk, "t", "abc").and_then(|_| disk.rename("t", "f.data"))
    });
    let found = states(
        &trace,
        &with_side(Options::default(), SideMode::EveryVariant),
    );
    assert_eq!(
        contents(&found, "t"),
        [b"".to_vec(), b"abc".to_vec()].into()
    );
    assert_eq!(contents(&found, "f.data").len(), 6);
}

#[test]
fn dead_history_does_not_multiply() {
    // Each of these has over 2^40 combinations of effects.
    let trace = record(&[("f.data", "")], |disk| {
        for number in 0..20 {
            disk.mkdir("lock")?;
            write_new(disk, "lock/owner", "me")?;
            write_new(disk, "lease", "me")?;
            let temporary = write_new(disk, "t", &number.to_string())?;
            disk.sync(temporary)?;
            disk.rename("t", "f.data")?;
            disk.unlink("lease")?;
            disk.unlink("lock/owner")?;
            disk.rmdir("lock")?;
        }
        Ok(())
    });
    let count = |options| run(&trace, &at(trace.ops.len(), options)).1.states;
    assert_eq!(
        count(with_side(whole(ModelSet::ALL), SideMode::OneVariant)),
        21
    );
    // The data and its temporary file; the lease; the lock directory and its owner.
    assert_eq!(
        count(with_side(whole(Model::Posix), SideMode::EveryVariant)),
        41 * 3 * 4
    );
    assert_eq!(count(whole(Model::Posix)), 41 * 5 * 6);
}

#[test]
fn synced_temporary_files_give_one_state_for_each_set_of_renames() {
    let trace = record(&[], |disk| {
        for number in 0..8 {
            let temporary = write_new(disk, &format!("{number}.tmp"), "rows")?;
            disk.sync(temporary)?;
            disk.rename(format!("{number}.tmp"), format!("{number}.data"))?;
        }
        disk.sync_dir("")
    });
    assert_eq!(
        run(&trace, &with_side(Options::default(), SideMode::OneVariant))
            .1
            .states,
        256
    );
}

#[test]
fn a_state_tells_what_reached_the_disk_and_keeps_recorded_times() {
    let trace = record(&[("f", "old")], |disk| {
        disk.set_clock(5000);
        write_new(disk, "t", "new")?;
        disk.rename("t", "f")?;
        disk.mark(Mark::Exit(0));
        Ok(())
    });
    assert_eq!(
        trace.describe(),
        [
            "#1 create t",
            "#2 write t, 3 bytes",
            "#3 rename t → f",
            "#4 exit 0"
        ]
    );
    let found = states(&trace, &at(4, whole(ModelSet::ALL)));
    let holding = |bytes: &[u8]| {
        found
            .iter()
            .rfind(|state| **state.image().file("f").unwrap() == *bytes)
            .unwrap()
    };
    assert_eq!(
        holding(b"").fates(),
        [(0, Fate::Kept), (1, Fate::Lost), (2, Fate::Kept)]
    );
    assert_eq!(holding(b"\0\0\0").fates()[1], (1, Fate::Partly));
    assert_eq!(
        (holding(b"").phase(), holding(b"").mark()),
        (Some(3), Some(&Mark::Exit(0)))
    );
    assert_eq!(
        SimDisk::unrecorded(holding(b"new").image())
            .stat("f")
            .unwrap()
            .mtime_ms,
        5000
    );
    let untouched = found
        .iter()
        .find(|state| state.digest() == trace.start.digest())
        .unwrap();
    assert_eq!(
        untouched.fates(),
        [(0, Fate::Lost), (1, Fate::Moot), (2, Fate::Lost)]
    );
}

#[test]
fn shrinking_finds_the_one_loss_that_matters() {
    let trace = overwrites(8);
    let fails = |state: &State| !is_new(state, 2) && is_new(state, 4);
    let failing: Vec<_> = states(&trace, &whole(ModelSet::ALL))
        .into_iter()
        .filter(fails)
        .collect();
    assert_eq!(failing.len(), 64);
    for state in failing {
        let small = shrink(&state, fails);
        let lost: Vec<_> = small
            .fates()
            .into_iter()
            .filter(|it| it.1 != Fate::Kept)
            .collect();
        assert_eq!((small.point(), lost), (5, vec![(2, Fate::Lost)]));
        assert_eq!(small.models().to_string(), "ext4, xfs, btrfs, posix");
    }
}

#[test]
fn shrinking_drops_a_tear_only_if_the_failure_does_without() {
    let trace = record(&[("f", "")], |disk| disk.append(disk.open("f")?, b"line\n"));
    let torn = states(&trace, &Options::default())
        .into_iter()
        .find(State::is_tear)
        .unwrap();
    assert!(
        !shrink(&torn, |state| state
            .image()
            .file("f")
            .unwrap()
            .starts_with(b"l"))
        .is_tear()
    );
    assert!(
        shrink(&torn, |state| matches!(
            state.image().file("f").unwrap().len(),
            1..5
        ))
        .is_tear()
    );
}

#[test]
fn shrunk_states_still_fail_and_are_real() {
    for seed in seeds(60) {
        let trace = troubled_trace(seed, 7);
        let fails = |state: &State| state.digest().0.is_multiple_of(3);
        for state in states(&trace, &whole(ModelSet::ALL))
            .iter()
            .filter(|it| fails(it))
            .step_by(7)
            .take(8)
        {
            let small = shrink(state, fails);
            assert!(
                fails(&small)
                    && small.phase() == state.phase()
                    && small.digest() == small.image().digest()
            );
            let in_phase =
                |point: &usize| trace.marks(*point).count() == trace.marks(small.point()).count();
            for model in small.models().iter().filter(|model| *model != Model::Kill) {
                let mut points = (0..=trace.ops.len()).filter(in_phase);
                assert!(
                    points.any(|point| allows(&trace, model, point, &small.image()).unwrap()),
                    "{seed}: {small:?}"
                );
            }
        }
    }
}

#[test]
fn a_saved_trace_has_the_same_states() {
    for seed in seeds(40) {
        let trace = troubled_trace(seed, 7);
        let reloaded: Trace =
            serde_json::from_str(&serde_json::to_string(&trace).unwrap()).unwrap();
        let mut options = with_tears(Options::default(), Tears::Seeded(1));
        options.budget = 100;
        let digests = |trace| {
            states(trace, &options)
                .iter()
                .map(State::digest)
                .collect::<Vec<_>>()
        };
        assert_eq!(digests(&reloaded), digests(&trace), "{seed}");
    }
}

#[test]
fn an_impossible_trace_is_refused() {
    let mut trace = overwrites(1);
    trace.insert(
        1,
        OpKind::Unlink {
            at: crash_replay::Entry::new(crash_replay::Ino::ROOT, "missing"),
        },
    );
    let refusal = search(&trace, &Options::default(), |_| ControlFlow::Continue(())).unwrap_err();
    assert!(
        refusal
            .to_string()
            .starts_with("operation #2 of the trace cannot be replayed: No such file")
    );
}

/// fjall reserves 64 MiB for its journal and cuts that back when it opens. Each state visited all those pages.
#[test]
fn cutting_off_a_hole_leaves_the_states_that_cutting_off_zeros_does() {
    let heads = |start: Image| {
        let mut disk = SimDisk::new(start);
        let log = disk.open("log").unwrap();
        disk.set_len(log, 3).unwrap();
        disk.append(log, b"de").unwrap();
        let found = states(disk.trace().unwrap(), &whole(ModelSet::ALL));
        let head = |state: &State| {
            let image = state.image();
            let content = image.file("log").unwrap();
            let head = content.bytes(0..8).into_owned();
            (head, state.models().to_string())
        };
        found.iter().map(head).collect::<BTreeSet<_>>()
    };
    let reserve = |disk: &mut SimDisk| disk.set_len(disk.open("log")?, 1 << 31);
    let with_hole = record(&[("log", "abc")], reserve).end().unwrap();
    let zeros = format!("abc{}", "\0".repeat(3 * 4096));
    let with_zeros = Image::from_files([("log", &*zeros)]);
    assert_eq!(heads(with_hole), heads(with_zeros));
}
