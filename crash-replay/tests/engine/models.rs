//! What each model allows and forbids.

use std::collections::BTreeSet;

use crash_replay::Model::{Btrfs, Ext4, Ext4Journal, Kill, Posix, Xfs};
use crash_replay::conformance::litmus;
use crash_replay::{Digest, Image, Mark, Model, ModelSet, OpKind, SimDisk, Trace};
use proptest::prelude::*;

use crate::{at, record, states, troubled_trace, whole};

/// A or F for each model: whether it has a state with this outcome.
fn row(trace: &Trace, acknowledged: bool, outcome: impl Fn(&Image) -> bool) -> String {
    let options = |models| {
        if acknowledged {
            at(trace.ops.len(), whole(models))
        } else {
            whole(models)
        }
    };
    let matching = |models: ModelSet| {
        states(trace, &options(models))
            .into_iter()
            .filter(|state| outcome(&state.image()))
    };
    let alone: ModelSet = Model::ALL
        .into_iter()
        .filter(|model| matching((*model).into()).next().is_some())
        .collect();
    assert_eq!(
        matching(ModelSet::ALL).fold(ModelSet::EMPTY, |all, state| all | state.models()),
        alone
    );
    Model::ALL
        .iter()
        .map(|model| if alone.contains(*model) { 'A' } else { 'F' })
        .collect()
}

#[test]
fn the_litmus_table_holds() {
    // kill, ext4-journal, ext4, xfs, btrfs, posix
    let table = [
        ("lost-write", "FAAAAA"),
        ("replace-rename", "FFAAAA"),
        ("replace-sync-dir", "FFAAAA"),
        ("create-rename", "FFAAAA"),
        ("replace-trunc", "AAAAAA"),
        ("zero-tail", "FFAFFA"),
        ("append-hole", "FFAAAA"),
        ("page-order", "FFAAAA"),
        ("file-order", "FFAAAA"),
        ("dir-order", "FFFFAA"),
        ("data-passes-unlink", "FFAAAA"),
        ("copy-unlink", "FFAAAA"),
        ("fsync-new", "FFFFFA"),
        ("rename-undone", "FAAAAA"),
        ("safe-replace", "FFFFFF"),
        ("long-zero-tail", "FFAFAA"),
        ("cut-returns", "FFFAAA"),
        ("write-passes-cut", "FFAAFA"),
        ("both-names", "FFFFAA"),
    ];
    let found: Vec<_> = litmus()
        .iter()
        .map(|it| (it.name, row(&it.trace, it.acknowledged, it.outcome)))
        .collect();
    assert_eq!(found, table.map(|(name, row)| (name, row.to_string())));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 150, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn each_model_includes_the_stricter_ones(seed: u64, len in 1..9usize) {
        let trace = troubled_trace(seed, len);
        for point in 0..=trace.ops.len() {
            let set = |model| states(&trace, &at(point, whole(model))).iter().map(|it| it.digest()).collect();
            let sets: [BTreeSet<Digest>; 6] = Model::ALL.map(set);
            let middle = [Ext4, Xfs, Btrfs].into_iter().flat_map(|model| [(Ext4Journal, model), (model, Posix)]);
            for (strict, loose) in middle.chain([(Kill, Ext4Journal)]) {
                let included = sets[strict as usize].is_subset(&sets[loose as usize]);
                prop_assert!(included, "{strict} ⊄ {loose} at {point} of {:#?}", trace.describe());
            }
        }
    }
}

fn lacks(path: &'static str, bytes: &'static str) -> impl Fn(&Image) -> bool {
    move |image| {
        image
            .file(path)
            .is_none_or(|content| **content != *bytes.as_bytes())
    }
}

