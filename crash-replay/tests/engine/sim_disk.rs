//! The simulated disk answers as the real one does.
#![cfg(target_os = "linux")]

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, PermissionsExt, symlink};
use std::path::Path;

use crash_replay::{FILE_BYTES_MAX, Image, Ino, Kind, SimDisk};
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::naive::tree;
use crate::seeds;

const PATHS: [&str; 9] = ["a", "b", "c", "a/a", "a/b", "b/a", "b/c", "a/a/a", "a/b/c"];

/// A call's result, in a form that both disks can give.
fn answer<T: std::fmt::Debug>(result: io::Result<T>) -> Result<String, Option<i32>> {
    result
        .map(|value| format!("{value:?}"))
        .map_err(|cause| cause.raw_os_error())
}

fn both(disk: &mut SimDisk, root: &Path, open: &mut Vec<(Ino, File)>, rng: &mut ChaCha8Rng) {
    let [path, other] = [(); 2].map(|()| *PATHS.choose(rng).unwrap());
    let (real, real_other) = (root.join(path), root.join(other));
    let offset = rng.random_range(0..6000);
    let data = vec![rng.random(); rng.random_range(0..3) * 2500];
    let call = rng.random_range(0..15);
    let (simulated, actual) = match (call, open.choose(rng)) {
        (0 | 1, _) => {
            match (
                disk.create(path),
                File::options()
                    .read(true)
                    .write(true)
                    .create_new(true)
                    .open(&real),
            ) {
                (Ok(ino), Ok(file)) => {
                    file.set_permissions(PermissionsExt::from_mode(0o644))
                        .unwrap();
                    return open.push((ino, file));
                }
                (simulated, actual) => (answer(simulated), answer(actual)),
            }
        }
        (2 | 3, _) => {
            let made = fs::create_dir(&real)
                .and_then(|()| fs::set_permissions(&real, PermissionsExt::from_mode(0o755)));
            (answer(disk.mkdir(path).map(drop)), answer(made))
        }
        (4, _) => (answer(disk.rmdir(path)), answer(fs::remove_dir(real))),
        (5, _) => (answer(disk.unlink(path)), answer(fs::remove_file(real))),
        (6 | 7, _) => (
            answer(disk.rename(path, other)),
            answer(fs::rename(real, real_other)),
        ),
        (8, _) => (
            answer(disk.link(path, other)),
            answer(fs::hard_link(real, real_other)),
        ),
        (9, _) => (
            answer(disk.symlink(other, path)),
            answer(symlink(other, real)),
        ),
        (10, _) => {
            let listed = disk.list(path).map(|names| {
                names
                    .map(|(name, _)| name.to_os_string())
                    .collect::<Vec<_>>()
            });
            let mut actual = fs::read_dir(real)
                .map(|names| names.map(|it| it.unwrap().file_name()).collect::<Vec<_>>());
            actual.iter_mut().for_each(|names| names.sort());
            (answer(listed), answer(actual))
        }
        (11, Some((ino, file))) => (
            answer(disk.write_at(*ino, offset, &data)),
            answer(file.write_all_at(&data, offset)),
        ),
        (12, Some((ino, file))) => (
            answer(disk.set_len(*ino, offset)),
            answer(file.set_len(offset)),
        ),
        (13, Some((ino, file))) => {
            let (mut ours, mut theirs) = (data.clone(), data);
            (
                answer(disk.read_at(*ino, offset, &mut ours).map(|len| (len, ours))),
                answer(file.read_at(&mut theirs, offset).map(|len| (len, theirs))),
            )
        }
        _ => {
            assert_eq!(answer(disk.read_link(path)), answer(fs::read_link(&real)));
            let ours = disk
                .stat(path)
                .map(|it| (it.kind == Kind::File).then_some(it.len));
            (
                answer(ours),
                answer(fs::metadata(real).map(|it| it.is_file().then_some(it.len()))),
            )
        }
    };
    assert_eq!(
        simulated,
        actual,
        "call {call} on {path} and {other} in {:?}",
        disk.image()
    );
}

#[test]
fn random_calls_give_the_same_results_errnos_and_files() {
    for seed in seeds(100) {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let root = tempfile::tempdir().unwrap();
        let mut disk = SimDisk::new(Image::default());
        let mut open = Vec::new();
        for _ in 0..120 {
            both(&mut disk, root.path(), &mut open, &mut rng);
        }
        assert_eq!(tree(disk.image()), tree(&Image::load(root.path()).unwrap()));
        assert_eq!(
            tree(disk.image()),
            tree(&disk.trace().unwrap().end().unwrap())
        );
    }
}

#[test]
fn a_file_past_the_limit_is_refused() {
    let mut disk = SimDisk::new(Image::default());
    let ino = disk.create("f").unwrap();
    assert_eq!(
        disk.set_len(ino, FILE_BYTES_MAX + 1).unwrap_err().kind(),
        io::ErrorKind::FileTooLarge
    );
    assert_eq!(
        disk.write_at(ino, u64::MAX, b"x").unwrap_err().kind(),
        io::ErrorKind::FileTooLarge
    );
}
