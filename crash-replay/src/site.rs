//! What the code was doing when it made a call, apart from all that differs between two turns of a loop.
//!
//! A *site* is the kind of call, its paths without their generated parts, and the top of its stack where that is known.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::hash::BuildHasher;
use std::mem::discriminant;
use std::path::Path;
use std::sync::LazyLock;

use foldhash::quality::FixedState;
use foldhash::{HashMap, HashSet};
use regex::{Captures, Regex};

use crate::{Entry, Image, Ino, Mark, OpKind, Trace};

/// What stands for a generated part of a name.
pub(crate) const WILDCARD: &str = "*";
/// A run that makes more names than this, each only once and unlike the others, draws them at random.
const ONE_OFF_NAMES_MAX: usize = 16;
/// A shorter word is no random name, however it is spelt.
const RANDOM_WORD_CHARS_MIN: usize = 6;

/// Equal for two calls of the same site, in any two recordings by one build of crashgate.
pub(crate) type Site = u64;

pub(crate) fn site_of(parts: impl std::hash::Hash) -> Site {
    FixedState::default().hash_one(parts)
}

/// A name without the parts that another run would generate differently: ids, dates, counters and random letters.
pub(crate) fn steady(name: &str) -> String {
    static WORD: LazyLock<Regex> = LazyLock::new(|| {
        let uuid = "[[:xdigit:]]{8}(?:-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}";
        let date = "[0-9]{4}(?:[-T_:][0-9]{2})+";
        Regex::new(&format!("({uuid}|{date})|[[:alnum:]]+")).expect("it is a valid pattern")
    });
    let steady_word = |found: &Captures| {
        let word = &found[0];
        let count = |is_wanted: fn(&u8) -> bool| word.bytes().skip(1).filter(is_wanted).count();
        let digits = word.bytes().filter(u8::is_ascii_digit).count();
        let has_mixed_case = count(u8::is_ascii_uppercase) > 1 && count(u8::is_ascii_lowercase) > 0;
        let is_random = word.len() >= RANDOM_WORD_CHARS_MIN && (digits > 0 || has_mixed_case);
        match found.get(1).is_some() || is_random || digits > 2 {
            true => WILDCARD.to_owned(),
            false => word.to_owned(),
        }
    };
    WORD.replace_all(name, steady_word).into_owned()
}

/// As [`steady`], and without any number: `log.1` and `log.2` are two turns of one loop.
pub(crate) fn pattern(name: &OsStr) -> String {
    steady(&name.to_string_lossy()).replace(|it: char| it.is_ascii_digit(), "")
}

/// Gives each path of one trace its pattern.
pub(crate) struct Patterns {
    /// How often the trace makes a name of each pattern.
    made: HashMap<String, usize>,
    has_random_names: bool,
    hidden: Hidden,
}

/// The names that count as generated, however they are spelt.
enum Hidden {
    These(HashSet<OsString>),
    All,
}

impl Patterns {
    pub fn of(trace: &Trace) -> Self {
        let mut made = HashMap::default();
        for at in trace.ops.iter().filter_map(|op| name_given(&op.kind)) {
            *made.entry(pattern(&at.name)).or_default() += 1;
        }
        let one_offs = made.values().filter(|count| **count == 1).count();
        Self {
            made,
            has_random_names: one_offs > ONE_OFF_NAMES_MAX,
            hidden: Hidden::These(HashSet::default()),
        }
    }

    pub fn of_name(&self, name: &OsStr) -> Site {
        match &self.hidden {
            Hidden::These(names) if !names.contains(name) => {}
            _ => return site_of(WILDCARD),
        }
        let pattern = pattern(name);
        let is_random = self.has_random_names && self.made.get(&pattern) == Some(&1);
        site_of(if is_random { WILDCARD } else { &pattern })
    }

    /// A path goes by its name and that of its directory, so the levels of a deep tree are one site.
    pub fn of_path(&self, path: &Path) -> Site {
        let names = path.iter().rev().take(2);
        names.fold(0, |below, name| site_of((below, self.of_name(name))))
    }

    fn of_entry(&self, at: &Entry, files: &Image) -> Site {
        let dir = files.node(at.dir).and_then(|dir| dir.names().first());
        site_of((self.of_name(&at.name), dir.map(|it| self.of_name(&it.name))))
    }

    fn of_inode(&self, ino: Ino, files: &Image) -> Site {
        let name = files.node(ino).and_then(|node| node.names().first());
        name.map_or(0, |at| self.of_entry(at, files))
    }
}

