//! Checks a file's keys and tensors against what the runtime needs, given the file's own keys.

use std::collections::HashSet;

use indexmap::IndexSet;

use super::{Finding, Objections, Outcome, Shapes, findings, loadable, squeezed};
use crate::arch::{Expectation, Library, projector_types};
use crate::error::Result;
use crate::gguf::{Metadata, Value, keys};
use crate::model::{Draft, expert_halves, split_layer};

const CHECK: &str = "structure";
/// What the names of a stack of layers begin with, and the key that counts them.
const STACKS: [(&str, &str); 3] = [
    ("", "block_count"),
    ("enc.", "block_count"),
    ("dec.", "decoder_block_count"),
];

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
    if metadata.get("").is_some() {
        let detail = "a key has an empty name, which llama.cpp refuses";
        return alone(Outcome::Failed, detail.into());
    }
    if tensors.is_empty() {
        return alone(Outcome::NotChecked, "the file has no tensors".into());
    }
    let is_other = |&kind: &&str| kind != "model" && !metadata.is_projector();
    if let Some(kind) = metadata.text(keys::TYPE).filter(is_other) {
        return alone(
            Outcome::NotChecked,
            format!("the file is of the type {kind}, not a model"),
        );
    }
    let mut objections = Objections::default();
    let mut misshapen = loadable::check_keys(metadata, tensors, &mut objections);
    let miscounts = STACKS.map(|stack| miscount(metadata, tensors, stack));
    let miscounts = miscounts.into_iter().flatten();
    (objections.0).extend(miscounts.map(|detail| (Outcome::Failed, detail)));

    // Several files may describe one runtime architecture; the closest one is the judge.
    let mut expectations = Expectation::all_for(metadata, library)?;
    for expected in &mut expectations {
        fuse_experts(expected, architecture, tensors);
    }
    let judged = expectations
        .iter()
        .map(|expected| Faults::find(expected, metadata, tensors));
    let faults = judged.min_by_key(Faults::distance);
    let described = match metadata.is_projector() {
        true => format!("the projector {}", projector_types(metadata).join(" with ")),
        false => architecture.into(),
    };
    let undescribed = faults.is_none().then_some(&described);
    let faults = faults.unwrap_or_default();

    let mut missing_keys = IndexSet::<String>::from_iter(faults.missing_keys);
    missing_keys.extend(loadable::required_keys(architecture));
    missing_keys.retain(|key| metadata.get(key).is_none());
    if !faults.misshapen.is_empty() {
        misshapen = faults.misshapen;
    }
    objections.add(
        Outcome::Failed,
        "missing key:",
        &Vec::from_iter(missing_keys),
    );
    objections.add(Outcome::Failed, "missing tensor:", &faults.missing);
    objections.add(Outcome::Failed, "wrong shape:", &misshapen);
    objections.add(
        Outcome::NotChecked,
        "no architecture file describes this",
        undescribed.as_slice(),
    );
    objections.add(
        Outcome::NotChecked,
        "no architecture file describes",
        &faults.unknown,
    );
    let passed = format!("{} tensors and their keys fit {described}", tensors.len());
    Ok(objections.into_findings(CHECK, passed))
}

/// Expects experts to be fused in the layers where the file has them so.
fn fuse_experts(expected: &mut Expectation, architecture: &str, tensors: &Shapes) {
    for &name in tensors.keys() {
        if let Some([gate, up]) = expert_halves(architecture, name)
            && let Some(mut fused) = expected.tensors.shift_remove(&gate)
        {
            expected.tensors.shift_remove(&up);
            if let Some([_, rows, _]) = fused.shape.as_deref_mut() {
                *rows *= 2;
            }
            expected.tensors.insert(name.into(), fused);
        }
    }
}

/// Holds for any architecture, described or not. Only T5 has more than the one stack.
fn miscount(metadata: &Metadata, tensors: &Shapes, (prefix, key): (&str, &str)) -> Option<String> {
    let count = |key| metadata.architecture_key(key).and_then(Value::as_u64);
    let layers = count(key).or(count("block_count"))?;
    if !prefix.is_empty() && !matches!(metadata.architecture(), Some("t5" | "t5encoder")) {
        return None;
    }
    let in_stack = tensors.keys().filter_map(|name| name.strip_prefix(prefix));
    let (last, _) = in_stack.filter_map(split_layer).max()?;
    (layers.checked_sub(1) != Some(last))
        .then(|| format!("{key} is {layers}, but the last layer's tensors are {prefix}blk.{last}"))
}

/// What a tensor is called within its layer, of the text model or of a projector's tower.
fn kind(name: &str) -> Option<&str> {
    let in_tower = name.strip_prefix("v.").or(name.strip_prefix("a."));
    split_layer(in_tower.unwrap_or(name)).map(|(_, kind)| kind)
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

        let is_variant = (faults.unknown.iter()).any(|name| !expected.ruled_out.contains(name));
        let kinds: HashSet<&str> = tensors.keys().filter_map(|name| kind(name)).collect();
        let is_mtp_only = Draft::of(metadata, tensors.keys().copied()) == Some(Draft::Mtp);
        let is_in_main_layer = |name| kind(name).is_some() && !metadata.is_in_mtp_layer(name);
        for (name, wanted) in &expected.tensors {
            match (tensors.get(name.as_str()), &wanted.shape) {
                (Some(found), Some(shape)) if squeezed(found) != squeezed(shape) => {
                    faults
                        .misshapen
                        .push(format!("{name} is {found:?}, the keys give {shape:?}"));
                }
                (None, _) if is_mtp_only && is_in_main_layer(name) => {}
                (None, _) if wanted.required => {
                    // A variant that no file describes has other tensors in their place throughout.
                    let replaced =
                        is_variant && kind(name).is_some_and(|kind| !kinds.contains(kind));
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
