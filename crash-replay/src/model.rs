//! The persistence models by name.

use std::fmt;
use std::ops::{BitAnd, BitOr, BitOrAssign};
use std::str::FromStr;

use enumset::{EnumSet, EnumSetType};
use serde::{Deserialize, Serialize};

/// A rule for which states a crash may leave.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, EnumSetType,
)]
#[enumset(no_super_impls, no_ops)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Model {
    /// The process dies and the machine keeps running.
    Kill,
    /// Power loss on ext4 with `data=journal`.
    Ext4Journal,
    /// Power loss on ext4 with its default options.
    Ext4,
    /// Power loss on XFS.
    Xfs,
    /// Power loss on btrfs.
    Btrfs,
    /// Power loss on a file system that gives only what POSIX promises.
    Posix,
}

impl Model {
    /// Every model, from the one that allows the fewest states to the one that allows the most.
    pub const ALL: [Self; 6] = [
        Self::Kill,
        Self::Ext4Journal,
        Self::Ext4,
        Self::Xfs,
        Self::Btrfs,
        Self::Posix,
    ];

    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Kill => "kill",
            Self::Ext4Journal => "ext4-journal",
            Self::Ext4 => "ext4",
            Self::Xfs => "xfs",
            Self::Btrfs => "btrfs",
            Self::Posix => "posix",
        }
    }
}

impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A name that no [`Model`] has.
#[derive(Debug, thiserror::Error)]
#[error("unknown file system model {0:?}; choose from {all}", all = ModelSet::ALL)]
pub struct UnknownModel(String);

impl FromStr for Model {
    type Err = UnknownModel;
    fn from_str(name: &str) -> Result<Self, UnknownModel> {
        Self::ALL
            .into_iter()
            .find(|model| model.name() == name)
            .ok_or_else(|| UnknownModel(name.into()))
    }
}

/// A set of models. It prints as `ext4, xfs` and serializes as a list of names.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "Vec<Model>", from = "Vec<Model>")]
pub struct ModelSet(EnumSet<Model>);

impl ModelSet {
    /// No model.
    pub const EMPTY: Self = Self(EnumSet::empty());
    /// Every model.
    pub const ALL: Self = Self(EnumSet::all());

    /// Whether `model` is a member.
    pub fn contains(self, model: Model) -> bool {
        self.0.contains(model)
    }

    /// Whether it has no members.
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    /// The number of members.
    pub fn len(self) -> usize {
        self.0.len()
    }

    /// The members that `other` lacks.
    pub fn without(self, other: Self) -> Self {
        Self(self.0 - other.0)
    }

    /// The members, in the order of [`Model::ALL`].
    pub fn iter(self) -> impl DoubleEndedIterator<Item = Model> + Clone {
        self.0.iter()
    }
}

impl From<Model> for ModelSet {
    fn from(model: Model) -> Self {
        Self(EnumSet::only(model))
    }
}

impl FromIterator<Model> for ModelSet {
    fn from_iter<I: IntoIterator<Item = Model>>(models: I) -> Self {
        Self(models.into_iter().collect())
    }
}

impl From<Vec<Model>> for ModelSet {
    fn from(models: Vec<Model>) -> Self {
        models.into_iter().collect()
    }
}

impl From<ModelSet> for Vec<Model> {
    fn from(set: ModelSet) -> Self {
        set.iter().collect()
    }
}

impl BitOr for ModelSet {
    type Output = Self;
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for ModelSet {
    fn bitor_assign(&mut self, other: Self) {
        *self = *self | other;
    }
}

impl BitAnd for ModelSet {
    type Output = Self;
    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl fmt::Display for ModelSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.iter().map(Model::name).collect::<Vec<_>>().join(", "))
    }
}

impl fmt::Debug for ModelSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{{{self}}}")
    }
}
