//! Checks that a file has the keys and tensors that its source model calls for.

use std::collections::BTreeSet;

use super::{Finding, Objections, Outcome, Shapes, squeezed};
use crate::arch::{self, Need};
use crate::gguf::{Metadata, Value, keys::has_no_prefix};
use crate::model::{Model, split_layer};

const CHECK: &str = "source";

pub fn check_correspondence(file: &Metadata, tensors: &Shapes, source: &Model) -> Vec<Finding> {
    let mut objections = Objections::default();
    let (found, wanted) = (file.architecture(), source.metadata.architecture());
    if found == wanted {
        compare_keys(file, &source.metadata, &mut objections);
        compare_tensors(tensors, source, &mut objections);
    } else {
        let [found, wanted] = [found, wanted].map(|name| name.unwrap_or("unnamed"));
        objections.add(
            Outcome::Failed,
            "wrong architecture:",
            &[format!("{found}, not {wanted}")],
        );
    }
    objections.into_findings(
        CHECK,
        format!("keys, names and shapes follow {}", source.label),
    )
}

fn compare_keys(file: &Metadata, source: &Metadata, objections: &mut Objections) {
    let prefix = format!("{}.", source.architecture().unwrap_or_default());
    let both = file.architecture_keys().chain(source.architecture_keys());
    let keys: BTreeSet<&str> = both.map(|(key, _)| key).collect();
    let (mut wrong, mut harmless) = (Vec::new(), Vec::new());
    for key in keys {
        let (found, wanted) = (in_effect(key, file), in_effect(key, source));
        // Other converters write keys that the runtime does not read, and leave such keys out.
        let Some(wanted) = wanted else { continue };
        let need = arch::need_of(key);
        match found {
            Some(found) if same(&found, &wanted) => {}
            None if need == Need::Advisory => {}
            found => {
                let found = found.map_or("absent".into(), |value| value.to_string());
                // Publishers shorten or stretch the context on purpose.
                let is_harmless = need == Need::Advisory || key == "context_length";
                let list = if is_harmless {
                    &mut harmless
                } else {
                    &mut wrong
                };
                let prefix = if has_no_prefix(key) { "" } else { &prefix };
                list.push(format!(
                    "{prefix}{key} is {found}, the source gives {wanted}"
                ));
            }
        }
    }
    objections.add(Outcome::Failed, "wrong key:", &wrong);
    objections.add(Outcome::Warned, "changed key:", &harmless);
}

/// The value that the runtime works with.
fn in_effect(key: &str, metadata: &Metadata) -> Option<Value> {
    let stated = metadata.architecture_key(key);
    let number = |key| metadata.architecture_key(key).and_then(Value::as_u64);
    let is_yarn = metadata.architecture_key("rope.scaling.type") == Some(&"yarn".into());
    match key {
        // Prediction layers are counted, but not run.
        "block_count" => number(key).map(|_| metadata.mtp_layers().start.into()),
        // "none" differs from linear only if there is a factor for it to switch off.
        "rope.scaling.type" if metadata.architecture_key("rope.scaling.factor").is_none() => {
            arch::assumed_value(key, metadata)
        }
        "rope.scaling.original_context_length" if !is_yarn => None,
        _ => stated
            .cloned()
            .or_else(|| arch::assumed_value(key, metadata)),
    }
}

fn same(found: &Value, wanted: &Value) -> bool {
    match (found, wanted) {
        (Value::Array(by_layer), one) | (one, Value::Array(by_layer))
            if !matches!(one, Value::Array(_)) =>
        {
            by_layer.iter().all(|value| same(&value, one))
        }
        (Value::Array(found), Value::Array(wanted)) => {
            found.len() == wanted.len()
                && (found.iter().zip(wanted.iter())).all(|(a, b)| same(&a, &b))
        }
        // In a list, the runtime takes either for the other.
        (Value::Bool(flag), number) | (number, Value::Bool(flag)) if number.as_u64().is_some() => {
            number.as_u64() == Some(u64::from(*flag))
        }
        (Value::F32(a), Value::F32(b)) => (a - b).abs() <= 1e-5 * b.abs(),
        _ => found == wanted || found.as_u64().is_some_and(|n| Some(n) == wanted.as_u64()),
    }
}

fn compare_tensors(tensors: &Shapes, source: &Model, objections: &mut Objections) {
    let mut by_name = tensors.clone();
    let (mut missing, mut misshapen) = (Vec::new(), Vec::new());
    for tensor in &source.tensors {
        let (name, wanted) = (tensor.name.as_str(), tensor.data.shape());
        match by_name.swap_remove(name) {
            None => missing.push(name),
            Some(found) if squeezed(found) != squeezed(wanted) => {
                misshapen.push(format!("{name} is {found:?}, the source gives {wanted:?}"));
            }
            Some(_) => {}
        }
    }
    let layers = source
        .metadata
        .architecture_key("block_count")
        .and_then(Value::as_u64);
    let predicts = |name: &str| split_layer(name).is_some_and(|(layer, _)| Some(layer) >= layers);
    // A head that the source ties is compared with the embedding.
    let extra = by_name.into_keys().filter(|&name| name != arch::OUTPUT);
    let (unmatched, extra): (Vec<&str>, Vec<_>) = extra.partition(|name| predicts(name));
    objections.add(
        Outcome::NotChecked,
        "the source has no MTP layer with",
        &unmatched,
    );
    objections.add(Outcome::Failed, "missing tensor:", &missing);
    objections.add(Outcome::Failed, "wrong shape:", &misshapen);
    objections.add(
        Outcome::Failed,
        "the source has no",
        &Vec::from_iter(BTreeSet::from_iter(extra)),
    );
}
