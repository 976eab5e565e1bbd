//! The model, with its answers remembered.
//!
//! Most crash states of one operation differ only in bytes that no manifest commits, and so have
//! the same model. The gate shares it among them, which means that the slow, naive steps after a crash are taken once.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock};

use crashgate_gate::Files;
use crashgate_gate::compare::excerpt;
use crashgate_model::Earlier;
use crashgate_model::rows::{Derived, Operation, Store, respelled};

use super::{COST_FILES, Op, View, cost_numbers, is_cost_file};

#[derive(Clone)]
pub(crate) struct Expected(Arc<Node>);

struct Node {
    store: Store,
    costs: Files,
    steps: Mutex<Vec<(Op, Expected)>>,
    views: OnceLock<BTreeMap<String, Vec<Option<String>>>>,
    settled: OnceLock<BTreeMap<String, Vec<Derived>>>,
}

fn cost_files(files: &Files) -> Files {
    files
        .iter()
        .filter(|(path, _)| is_cost_file(path))
        .map(|(path, bytes)| (path.clone(), bytes.clone()))
        .collect()
}

impl Expected {
    fn new(store: Store, costs: Files) -> Expected {
        let (steps, views, settled) = Default::default();
        Expected(Arc::new(Node {
            store,
            costs,
            steps,
            views,
            settled,
        }))
    }

    pub(super) fn load(files: &Files, is_stamped: bool) -> Expected {
        Expected::new(Store::load(files, is_stamped), cost_files(files))
    }

    pub(super) fn after(&self, op: &Op) -> Expected {
        let mut steps = self.0.steps.lock().unwrap();
        if let Some((_, next)) = steps.iter().find(|(taken, _)| taken == op) {
            return next.clone();
        }
        let (mut store, mut costs) = (self.0.store.clone(), self.0.costs.clone());
        op.modelled()
            .iter()
            .for_each(|operation| store.step(operation));
        if let Op::Costs(version) = op {
            let documents =
                cost_numbers(*version).map(|number| format!("{{\n  \"n\": {number}\n}}\n").into());
            costs.extend(COST_FILES.map(String::from).into_iter().zip(documents));
        }
        let next = Expected::new(store, costs);
        steps.push((op.clone(), next.clone()));
        next
    }

    pub(super) fn landed(
        &self,
        in_flight: Option<&Op>,
        files: &Files,
        earlier: Earlier<'_>,
    ) -> Result<Expected, String> {
        let operation: Option<Operation> = in_flight.and_then(Op::modelled);
        let (store, costs) = (
            self.0.store.explain(operation.as_ref(), files, earlier)?,
            cost_files(files),
        );
        for path in costs.keys().chain(self.0.costs.keys()) {
            let is_new =
                || in_flight.is_some_and(|op| self.after(op).0.costs.get(path) == costs.get(path));
            if costs.get(path) != self.0.costs.get(path) && !is_new() {
                return Err(format!("{path} is not as it was published"));
            }
        }
        if store == self.0.store && costs == self.0.costs {
            return Ok(self.clone());
        }
        Ok(Expected::new(store, costs))
    }

    /// Equal only for equal models.
    pub(super) fn identity(&self) -> Vec<u8> {
        format!("{:?}", (&self.0.store, &self.0.costs)).into_bytes()
    }

    pub(super) fn accepts(&self, view: &View) -> Result<(), String> {
        let allowed = self.0.views.get_or_init(|| {
            // The model prints every summary as version 1.
            let text = |rows: &crashgate_model::rows::Summary| rows.to_json().replacen('1', "2", 1);
            let views = self.0.store.views().into_iter();
            views
                .map(|(id, all)| {
                    (
                        id.into(),
                        all.into_iter().map(|rows| rows.map(text)).collect(),
                    )
                })
                .collect()
        });
        for id in allowed.keys().chain(view.keys()) {
            let (allowed, seen) = (
                allowed.get(id).map_or(&[None][..], Vec::as_slice),
                view.get(id).cloned(),
            );
            // Rows are shown as they are stored, and another program may have spelled them its own way.
            let is_allowed_respelled = || {
                seen.as_deref()
                    .and_then(respelled)
                    .is_some_and(|text| allowed.contains(&Some(text)))
            };
            if !allowed.contains(&seen) && !is_allowed_respelled() {
                let [seen, wanted] = [&seen, &allowed[0]]
                    .map(|text| text.as_deref().unwrap_or("no summary").as_bytes());
                let from = seen
                    .iter()
                    .zip(wanted)
                    .take_while(|(a, b)| a == b)
                    .count()
                    .saturating_sub(40);
                return Err(format!(
                    "a read of {id} gives {} instead of {}",
                    excerpt(&seen[from..]),
                    excerpt(&wanted[from..])
                ));
            }
        }
        Ok(())
    }

    pub(super) fn is_canonical(&self, files: &Files) -> Result<(), String> {
        Store::check_settled(self.0.settled.get_or_init(|| self.0.store.settled()), files)
    }
}
