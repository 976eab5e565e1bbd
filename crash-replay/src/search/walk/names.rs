//! Choosing what a name holds, so that the two halves of a rename persist together where they must.

use super::{Narrowed, Walker};
use crate::Ino;
use crate::search::history::{CellId, Value, Version};
use crate::search::rules::Bounds;
use crate::search::strategy::{Single, Strategy};

impl Walker<'_> {
    /// Picks a version of a name, and returns the inode that it names.
    pub(super) fn decide_name(&mut self, cell: CellId, strategy: &mut Strategy) -> Option<Ino> {
        let bounds = self.name_bounds(cell);
        let effect = self.pick(cell, bounds, strategy);
        if bounds.oldest < bounds.newest {
            self.narrow(cell, Bounds::exactly(effect.version));
        }
        if let Some(narrowed) = self.walk.narrowed.get_mut(&cell) {
            narrowed.decided = true;
        }
        self.history.version(effect).ino()
    }

    /// Settles the names that are singled out before the walk starts, since a name met earlier could otherwise
    /// force them the other way.
    pub(super) fn pin_names(&mut self, single: Single, strategy: &mut Strategy) {
        for effect in &self.history.effects[single.op] {
            let is_name = matches!(self.history.version(*effect).value, Value::Name(_));
            if is_name && single.concerns(effect.cell) {
                let bounds = self.name_bounds(effect.cell);
                let version = strategy.pick(self.history, effect.cell, bounds);
                self.narrow(effect.cell, Bounds::exactly(version));
            }
        }
    }

    fn name_bounds(&self, cell: CellId) -> Bounds {
        match self.walk.narrowed.get(&cell) {
            Some(narrowed) => narrowed.bounds,
            None => self.bounds(cell),
        }
    }

    /// Tightens a name's bounds, and those of the names that renames tie to it. Ties never point forward in
    /// time, so every version left within the bounds can still be chosen.
    fn narrow(&mut self, cell: CellId, limits: Bounds) {
        let history = self.history;
        let mut next = Some((cell, limits));
        let mut pending = Vec::new();
        while let Some((cell, limits)) = next {
            let old = self.name_bounds(cell);
            let new = Bounds::new(old.oldest.max(limits.oldest), old.newest.min(limits.newest));
            if new != old {
                let versions = &history.cells[cell].versions;
                for kept in &versions[old.oldest + 1..new.oldest + 1] {
                    if let Some(other) = kept.implies.filter(|_| self.tie_holds(kept)) {
                        pending.push((other.cell, Bounds::new(other.version, usize::MAX)));
                    }
                }
                for lost in &versions[new.newest + 1..old.newest + 1] {
                    let cause = lost.implied_by;
                    if let Some(other) = cause.filter(|it| self.tie_holds(history.version(*it))) {
                        pending.push((other.cell, Bounds::new(0, other.version - 1)));
                    }
                }
                let narrowed = Narrowed {
                    bounds: new,
                    decided: false,
                };
                self.walk.narrowed.insert(cell, narrowed);
            }
            next = pending.pop();
        }
    }

    /// Whether one half of a rename still needs the other. If not, the crash came after the tie lapsed.
    fn tie_holds(&mut self, cause: &Version) -> bool {
        let has_lapsed = cause.implies_until <= self.cut.stretch.last;
        if has_lapsed {
            self.walk.not_before = self.walk.not_before.max(cause.implies_until);
        }
        !has_lapsed
    }
}
