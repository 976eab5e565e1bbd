//! Verdicts and findings, as they are shown and stored. `check` and the gate both end in these.
//!
//! The serialized forms only ever gain members, so that what a release has stored keeps opening.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::race::Order;
use crate::text::shown_path;
use crate::{
    Caller, Content, Coverage, Fate, Fault, Image, Listing, ModelSet, PAGE_BYTES, Source, State,
};

const EXCERPT_BYTES_MAX: usize = 2048;

/// The file that describes a saved finding, in its folder.
pub const FINDING_FILE: &str = "finding.json";

/// Whether a program or a store holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// No state that was judged fails. See the coverage for whether that was all of them.
    Pass,
    /// There is a finding that no baseline knows.
    Fail,
    /// No finding, but the search was cut short.
    Incomplete,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Pass => "pass",
            Self::Fail => "fail",
            Self::Incomplete => "incomplete",
        })
    }
}

/// How a state fails, the worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Harm {
    /// It is no legal result.
    Corrupt,
    /// It is an earlier result than the program had promised, by its exit or by an acknowledgement.
    Undone,
    /// Commands or threads that run at once give a result, or a crash state, that no serial order gives, or never end.
    Race,
}

impl fmt::Display for Harm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Corrupt => "corrupt",
            Self::Undone => "undone",
            Self::Race => "race",
        })
    }
}

/// A judge's objection to a state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failure {
    /// How bad it is.
    pub kind: Harm,
    /// What the judge saw: `read exits 1: Unexpected end of JSON input`.
    pub symptom: String,
    /// Whether the read succeeded, and only printed something else.
    #[serde(skip)]
    pub(crate) is_readable: bool,
    /// Whether the read was right, and went wrong only after one more write.
    #[serde(skip)]
    pub(crate) is_of_next_write: bool,
}

impl Failure {
    /// A failure of this kind, in which the judge saw `symptom`.
    pub fn new(kind: Harm, symptom: impl Into<String>) -> Self {
        Self {
            kind,
            symptom: symptom.into(),
            is_readable: false,
            is_of_next_write: false,
        }
    }
}

/// One cause of failing states, with the simplest state that shows it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// How bad it is.
    pub kind: Harm,
    /// The models under which it can happen.
    pub fs: ModelSet,
    /// Whether ext4 starts the missing writes by itself, which makes the loss rare there but not impossible.
    pub narrow_on_ext4: bool,
    /// The cause, in one line.
    pub summary: String,
    /// The summary without what differs from run to run, by which a baseline knows it.
    #[serde(default)]
    pub key: String,
    /// The calls that are at fault, each with its place in the code but no line number. A baseline must have them all.
    #[serde(default)]
    pub sites: Vec<String>,
    /// A digest of each thing that the oracle said, without the data that it quoted. A baseline must have them all.
    #[serde(default)]
    pub said: Vec<String>,
    #[serde(skip)]
    pub(crate) culprits: Vec<Culprit>,
    /// What the judge saw in the findings that this one stands for.
    #[serde(skip)]
    pub(crate) other_symptoms: Vec<String>,
    /// Whether the baseline has it, so that it does not fail the check.
    #[serde(default)]
    pub known: bool,
    /// What the judge saw in the example state.
    pub symptom: String,
    /// What to change. All lines are needed, except one that starts with "or".
    pub fix: Vec<String>,
    /// Whether the fix is only a suggestion. A fix is proved if the user can make it, and the recording passes
    /// with it applied.
    #[serde(default)]
    pub suggestion: bool,
    /// The injected fault that leads to it; absent for a crash.
    pub fault: Option<Fault>,
    /// Where the call was made that the fault struck.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fault_sources: Vec<Source>,
    #[serde(skip)]
    pub(crate) fault_caller: Caller,
    /// The sources of the fault and of each step that has a note, in the order shown.
    #[serde(default)]
    pub sources: Vec<Source>,
    /// The lines around those of them that are the user's own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub listings: Vec<Listing>,
    /// The recorded operations, with what became of each in the example state. Of a long recording, only
    /// those near the ones that have a note.
    pub steps: Vec<Step>,
    /// The file that differs most tellingly in the example state.
    pub file: Option<FileView>,
    /// For a store, the commands that lead to it and what went wrong in them, one step a line.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub path: Vec<String>,
    /// The commands that lead to the state that it is held against, if those are others.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_path: Vec<String>,
    /// For a race, the order of calls in which it shows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub order: Option<Order>,
}

/// A call that is at fault in a finding, whether or not its example shows that call.
#[derive(Clone, Debug)]
pub(crate) struct Culprit {
    /// `write todos.json.tmp, 412 bytes`.
    pub call: String,
    pub caller: Caller,
    /// Present for an operation that a crash loses or interrupts.
    pub site: Option<crate::site::Site>,
}