#[test]
fn a_retried_sync_makes_nothing_durable_until_the_pages_are_written_again() {
    for offset in [0, 3] {
        let expected = if offset == 0 { "new" } else { "oldnew" };
        let calls = |disk: &mut SimDisk, rewrite: bool| {
            let f = disk.open("f")?;
            disk.write_at(f, offset, b"new")?;
            disk.sync_failed(f)?;
            if rewrite {
                disk.write_at(f, offset, b"new")?;
            }
            disk.sync(f)?;
            disk.sync_dir("")
        };
        assert_eq!(
            row(
                &record(&[("f", "old")], |it| calls(it, false)),
                true,
                lacks("f", expected)
            ),
            "FAAAAA"
        );
        assert_eq!(
            row(
                &record(&[("f", "old")], |it| calls(it, true)),
                true,
                lacks("f", expected)
            ),
            "FFFFFF"
        );
    }
}

/// A real cut found this. Any other program's fsync writes the log out.
#[test]
fn on_btrfs_the_rename_of_a_synced_file_can_pass_earlier_changes() {
    for (synced, expected) in [(false, "FFFFFA"), (true, "FFFFAA")] {
        let trace = record(&[("a", "1"), ("b", "2")], |disk| {
            if synced {
                disk.sync(disk.open("b")?)?;
            }
            disk.unlink("a").and(disk.rename("b", "c"))
        });
        assert_eq!(
            row(&trace, true, |image| image.file("a").is_some()
                && image.file("c").is_some()),
            expected
        );
    }
}

/// A real cut on btrfs found this, which until then not even `posix` allowed.
#[test]
fn a_file_that_was_moved_over_another_and_removed_may_leave_that_other_behind() {
    let trace = record(&[("a", "1"), ("d/b", "2")], |disk| {
        disk.sync(disk.open("a")?)
            .and(disk.rename("a", "d/b"))
            .and(disk.unlink("d/b"))
    });
    let outcome = |image: &Image| image.file("a").is_none() && !lacks("d/b", "2")(image);
    assert_eq!(row(&trace, true, outcome), "FFFFAA");
    assert_eq!(row(&trace.cut(2), true, outcome), "FFFFFF");
}

/// A real cut found this.
#[test]
fn on_btrfs_a_directory_sync_can_persist_the_size_of_a_file_in_it() {
    let trace = record(&[("a", "1"), ("d/b", "22")], |disk| {
        disk.unlink("a").and(disk.rename("d/b", "d/c"))?;
        disk.set_len(disk.open("d/c")?, 1).and(disk.sync_dir("d"))
    });
    assert_eq!(
        row(&trace, true, |image| image.file("a").is_some()
            && !lacks("d/c", "2")(image)),
        "FFFFAA"
    );
}

/// A real cut found this: btrfs zeroes the rest of the page only when the file grows again.
#[test]
fn on_btrfs_cut_bytes_can_return_even_after_the_truncate_was_synced() {
    for (synced_again, expected) in [(false, "FFFFAA"), (true, "FFFFFF")] {
        let trace = record(&[("f", "kept, cut")], |disk| {
            let f = disk.open("f")?;
            disk.set_len(f, 4)
                .and(disk.sync(f))
                .and(disk.set_len(f, 5000))?;
            if synced_again { disk.sync(f) } else { Ok(()) }
        });
        assert_eq!(
            row(&trace, true, |image| image
                .file("f")
                .unwrap()
                .starts_with(b"kept, cut")),
            expected
        );
    }
}

/// It once made the size durable without the bytes.
#[test]
fn a_range_sync_past_the_end_covers_no_append() {
    let trace = record(&[("f", "old")], |disk| {
        let ino = disk.open("f")?;
        disk.append(ino, b"new")?;
        disk.apply(OpKind::Sync {
            ino,
            data_only: true,
            range: Some(5000..6000),
        })
    });
    assert_eq!(
        row(&trace, true, |image| !lacks("f", "old")(image)),
        "FAAAAA"
    );
}

