//! A case: starting files and what is done to them. It is plain data, so a finding can carry it to
//! another process or a later release.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::io::{self, ErrorKind};
use std::path::Path;

use crash_replay::{Content, Image, SimDisk};
use crashgate_vfs::{Open, Vfs};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::command::Command;
use crate::layout::Layout;
use crate::mount::{Files, Mount, STORE, in_store};
use crate::syncs::kind_of;

/// Starting files, and what is done to them.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Case<L: Layout> {
    /// The store's settings.
    #[serde(rename = "subject")]
    pub layout: L,
    /// The starting files, by their paths in the store's folder.
    pub files: BTreeMap<String, Content>,
    /// Checked against the model, but never crashed. What it leaves counts as durable.
    pub setup: Vec<SetupStep<L::Op>>,
    /// Run by one process, and crashed or failed anywhere.
    pub ops: Vec<L::Op>,
}

/// One of the things that lead up to a case's operations.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum SetupStep<Op> {
    /// The store makes an operation.
    Do(Op),
    /// The process ends cleanly, and a new one opens the store.
    Restart,
    /// A file changes behind the store's back.
    Damage(Damage),
}

/// Something that happens to a file behind the store's back.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Damage {
    /// It strikes one of the files that may be damaged and have this in their path, if there is one.
    pub path_has: String,
    /// Which of them, counting round.
    pub pick: usize,
    /// What happens to it.
    pub edit: Edit,
}

/// A change to one file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Edit {
    /// It gains these bytes at its end.
    Append(Content),
    /// It loses this many bytes from its end.
    CutTail(usize),
    /// The byte at this offset, counting round, is zeroed.
    Zero(usize),
    /// These bytes replace those at this offset, counting round the part before any trailing zeros.
    Overwrite(usize, Content),
    /// It is deleted.
    Remove,
}

/// One process of a race. The numbers are positions in the case's operations.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Actor {
    /// Makes these operations, in order.
    Writer(Vec<usize>),
    /// Another program, which knows only the lease and gives up if it is taken.
    Foreign(usize),
    /// Reads everything once.
    Reader,
}

/// Starting files, from paths and texts.
pub fn files<const N: usize>(files: [(&str, &str); N]) -> Files {
    let owned = files.map(|(path, text)| (path.into(), text.into()));
    owned.into()
}

impl<L: Layout> Case<L> {
    /// A case with no setup.
    pub fn new(layout: L, files: Files, ops: Vec<L::Op>) -> Self {
        let files = files.into_iter().map(|(path, bytes)| (path, bytes.into()));
        Case {
            layout,
            files: files.collect(),
            setup: Vec::new(),
            ops,
        }
    }

    /// The same case, with this setup.
    pub fn after(self, setup: Vec<SetupStep<L::Op>>) -> Self {
        Case { setup, ..self }
    }

    /// The starting files, as a [`Mount`] takes them.
    pub fn image(&self) -> Image {
        let files = self.files.iter();
        let image =
            Image::from_files(files.map(|(path, bytes)| (format!("{STORE}/{path}"), bytes)));
        let links = self.layout.links();
        if !L::IS_BLACK_BOX && links.is_empty() {
            return image;
        }
        let mut disk = SimDisk::unrecorded(image);
        disk.mkdir_all(STORE)
            .expect("no file has the folder's name");
        for (link, target) in links {
            let path = Path::new(STORE).join(link);
            let folder = path.parent().expect("it was joined to a folder");
            let made = disk
                .mkdir_all(folder)
                .and_then(|()| disk.symlink(target, &path));
            made.expect("no file has a link's name");
        }
        disk.into_image()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.files.values().map(|bytes| bytes.len()).sum()
    }

    /// The kinds of the setup's operations, and of those with these numbers.
    pub(crate) fn kinds_of_operation(
        &self,
        numbers: impl IntoIterator<Item = usize>,
    ) -> BTreeSet<String> {
        let ops = numbers
            .into_iter()
            .map(|number| SetupStep::Do(self.op(number)));
        kinds_of_steps(&Vec::from_iter(self.setup.iter().cloned().chain(ops)))
    }

    pub(crate) fn digest(&self) -> u64 {
        let json = serde_json::to_vec(self).expect("a case can be written as JSON");
        xxhash_rust::xxh3::xxh3_64(&json)
    }

    /// The setup, and then the operations as further steps of it.
    pub(crate) fn steps(&self) -> Vec<SetupStep<L::Op>> {
        let ops = self.ops.iter().cloned().map(SetupStep::Do);
        self.setup.iter().cloned().chain(ops).collect()
    }

    // A trace's marks name operations by number: first the case's own, then the layout's settle,
    // probe and recovery.

    /// The numbers that the case's own process runs.
    pub(crate) fn numbers(&self) -> Vec<usize> {
        let own = 0..self.ops.len();
        // A black box recovers whenever it opens.
        if L::IS_BLACK_BOX {
            return self.after_restart(own);
        }
        own.collect()
    }

    pub(crate) fn settle_number(&self) -> Option<usize> {
        self.layout.settle().map(|_| self.ops.len())
    }

    pub(crate) fn probe_number(&self) -> usize {
        self.ops.len() + 1
    }

    pub(crate) fn recover_number(&self) -> Option<usize> {
        self.layout.recover().map(|_| self.ops.len() + 2)
    }