impl Finding {
    /// A finding with no fix and no evidence yet.
    pub fn new(failure: Failure, fs: ModelSet, summary: impl Into<String>) -> Self {
        Self {
            kind: failure.kind,
            fs,
            narrow_on_ext4: false,
            summary: summary.into(),
            key: String::new(),
            sites: Vec::new(),
            said: Vec::new(),
            culprits: Vec::new(),
            other_symptoms: Vec::new(),
            known: false,
            symptom: failure.symptom,
            fix: Vec::new(),
            suggestion: true,
            fault: None,
            fault_sources: Vec::new(),
            fault_caller: Caller::default(),
            sources: Vec::new(),
            listings: Vec::new(),
            steps: Vec::new(),
            file: None,
            path: Vec::new(),
            other_path: Vec::new(),
            order: None,
        }
    }

    /// Looks up the callers of its fault, its steps and its order. Paths in `root` become relative.
    pub(crate) fn locate(&mut self, root: &Path) {
        let root = root.canonicalize().unwrap_or_else(|_| root.into());
        let sources_of = |caller: &Caller| {
            let mut sources = caller.origin().sources;
            sources.iter_mut().for_each(|it| it.make_relative(&root));
            sources
        };
        self.fault_sources = sources_of(&self.fault_caller);
        for step in &mut self.steps {
            step.sources = sources_of(&step.caller);
        }
        for row in self.order.iter_mut().flat_map(|order| &mut order.rows) {
            row.sources = sources_of(&row.caller);
        }
        let places: Vec<Vec<Source>> = self.places().map(|(_, it)| it.clone()).collect();
        for sources in places {
            let listing = sources.first().and_then(|it| Listing::around(it, &root));
            let new = listing.filter(|it| !self.listings.contains(it));
            self.listings.extend(new);
            self.sources.extend(sources);
        }
    }

    /// Each call that plays a part, in words and in the order shown, with where it was made.
    pub fn places(&self) -> impl Iterator<Item = (String, &Vec<Source>)> {
        let fault = ("the fault strikes here".into(), &self.fault_sources);
        let steps = self.steps.iter().filter_map(|step| {
            let words = format!("{}: {}", step.label(), step.note.as_ref()?);
            Some((words, &step.sources))
        });
        let turns = self.order.iter().flat_map(Order::places);
        [fault].into_iter().chain(steps).chain(turns)
    }

    /// The word that leads each line of [`fix`](Self::fix).
    pub fn fix_label(&self) -> &'static str {
        if self.suggestion {
            "suggested fix"
        } else {
            "fix"
        }
    }
}

/// Several lines, without a last newline.
impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.kind, self.summary)?;
        if self.known {
            f.write_str(" (known)")?;
        }
        for (lead, path) in [
            ("run", &self.path),
            ("and, from the same start,", &self.other_path),
        ] {
            if !path.is_empty() {
                write!(f, "\n   {lead}")?;
            }
            for (number, step) in (1..).zip(path) {
                write!(f, "\n     {number}) {step}")?;
            }
        }
        if !self.path.is_empty() && self.steps.iter().any(|step| step.note.is_some()) {
            f.write_str("\n   the calls that play a part")?;
        }
        if let Some(place) = Source::in_words(&self.fault_sources) {
            write!(f, "\n     the fault strikes a call made {place}")?;
        }
        // The calls of a path are from several runs, so its reader cannot count to the one that a fix names.
        let is_named_by_a_fix = |step: &Step| {
            let mut words = self.fix.iter().flat_map(|fix| fix.split([' ', ':', ',']));
            !self.path.is_empty() && words.any(|word| word == format!("#{}", step.number))
        };
        let involved = self
            .steps
            .iter()
            .filter(|step| step.note.is_some() || is_named_by_a_fix(step));
        let widths = involved.clone().map(|step| step.label().chars().count());
        let width = widths.max().unwrap_or(0);
        for step in involved {
            let note = step.note.as_deref().unwrap_or_default();
            write!(f, "\n     {:width$}   {note}", step.label())?;
            if let Some(place) = Source::in_words(&step.sources) {
                write!(f, "\n        {place}")?;
            }
        }
        if let Some(order) = &self.order {
            write!(f, "{order}")?;
        }
        write!(f, "\n   {}", self.symptom)?;
        if !self.fs.is_empty() {
            write!(f, "\n   on: {}", self.fs)?;
        }
        if self.narrow_on_ext4 {
            f.write_str(" (narrow window on ext4)")?;
        }
        for fix in &self.fix {
            write!(f, "\n   {}: {fix}", self.fix_label())?;
        }
        Ok(())
    }
}

/// One recorded operation, in one state.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Step {
    /// Its position, from 1.
    pub number: usize,
    /// `write todos.json.tmp, 412 bytes`.
    pub operation: String,
    /// What of it reached the disk; absent if the crash came before it.
    pub fate: Option<Fate>,
    /// Its part in the finding, if it has one: `never synced`.
    pub note: Option<String>,
    /// Where it was made: the user's own line or else the command, then the library's, if it came from one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<Source>,
    #[serde(skip)]
    pub(crate) caller: Caller,
}

impl Step {
    /// The step at position `number`, counted from 1, with no note.
    pub fn new(number: usize, operation: impl Into<String>, fate: Option<Fate>) -> Self {
        Self {
            number,
            operation: operation.into(),
            fate,
            note: None,
            sources: Vec::new(),
            caller: Caller::default(),
        }
    }

