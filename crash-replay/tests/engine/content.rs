//! A `Content` behaves as a plain vector does, whether it is one buffer or shared extents.

use crash_replay::{Content, PAGE_BYTES};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::seeds;

/// Small numbers keep a content in one buffer, and large ones make it sparse.
fn amount(rng: &mut ChaCha8Rng) -> usize {
    let bound = [10, 5_000, 150_000][rng.random_range(0..3)];
    rng.random_range(0..bound)
}

fn edit(rng: &mut ChaCha8Rng, content: &mut Content, plain: &mut Vec<u8>, source: &Content) {
    let offset = amount(rng);
    if rng.random_ratio(1, 4) {
        content.set_len(offset as u64);
        plain.resize(offset, 0);
        return;
    }
    let bytes = if rng.random() {
        let bytes = vec![rng.random_range(0..4); amount(rng)];
        content.write_bytes(offset as u64, &bytes);
        bytes
    } else {
        let range = rng.random_range(0..=source.len()) as u64..source.len() as u64;
        content.write(offset as u64, source, range.clone());
        source.bytes(range).into_owned()
    };
    plain.resize(plain.len().max(offset + bytes.len()), 0);
    plain[offset..][..bytes.len()].copy_from_slice(&bytes);
}

fn pages_differing(ours: &[u8], theirs: &[u8]) -> Vec<u64> {
    let byte = |bytes: &[u8], at: usize| bytes.get(at).copied().unwrap_or(0);
    let differing =
        (0..ours.len().max(theirs.len())).filter(|at| byte(ours, *at) != byte(theirs, *at));
    let mut pages: Vec<u64> = differing.map(|at| at as u64 / PAGE_BYTES).collect();
    pages.dedup();
    pages
}

#[test]
fn random_edits_match_a_vector_and_leave_clones_alone() {
    for seed in seeds(30) {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let mut content = Content::default();
        let mut plain = Vec::new();
        let mut earlier = (content.clone(), plain.clone());
        for _ in 0..12 {
            edit(&mut rng, &mut content, &mut plain, &earlier.0);
            assert!(*content.bytes(0..u64::MAX) == *plain, "seed {seed}");
            assert!(*earlier.0.bytes(0..u64::MAX) == *earlier.1, "seed {seed}");
            assert_eq!(content.digest(), Content::from(plain.clone()).digest());
            assert_eq!(content == earlier.0, plain == earlier.1);
            let differing: Vec<u64> = content.pages_differing_from(&earlier.0).collect();
            assert_eq!(differing, pages_differing(&plain, &earlier.1));
            match rng.random_range(0..4) {
                0 => earlier = (content.clone(), plain.clone()),
                1 => assert!(*content == *plain, "seed {seed}"),
                _ => {}
            }
        }
    }
}

#[test]
fn a_hole_stores_nothing() {
    let mut content = Content::zeros(1 << 40);
    content.write_bytes(1 << 39, b"x");
    let runs: Vec<_> = content.runs(0..u64::MAX).collect();
    assert_eq!(runs, [(1 << 39, &b"x"[..])]);
    assert_ne!(content.digest(), Content::zeros(1 << 40).digest());
}
