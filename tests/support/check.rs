//! Running `crashgate check` and reading its JSON.

use serde_json::Value;

use super::{BINARY, Ran, Sandbox};

impl Sandbox {
    /// `crashgate check OPTIONS -- sh -ec SCRIPT`.
    pub fn check(&self, options: &[&str], script: &str) -> Ran {
        Ran::of(
            self.command(BINARY)
                .arg("check")
                .args(options)
                .args(["--", "sh", "-ec", script]),
        )
    }

    /// The worst that can happen under each model, as in `ok undone corrupt`, and the whole report.
    pub fn verdicts(&self, options: &[&str], script: &str) -> (String, Value) {
        let ran = self.check(&[&["--json"], options].concat(), script);
        let report = ran.json();
        let failed = !report["findings"].as_array().unwrap().is_empty();
        ran.exits(failed.into());
        let worst = |model: &Value| {
            ["corrupt", "undone"]
                .into_iter()
                .find(|kind| model[kind] != 0)
                .unwrap_or("ok")
        };
        (
            report["models"]
                .as_array()
                .unwrap()
                .iter()
                .map(worst)
                .collect::<Vec<_>>()
                .join(" "),
            report,
        )
    }
}