    /// `#2 write todos.json.tmp, 412 bytes`.
    pub fn label(&self) -> String {
        format!("#{} {}", self.number, self.operation)
    }
}

impl State {
    /// Every operation of the trace, with what became of it here. Each has the number that
    /// [`Trace::describe`](crate::Trace::describe) and findings show, so no index needs converting.
    ///
    /// ```
    /// use crash_replay::{Fate, Image, Options, SimDisk, search};
    ///
    /// let mut disk = SimDisk::new(Image::default());
    /// disk.create("new")?;
    /// let trace = disk.trace().unwrap();
    /// search(trace, &Options::default(), |state| {
    ///     let step = &state.steps()[0];
    ///     assert_eq!(step.label(), trace.describe()[0]);
    ///     assert_eq!(step.fate == Some(Fate::Kept), state.image().file("new").is_some());
    ///     std::ops::ControlFlow::Continue(())
    /// })?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn steps(&self) -> Vec<Step> {
        let mut steps = Vec::new();
        for (index, line) in self.trace().describe().iter().enumerate() {
            let operation = line.split_once(' ').map_or("", |(_number, words)| words);
            let fate = (index < self.point()).then_some(Fate::Kept);
            steps.push(Step::new(index + 1, operation, fate));
        }
        for (index, fate) in self.fates() {
            steps[index].fate = Some(fate);
        }
        steps
    }
}

/// One file at three moments. A side is absent where the file is.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FileView {
    /// Relative to the data directory.
    pub path: String,
    /// Before the program.
    pub before: Option<Excerpt>,
    /// After a whole run.
    pub after: Option<Excerpt>,
    /// In the failing state.
    pub crashed: Option<Excerpt>,
}

/// At most 2 KiB of a file, from shortly before the first byte at which its failing state departs.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Excerpt {
    /// The length of the whole file.
    pub len: usize,
    /// Where `bytes` start.
    pub offset: usize,
    /// Percent-encoded when serialized.
    pub bytes: Content,
}

impl FileView {
    /// Excerpts of a file's bytes before the program, after it, and in a failing state.
    pub fn new(path: String, sides: [Option<&[u8]>; 3]) -> Self {
        let contents = sides.map(|side| side.map(Content::from));
        Self::of_contents(path, contents.each_ref().map(Option::as_ref))
    }

    /// Of the files that `is_data` accepts, one that is neither old nor new in a failing state or, failing that,
    /// one that is not new. The trees are those before the program, after it, and in that state.
    pub fn most_telling(trees: [&Image; 3], is_data: impl Fn(&Path) -> bool) -> Option<Self> {
        let [_, after, crashed] = trees;
        let sides = |path: &Path| trees.map(|tree| tree[tree.exactly(path)?].content());
        let rank = |path: &PathBuf| match sides(path) {
            [_, after, crashed] if after == crashed => None,
            // A temporary file says the least.
            [None, None, _] => Some(2),
            [before, _, crashed] if before == crashed => Some(1),
            _ => Some(0),
        };
        let changed = crashed.changes_from(after).into_iter();
        let paths = changed.map(|it| it.path).filter(|path| is_data(path));
        let (_, path) = paths.filter_map(|path| Some((rank(&path)?, path))).min()?;
        Some(Self::of_contents(shown_path(&path), sides(&path)))
    }

    fn of_contents(path: String, [before, after, crashed]: [Option<&Content>; 3]) -> Self {
        let agreeing = after.zip(crashed).map_or(0, agreeing_bytes);
        let excerpt = |content: &Content| {
            let latest_offset = content.len().saturating_sub(EXCERPT_BYTES_MAX);
            let offset = agreeing
                .saturating_sub(EXCERPT_BYTES_MAX / 2)
                .min(latest_offset);
            let bytes = content.bytes(offset as u64..(offset + EXCERPT_BYTES_MAX) as u64);
            Excerpt {
                len: content.len(),
                offset,
                bytes: Content::from(&*bytes),
            }
        };
        Self {
            path,
            before: before.map(excerpt),
            after: after.map(excerpt),
            crashed: crashed.map(excerpt),
        }
    }
}

/// The length of the beginning that two contents share.
fn agreeing_bytes((ours, theirs): (&Content, &Content)) -> usize {
    let shorter = ours.len().min(theirs.len());
    let Some(index) = ours.pages_differing_from(theirs).next() else {
        return shorter;
    };
    let our_page = ours.page(index);
    let their_page = theirs.page(index);
    let pairs = our_page.iter().zip(their_page.iter());
    let within_page = pairs.take_while(|(a, b)| a == b).count();
    shorter.min((index * PAGE_BYTES) as usize + within_page)
}

/// The result of searching again with fixes applied to the recording.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Proof {
    /// The findings, numbered from 1, whose fixes were applied.
    pub findings: Vec<usize>,
    /// How many states still fail, those of the other findings aside.
    pub failing: usize,
    /// Where and how the first of those fails.
    #[serde(default)]
    pub example: Option<String>,
    /// How complete that search was.
    pub coverage: Coverage,
}
