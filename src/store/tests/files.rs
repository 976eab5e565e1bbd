//! Reads, appends, replacements and new folders, at their edges.

use std::io::{self, ErrorKind};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::Arc;

use crate::store::disk::{Disk, File, Lock, Open, RealVfs, Vfs, parent};
use crate::store::jsonl::{self, AppendSites};
use crate::store::lease::LeaseKind;
use crate::store::probe::Probe;
use crashgate_vfs::{Call, Layer};

const PIECE: usize = 256 << 10;
const SITES: AppendSites = AppendSites {
    append: "append",
    torn_tail: "torn",
    newline: "newline",
};

fn lock(probe: &Probe) -> Lock {
    probe
        .disk()
        .lock(&probe.path(""), &probe.path("lease"), LeaseKind::Queue)
        .unwrap()
}

fn append(probe: &Probe) -> crate::Result<()> {
    jsonl::append(
        &probe.disk(),
        &probe.path("log"),
        b"{}\n",
        0o600,
        &lock(probe),
        &SITES,
    )
}

#[test]
fn an_append_mends_only_an_end_that_needs_it() {
    let long = format!(r#"{{"a":"{}"}}"#, "x".repeat(2 * PIECE));
    for (old, separator, first_step) in [
        ("{}\n", "", "append.sync-file"),
        ("\u{feff}", "", "append.sync-file"),
        ("{}\n ", "\n", "append.sync-file"),
        ("{}\n{", "\n", "torn.begin"),
        ("\u{feff}{}", "\n", "newline.begin"),
        (&long, "\n", "newline.begin"),
        (&format!("{long}\n{long}"), "\n", "newline.begin"),
    ] {
        let probe = Probe::new();
        probe.put("log", old);
        append(&probe).unwrap();
        assert!(probe.text("log") == format!("{old}{separator}{{}}\n"));
        assert_eq!(probe.steps()[0], first_step, "{old:.20}");
    }
}

#[test]
fn an_append_reads_only_the_two_ends_of_a_log() {
    for (bytes, reads) in [(4096, 1), (4097, 2), (1 << 20, 2)] {
        let probe = Probe::new();
        let row = "{\"a\":1}";
        probe.put("log", row.to_owned() + &"\n".repeat(bytes - row.len()));
        append(&probe).unwrap();
        assert_eq!(probe.count(Call::Read, "log"), reads, "{bytes}");
    }
}

#[test]
fn an_endless_last_line_is_refused_after_a_few_reads() {
    let probe = Probe::new();
    probe.put("log", "{\"a\":1}\n".to_owned() + &"x".repeat(65 << 20));
    let error = append(&probe).unwrap_err().to_string();
    assert!(
        error.ends_with("the last line is longer than the limit of 64 MiB"),
        "{error}"
    );
    assert_eq!(probe.count(Call::Read, "log"), 10);
}

#[test]
fn an_interrupted_call_is_repeated_and_no_other() {
    for call in [Call::Read, Call::Write] {
        for (kind, succeeds) in [(ErrorKind::Interrupted, true), (ErrorKind::Other, false)] {
            let probe = Probe::new();
            probe.put("log", "{}\n");
            probe.once(call, "log", move |_| Err(kind.into()));
            assert_eq!(append(&probe).is_ok(), succeeds);
            assert_eq!(
                probe.text("log"),
                if succeeds { "{}\n{}\n" } else { "{}\n" }
            );
        }
    }
}

#[test]
fn a_short_read_goes_on_where_it_stopped() {
    struct ByteByByte;
    impl Layer for ByteByByte {
        fn read_at(
            &self,
            below: &dyn Vfs,
            file: &File,
            buffer: &mut [u8],
            offset: u64,
        ) -> io::Result<usize> {
            below.read_at(file, &mut buffer[..1], offset)
        }
    }
    let probe = Probe::new();
    let disk = Disk::over(ByteByByte.over(Arc::new(RealVfs)));
    probe.put("file", "abcdef");
    let file = disk
        .open(&probe.path("file"), Open::Read)
        .unwrap()
        .unwrap()
        .0;
    let mut bytes = b"xy".to_vec();
    disk.read_more(&file, 2..6, &mut bytes).unwrap();
    assert_eq!(bytes, b"xycdef");
    assert!(
        disk.read_range(&file, 2..7)
            .unwrap_err()
            .is_io(ErrorKind::UnexpectedEof)
    );
}

#[test]
fn parts_end_just_after_a_newline_however_far_that_is() {
    let probe = Probe::new();
    probe.put(
        "file",
        format!("{}\n", "x".repeat(9999)).repeat(3) + &"x".repeat(50),
    );
    let (file, stat) = probe
        .disk()
        .open(&probe.path("file"), Open::Read)
        .unwrap()
        .unwrap();
    let parts = jsonl::file_parts(&probe.disk(), &file, stat.len, 10).unwrap();
    assert_eq!(
        parts,
        [0..10_000, 10_000..20_000, 20_000..30_000, 30_000..30_050]
    );
}

#[test]
fn only_the_start_of_a_file_can_show_another_format() {
    let probe = Probe::new();
    probe.put("file", "\n".repeat(PIECE - 3) + "{}\n[\n");
    let (file, stat) = probe
        .disk()
        .open(&probe.path("file"), Open::Read)
        .unwrap()
        .unwrap();
    assert_eq!(
        jsonl::for_each_line(
            &probe.disk(),
            &file,
            0..stat.len,
            0,
            jsonl::OtherFormats::Refuse,
            |_| Ok(())
        )
        .unwrap(),
        PIECE as u64 - 1
    );
    assert_eq!(probe.count(Call::Read, "file"), 2);
}

#[test]
fn a_replacement_gathers_small_writes_into_pieces() {
    for (sizes, before_the_sync) in [
        (&[PIECE][..], 0),
        (&[PIECE + 1], 1),
        (&[1000, 1000], 0),
        (&[PIECE - 1, 1], 0),
        (&[PIECE, 1], 1),
        (&[1, PIECE + 1], 2),
    ] {
        let probe = Probe::new();
        let disk = probe.disk();
        let pieces = sizes
            .iter()
            .zip(["a", "b"])
            .map(|(&size, it)| it.repeat(size));
        let mut new = disk
            .begin_replacement(&probe.path("file"), 0o600, "test")
            .unwrap();
        pieces
            .clone()
            .for_each(|piece| new.write(piece.as_bytes()).unwrap());
        assert_eq!(
            probe.count(Call::Write, ".tmp"),
            before_the_sync,
            "{sizes:?}"
        );
        new.sync().unwrap();
        new.rename().unwrap();
        assert!(probe.text("file") == pieces.collect::<String>());
    }
}

#[test]
fn a_replacement_syncs_the_folder_that_a_link_leads_to() {
    for (name, syncs) in [("real/file", 0), ("link", 1)] {
        let probe = Probe::new();
        probe.put("real/file", "old");
        symlink("real/file", probe.path("link")).unwrap();
        probe
            .disk()
            .replace(&probe.path(name), b"new", 0o600, &lock(&probe), "test")
            .unwrap();
        assert_eq!(
            (probe.text("real/file"), probe.count(Call::Sync, "real")),
            ("new".into(), syncs)
        );
        // It is made private, and then given the old file's mode. In the end its name is the old file's.
        assert_eq!(
            [Call::Remove, Call::SetAttributes].map(|call| probe.count(call, ".tmp")),
            [1, 1]
        );
    }
}

#[test]
fn a_temporary_file_that_cannot_be_made_fails_the_replacement() {
    let probe = Probe::new();
    probe.once(Call::Create, ".tmp", |_| Err(ErrorKind::StorageFull.into()));
    let error = probe
        .disk()
        .replace(&probe.path("file"), b"new", 0o600, &lock(&probe), "test")
        .unwrap_err();
    assert!(error.is_io(ErrorKind::StorageFull));
}

#[test]
fn a_loop_of_links_and_a_folder_are_refused() {
    let probe = Probe::new();
    symlink("loop", probe.path("loop")).unwrap();
    assert!(
        probe
            .disk()
            .resolve(&probe.path("loop"))
            .unwrap_err()
            .to_string()
            .contains("too many levels")
    );
    assert!(
        probe
            .disk()
            .read(&probe.path(""))
            .unwrap_err()
            .to_string()
            .ends_with("not a regular file")
    );
    assert_eq!(
        ["a", "a/b"].map(|path| parent(Path::new(path))),
        [".", "a"].map(Path::new)
    );
}

#[test]
fn a_new_folder_forgives_only_a_rival_and_a_parent_that_is_not_ours() {
    for (call, ending, kind, succeeds) in [
        (Call::Sync, "..", ErrorKind::PermissionDenied, true),
        (Call::Sync, "..", ErrorKind::Other, false),
        (Call::Create, "b", ErrorKind::AlreadyExists, true),
        (Call::Create, "b", ErrorKind::StorageFull, false),
    ] {
        let probe = Probe::new();
        probe.once(call, ending, move |_| Err(kind.into()));
        assert_eq!(
            probe.disk().make_dir(&probe.path("a/b"), 0o700).is_ok(),
            succeeds,
            "{kind}"
        );
    }
}
