//! Sets of persistence models.

use std::fmt;
use std::ops::{BitAnd, BitOr, BitOrAssign};

use enumset::EnumSet;
use serde::{Deserialize, Serialize};

use super::table::Model;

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
