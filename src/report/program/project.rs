//! What a project calls itself.

use std::fs;
use std::path::Path;

use serde_json::Value;

/// Each manifest, and where in it the name and the version are.
const MANIFESTS: [(&str, &str); 3] = [
    ("package.json", ""),
    ("pyproject.toml", "/project"),
    ("Cargo.toml", "/package"),
];

/// Such as `notes 1.4.0`, from the first manifest in `folder` that has a name.
pub(crate) fn project_at(folder: &Path) -> Option<String> {
    MANIFESTS.into_iter().find_map(|(file, table)| {
        let text = fs::read_to_string(folder.join(file)).ok()?;
        let manifest: Value = match file.ends_with(".json") {
            true => serde_json::from_str(&text).ok()?,
            false => toml::from_str(&text).ok()?,
        };
        let package = manifest.pointer(table)?;
        let name = package["name"].as_str()?;
        Some(match package["version"].as_str() {
            Some(version) => format!("{name} {version}"),
            None => name.into(),
        })
    })
}