    /// The layout's settle, and those of the case's own operations that are the same.
    pub(crate) fn settle_numbers(&self) -> Vec<usize> {
        let Some(settle) = self.layout.settle() else {
            return Vec::new();
        };
        let as_json = |op: &L::Op| serde_json::to_vec(op).ok();
        let settle = as_json(&settle);
        let own = self.ops.iter().positions(|op| as_json(op) == settle);
        own.chain(self.settle_number()).collect()
    }

    /// The numbers that a restarted process runs, to go on with `numbers`.
    pub(crate) fn after_restart(&self, numbers: impl IntoIterator<Item = usize>) -> Vec<usize> {
        self.recover_number().into_iter().chain(numbers).collect()
    }

    pub(crate) fn has_op(&self, number: usize) -> bool {
        let of_the_layout = [
            self.settle_number(),
            Some(self.probe_number()),
            self.recover_number(),
        ];
        number < self.ops.len() || of_the_layout.contains(&Some(number))
    }

    pub(crate) fn command(&self, number: usize, spelling: usize) -> Option<Command> {
        let commands = self.layout.commands(self.ops.get(number)?);
        commands.into_iter().nth(spelling)
    }

    pub(crate) fn op(&self, number: usize) -> L::Op {
        let op = match number.checked_sub(self.ops.len()) {
            None => Some(self.ops[number].clone()),
            Some(0) => self.layout.settle(),
            Some(1) => Some(self.layout.probe()),
            Some(_) => self.layout.recover(),
        };
        op.expect("a number is given out only for an operation that exists")
    }
}

/// The kinds of operation among some steps. Every run opens the store, so that is none.
pub(crate) fn kinds_of_steps<Op: fmt::Display>(steps: &[SetupStep<Op>]) -> BTreeSet<String> {
    let kinds = steps.iter().filter_map(|step| match step {
        SetupStep::Do(op) => Some(kind_of(&op.to_string())),
        _ => None,
    });
    kinds.filter(|kind| kind != "open").collect()
}

impl<Op> SetupStep<Op> {
    /// Damage to the first file that has `path_has` in its path.
    pub fn damage(path_has: &str, edit: Edit) -> Self {
        SetupStep::Damage(Damage {
            path_has: path_has.into(),
            pick: 0,
            edit,
        })
    }
}

impl Damage {
    /// Changes the file in place, as a dying disk would. Returns its path, if there was one to strike.
    pub(crate) fn inflict<L: Layout>(&self, mount: &Mount) -> io::Result<Option<String>> {
        let image = mount.image()?;
        let mut targets = BTreeMap::new();
        for (path, content) in image.files() {
            let is_target = |name: &&str| L::may_damage(name) && name.contains(&self.path_has);
            if let Some(name) = in_store(&path).filter(is_target) {
                targets.insert(name.to_owned(), content);
            }
        }
        let position = self.pick.checked_rem(targets.len());
        let Some((name, content)) = position.and_then(|at| targets.into_iter().nth(at)) else {
            return Ok(None);
        };
        let path = mount.root().join(&name);
        self.edit.make(&*mount.new_process(), &path, content)?;
        Ok(Some(name))
    }
}

impl Edit {
    /// Touches only the bytes concerned, since a file that was grown ahead of need may be huge.
    fn make(&self, vfs: &dyn Vfs, path: &Path, content: &Content) -> io::Result<()> {
        let file = vfs.open(path, Open::Update)?;
        let len = content.len();
        let (offset, bytes) = match self {
            Edit::Remove => return vfs.remove_file(path),
            Edit::CutTail(count) => return vfs.truncate(&file, len.saturating_sub(*count) as u64),
            Edit::Append(more) => (Some(len), &more[..]),
            Edit::Zero(offset) => (offset.checked_rem(len), &[0][..]),
            Edit::Overwrite(offset, junk) => (offset.checked_rem(used_len(content)), &junk[..]),
        };
        if let Some(offset) = offset
            && vfs.write_at(&file, bytes, offset as u64)? < bytes.len()
        {
            return Err(ErrorKind::WriteZero.into());
        }
        Ok(())
    }
}

/// The length without trailing zeros, which nothing reads.
fn used_len(content: &Content) -> usize {
    let ends = content
        .runs(0..content.len() as u64)
        .filter_map(|(start, bytes)| {
            let last = bytes.iter().rposition(|&byte| byte != 0)?;
            Some(start as usize + last + 1)
        });
    ends.max().unwrap_or(0)
}

/// Follows the name of a file.
impl fmt::Display for Edit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Edit::Append(bytes) => write!(f, "gains \"{}\"", bytes.escape_ascii()),
            Edit::CutTail(usize::MAX) => f.write_str("is emptied"),
            Edit::CutTail(count) => write!(f, "loses its last {count} bytes"),
            Edit::Zero(_) => f.write_str("has a byte zeroed"),
            Edit::Overwrite(_, bytes) => {
                write!(f, "has \"{}\" written into it", bytes.escape_ascii())
            }
            Edit::Remove => f.write_str("is deleted"),
        }
    }
}

impl<Op: fmt::Display> fmt::Display for SetupStep<Op> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            SetupStep::Do(op) => op.fmt(f),
            SetupStep::Restart => f.write_str("restart"),
            SetupStep::Damage(damage) => write!(f, "damage: a file {}", damage.edit),
        }
    }
}