fn name_given(kind: &OpKind) -> Option<&Entry> {
    match kind {
        OpKind::Rename { to, .. } => Some(to),
        OpKind::Unlink { .. } | OpKind::Rmdir { .. } | OpKind::Exchange { .. } => None,
        _ => kind.entries().next(),
    }
}

fn name_taken(kind: &OpKind) -> Option<&Entry> {
    let takes = matches!(
        kind,
        OpKind::Rename { .. } | OpKind::Unlink { .. } | OpKind::Rmdir { .. }
    );
    kind.entries().next().filter(|_| takes)
}

impl Trace {
    /// The site of each operation.
    pub(crate) fn sites(&self) -> Vec<Site> {
        self.sites_by(&Patterns::of(self))
    }

    /// The set of a short run's sites. One run cannot show which names are drawn at random, so those that it both
    /// gives and takes away are left out.
    pub(crate) fn shape(&self) -> Site {
        let (mut given, mut temporary) = (HashSet::default(), HashSet::default());
        for op in &self.ops {
            let taken = name_taken(&op.kind).filter(|at| given.contains(&*at.name));
            temporary.extend(taken.map(|at| at.name.to_os_string()));
            given.extend(name_given(&op.kind).map(|at| &*at.name));
        }
        self.shape_hiding(Hidden::These(temporary))
    }

    /// The same with no name at all, which no way of naming files can multiply.
    pub(crate) fn rough_shape(&self) -> Site {
        self.shape_hiding(Hidden::All)
    }

    fn shape_hiding(&self, hidden: Hidden) -> Site {
        let patterns = Patterns {
            hidden,
            ..Patterns::of(self)
        };
        site_of(BTreeSet::from_iter(self.sites_by(&patterns)))
    }

    fn sites_by(&self, patterns: &Patterns) -> Vec<Site> {
        let mut files = self.start.clone();
        let mut site = |kind: &OpKind, stack: u64| {
            let mut paths: Vec<Site> = (kind.entries())
                .map(|at| patterns.of_entry(at, &files))
                .collect();
            if kind.inode().is_some() {
                paths.extend(kind.inode().map(|ino| patterns.of_inode(ino, &files)));
            } else {
                // Only names matter here, so nothing else is replayed.
                _ = files.apply(&crate::Op::new(Default::default(), kind.clone()));
            }
            let mark: Option<&Mark> = match kind {
                OpKind::Mark(mark) => Some(mark),
                _ => None,
            };
            let empties = matches!(kind, OpKind::Truncate { len: 0, .. });
            site_of((
                discriminant(kind),
                mark.map(discriminant),
                empties,
                paths,
                stack,
            ))
        };
        let sites = self.ops.iter().map(|op| site(&op.kind, op.caller.site()));
        sites.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::SimDisk;

    #[test]
    fn generated_parts_of_a_name_are_left_out_and_chosen_ones_stay() {
        for (name, expected) in [
            ("0b3c6e5a-1f2d-4abc-8def-0123456789ab.json", "*.json"),
            ("log-2027-01-31.jsonl", "log-*.jsonl"),
            ("tmp.XbQzKpLmno", "tmp.*"),
            ("000003.log", "*.log"),
            ("f1", "f1"),
            ("MANIFEST", "MANIFEST"),
        ] {
            assert_eq!(steady(name), expected);
        }
    }

    #[test]
    fn runs_have_one_shape_whatever_they_call_a_temporary_file() {
        let save = |temporary: &str, name: &str| {
            let mut disk = SimDisk::new(Image::default());
            let file = disk.create(temporary).unwrap();
            disk.append(file, b"x").unwrap();
            disk.rename(temporary, name).unwrap();
            disk.trace().unwrap().clone()
        };
        let first = save("tmpqzk_ab", "info");
        assert_eq!(first.shape(), save("tmpwolfish", "info").shape());
        assert_ne!(first.shape(), save("tmpqzk_ab", "index").shape());
        assert_eq!(first.rough_shape(), save("t", "index").rough_shape());
    }

    #[test]
    fn the_turns_of_a_loop_share_their_sites_whatever_names_they_draw() {
        let mut disk = SimDisk::new(Image::default());
        for letter in 'a'..='z' {
            let name = format!("tmp{letter}");
            let file = disk.create(&name).unwrap();
            disk.append(file, b"x").unwrap();
            disk.rename(&name, "f").unwrap();
        }
        let mut sites = disk.trace().unwrap().sites();
        sites.sort_unstable();
        sites.dedup();
        assert_eq!(sites.len(), 3);
    }
}
