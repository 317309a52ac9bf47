//! Checks a file's keys and tensors against what the runtime needs, given the file's own keys.

use std::collections::HashSet;

use super::{Finding, Objections, Outcome, Shapes, findings, squeezed};
use crate::arch::{Expectation, Library};
use crate::error::Result;
use crate::gguf::{Metadata, Value, keys};
use crate::plan::split_layer;

const CHECK: &str = "structure";

/// A file without tensors is taken for a vocabulary.
pub fn check_structure(
    metadata: &Metadata,
    tensors: &Shapes,
    library: &Library,
) -> Result<Vec<Finding>> {
    let alone = |outcome, detail| Ok(findings(CHECK, [(outcome, detail)]));
    let Some(architecture) = metadata.architecture() else {
        return alone(
            Outcome::Failed,
            format!("the key {} is missing", keys::ARCHITECTURE),
        );
    };
    if tensors.is_empty() {
        return alone(Outcome::NotChecked, "the file has no tensors".into());
    }
    if let Some(kind) = metadata.text(keys::TYPE).filter(|&kind| kind != "model") {
        return alone(
            Outcome::NotChecked,
            format!("the file is of the type {kind}, not a model"),
        );
    }
    let mut objections = Objections::default();
    objections.add(
        Outcome::Failed,
        "block_count is",
        &Vec::from_iter(miscount(metadata, tensors)),
    );
    // Several files may describe one runtime architecture; the closest one is the judge.
    let expectations = Expectation::all_for(metadata, library)?;
    let judged = expectations
        .iter()
        .map(|expected| Faults::find(expected, metadata, tensors));
    let Some(faults) = judged.min_by_key(Faults::distance) else {
        objections.add(
            Outcome::NotChecked,
            "no architecture file describes this",
            &[architecture],
        );
        return Ok(findings(CHECK, objections.0));
    };

    objections.add(Outcome::Failed, "missing key:", &faults.missing_keys);
    objections.add(Outcome::Failed, "missing tensor:", &faults.missing);
    objections.add(Outcome::Failed, "wrong shape:", &faults.misshapen);
    objections.add(
        Outcome::NotChecked,
        "no architecture file describes",
        &faults.unknown,
    );
    let passed = format!(
        "{} tensors and their keys fit {architecture}",
        tensors.len()
    );
    Ok(objections.into_findings(CHECK, passed))
}

/// Holds for any architecture, described or not.
fn miscount(metadata: &Metadata, tensors: &Shapes) -> Option<String> {
    let layers = metadata
        .architecture_key("block_count")
        .and_then(Value::as_u64)?;
    let (last, _) = tensors.keys().filter_map(|name| split_layer(name)).max()?;
    (layers.checked_sub(1) != Some(last))
        .then(|| format!("{layers}, but the last layer's tensors are blk.{last}"))
}

#[derive(Default)]
struct Faults {
    missing_keys: Vec<String>,
    missing: Vec<String>,
    misshapen: Vec<String>,
    unknown: Vec<String>,
}

impl Faults {
    fn find(expected: &Expectation, metadata: &Metadata, tensors: &Shapes) -> Self {
        let mut faults = Self::default();
        let absent = expected
            .required_keys
            .iter()
            .filter(|key| metadata.get(key).is_none());
        faults.missing_keys = absent.cloned().collect();
        let unknown = tensors
            .keys()
            .filter(|&&name| !expected.tensors.contains_key(name));
        faults.unknown = unknown.map(|&name| name.into()).collect();

        let kind = |name| split_layer(name).map(|(_, kind)| kind);
        let kinds: HashSet<&str> = tensors.keys().filter_map(|name| kind(name)).collect();
        for (name, wanted) in &expected.tensors {
            match (tensors.get(name.as_str()), &wanted.shape) {
                (Some(found), Some(shape)) if squeezed(found) != squeezed(shape) => {
                    faults
                        .misshapen
                        .push(format!("{name} is {found:?}, the keys give {shape:?}"));
                }
                (None, _) if wanted.required => {
                    // A variant that no file describes has other tensors in their place throughout.
                    let replaced = !faults.unknown.is_empty()
                        && kind(name).is_some_and(|kind| !kinds.contains(kind));
                    if !replaced {
                        faults.missing.push(name.clone());
                    }
                }
                _ => {}
            }
        }
        faults
    }

    /// A file that knows every tensor describes the model, however much is missing from it.
    fn distance(&self) -> (usize, usize) {
        (
            self.unknown.len(),
            self.missing_keys.len() + self.missing.len() + self.misshapen.len(),
        )
    }
}
