//! Images on real disks, saved, and compared.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crash_replay::conformance::random_trace;
use crash_replay::{Image, ModelSet, SimDisk};

use crate::naive::tree;
use crate::{seeds, states, whole};

#[test]
fn an_image_survives_a_real_directory_and_json() {
    let mut disk = SimDisk::unrecorded(random_trace(3, 40).end().unwrap());
    disk.set_clock(1_700_000_000_123);
    let odd = OsStr::from_bytes(b"100%41 \xff\n");
    let ino = disk.create_with_mode(odd, 0o400).unwrap();
    disk.append(ino, &Vec::from_iter(0..=255)).unwrap();
    disk.link(odd, "twin").unwrap();
    disk.symlink("twin", "pointer").unwrap();
    let image = disk.into_image();

    let dir = tempfile::tempdir().unwrap();
    image.write_to(dir.path()).unwrap();
    let parsed = serde_json::from_str(&serde_json::to_string(&image).unwrap()).unwrap();
    for copy in [Image::load(dir.path()).unwrap(), parsed] {
        assert_eq!((tree(&copy), copy.digest()), (tree(&image), image.digest()));
        assert_eq!(copy.follow("pointer").unwrap(), copy.lookup(odd).unwrap());
        assert_eq!(
            copy[copy.lookup(odd).unwrap()].mtime.ms(),
            1_700_000_000_123
        );
    }
}

#[test]
fn a_saved_image_cannot_lead_outside_itself_or_round_in_a_circle() {
    let saved = serde_json::to_string(&Image::from_files([("dir/name", "x")])).unwrap();
    for (from, to) in [
        ("\"name\":\"name\"", "\"name\":\"../name\""),
        ("\"dir\":0", "\"dir\":1"),
        ("\"dir\":1", "\"dir\":9"),
    ] {
        let refusal = serde_json::from_str::<Image>(&saved.replace(from, to)).unwrap_err();
        assert!(refusal.to_string().contains("cannot be named"), "{refusal}");
    }
}

#[test]
fn digests_tell_trailing_zeros_and_names_apart() {
    let files: [(&str, &[u8]); 5] = [
        ("a", b""),
        ("a", b"\0"),
        ("a", b"x"),
        ("a", b"x\0"),
        ("b", b"x"),
    ];
    assert_eq!(
        BTreeSet::from(files.map(|file| Image::from_files([file]).digest())).len(),
        files.len()
    );
}

#[test]
fn changes_turn_one_state_into_another() {
    for seed in seeds(60) {
        let trace = random_trace(seed, 7);
        let mut before = trace.start.clone();
        for state in states(&trace, &whole(ModelSet::ALL)).iter().step_by(5) {
            let after = state.image();
            // A path has not changed when its file gains or loses another name.
            let by_path = |image: &Image| {
                let entries = tree(image).into_iter();
                BTreeMap::from_iter(entries.map(|(path, (item, mode, _))| (path, (item, mode))))
            };
            let (mut patched, wanted) = (by_path(&before), by_path(&after));
            for change in after.changes_from(&before) {
                assert_eq!(
                    (change.before, change.after),
                    (
                        before.lookup(&change.path).ok(),
                        after.lookup(&change.path).ok()
                    )
                );
                patched.remove(&change.path);
                patched.extend(
                    change
                        .after
                        .map(|_| (change.path.clone(), wanted[&change.path].clone())),
                );
            }
            assert_eq!(patched, wanted, "seed {seed}");
            assert_eq!(after.changes_from(&state.image()), []);
            before = after;
        }
    }
}