#[test]
fn a_range_sync_covers_only_its_range() {
    let trace = record(&[("f", &"o".repeat(9000))], |disk| {
        let ino = disk.open("f")?;
        disk.write_at(ino, 0, b"a")?;
        disk.write_at(ino, 8500, b"b")?;
        disk.apply(OpKind::Sync {
            ino,
            data_only: true,
            range: Some(8500..8501),
        })
    });
    assert_eq!(
        row(&trace, true, |image| image.file("f").unwrap()[0] == b'o'),
        "FFAAAA"
    );
    assert_eq!(
        row(&trace, true, |image| image.file("f").unwrap()[8500] == b'o'),
        "FFFFFF"
    );
}

#[test]
fn fsync_persists_a_rename_of_the_file_and_fdatasync_does_not() {
    let renamed = |sync: fn(&mut SimDisk, _) -> _| {
        record(&[("a", "x")], |disk| {
            disk.rename("a", "b")
                .and_then(|()| sync(disk, disk.open("b")?))
        })
    };
    assert_eq!(
        row(&renamed(SimDisk::sync), true, lacks("b", "x")),
        "FFFFFA"
    );
    assert_eq!(
        row(&renamed(SimDisk::sync_data), true, lacks("b", "x")),
        "FAAAAA"
    );
}

#[test]
fn a_rename_between_directories_may_leave_both_names_but_never_neither() {
    let trace = record(&[("x/a", "1"), ("y/b", "2")], |disk| {
        disk.rename("x/a", "y/a")
    });
    let names = |image: &Image| {
        ["x/a", "y/a"]
            .iter()
            .filter(|path| image.file(path).is_some())
            .count()
    };
    assert_eq!(row(&trace, false, |image| names(image) == 2), "FFFFFA");
    assert_eq!(row(&trace, false, |image| names(image) == 0), "FFFFFF");
}

#[test]
fn an_unnamed_file_needs_a_sync_before_it_is_linked() {
    for (synced, expected) in [(false, "FFAAAA"), (true, "FFFFFF")] {
        let trace = record(&[], |disk| {
            let ino = disk.image().next_ino();
            disk.apply(OpKind::Create {
                ino,
                at: None,
                mode: 0o600,
            })?;
            disk.append(ino, b"new")?;
            if synced {
                disk.sync(ino)?;
            }
            disk.apply(OpKind::Link {
                ino,
                at: disk.entry("f")?,
            })
        });
        assert_eq!(
            row(&trace, false, |image| image.file("f").is_some()
                && lacks("f", "new")(image)),
            expected
        );
    }
}

#[test]
fn work_that_a_killed_process_left_unsynced_stays_unsynced() {
    let killed = record(&[("f", "old")], |disk| {
        let f = disk.open("f")?;
        disk.append(f, b"new").and_then(|()| disk.sync(f))
    });
    let mut retry = SimDisk::resume(killed.cut(1)).unwrap();
    assert!(!lacks("f", "oldnew")(retry.image()));
    retry.mark(Mark::Acknowledged(0));
    assert_eq!(
        row(retry.trace().unwrap(), true, lacks("f", "oldnew")),
        "FAAAAA"
    );
}

#[test]
fn the_window_is_narrow_on_ext4_only_for_a_rename_over_an_existing_name() {
    for (name, narrow) in [("replace-rename", true), ("create-rename", false)] {
        let case = litmus().into_iter().find(|case| case.name == name).unwrap();
        let mut bad = states(&case.trace, &whole(Ext4));
        bad.retain(|state| (case.outcome)(&state.image()));
        assert!(
            !bad.is_empty() && bad.iter().all(|state| state.is_narrow_on_ext4() == narrow),
            "{name}"
        );
    }
}

#[test]
fn models_go_by_their_command_line_names() {
    for model in Model::ALL {
        assert_eq!(model.to_string().parse::<Model>().unwrap(), model);
        assert_eq!(serde_json::to_value(model).unwrap(), model.name());
    }
    let refusal = "zfs".parse::<Model>().unwrap_err().to_string();
    assert!(
        refusal.contains("\"zfs\"")
            && refusal.ends_with("kill, ext4-journal, ext4, xfs, btrfs, posix")
    );
}
