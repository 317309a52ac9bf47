//! Removes layers from a model, and renumbers the rest.

use std::collections::BTreeSet;

use crate::error::{Error, Result, abridged};
use crate::gguf::{Metadata, Value, keys};
use crate::model::{Model, split_layer};
use crate::report::Reporter;

/// Returns the earlier name of each tensor that is left.
pub fn prune(
    model: &mut Model,
    layers: &BTreeSet<u64>,
    reporter: &dyn Reporter,
) -> Result<Vec<String>> {
    let is_kept = |name: &str| split_layer(name).is_none_or(|(layer, _)| !layers.contains(&layer));
    if !layers.is_empty() {
        shorten_keys(model, layers)?;
        warn_of_shifted_pattern(&model.metadata, layers, reporter);
    }
    model.tensors.retain(|tensor| is_kept(&tensor.name));
    let rename = |name: &mut String| match split_layer(name) {
        Some((layer, rest)) if !layers.is_empty() => {
            let renumbered = layer - layers.range(..layer).count() as u64;
            std::mem::replace(name, format!("blk.{renumbered}.{rest}"))
        }
        _ => name.clone(),
    };
    Ok(model
        .tensors
        .iter_mut()
        .map(|tensor| &mut tensor.name)
        .map(rename)
        .collect())
}

/// Unless a key lists each layer's kind, the runtime derives it from the layer's number.
fn warn_of_shifted_pattern(pruned: &Metadata, layers: &BTreeSet<u64>, reporter: &dyn Reporter) {
    let key = |name| pruned.architecture_key(name);
    let is_listed = matches!(
        key("attention.sliding_window_pattern"),
        Some(Value::Array(_))
    );
    let alternates = key("attention.sliding_window")
        .or(key("full_attention_interval"))
        .is_some();
    let renumbers = layers.first().copied() < key("block_count").and_then(Value::as_u64);
    if alternates && renumbers && !is_listed {
        reporter.warn(
            "llama.cpp may derive each layer's kind of attention from its number; unless whole \
             repeats of the pattern are pruned, later layers will get the wrong kind",
        );
    }
}

fn shorten_keys(model: &mut Model, layers: &BTreeSet<u64>) -> Result<()> {
    let metadata = &mut model.metadata;
    let prefix = format!("{}.", metadata.architecture().unwrap_or_default());
    let number = |key: &str| metadata.integer(&format!("{prefix}{key}"));
    let (count, dense) = (
        number("block_count").unwrap_or(0),
        number("leading_dense_block_count"),
    );
    if layers.last().is_some_and(|&last| last >= count) || layers.len() as u64 == count {
        return Err(Error::invalid(
            &model.label,
            format!(
                "it has {count} layers, so {} cannot be pruned",
                abridged(layers)
            ),
            "Number the layers from 0, and leave at least one.",
        ));
    }
    let remaining =
        |before: u64| Value::from((before - layers.range(..before).count() as u64) as u32);
    let mut changes = vec![(format!("{prefix}block_count"), remaining(count))];
    changes.extend(dense.map(|n| (format!("{prefix}leading_dense_block_count"), remaining(n))));
    let (mtp_key, mtp_layers) = (
        format!("{prefix}{}", keys::MTP_LAYER_COUNT),
        metadata.mtp_layers(),
    );
    let mtp_left = mtp_layers.clone().count() - layers.range(mtp_layers.clone()).count();
    for (key, value) in metadata.iter().filter(|(key, _)| key.starts_with(&prefix)) {
        // The sections of multimodal rope are four numbers, however many layers there are.
        if let Value::Array(by_layer) = value
            && by_layer.len() as u64 == count
            && !key.ends_with("dimension_sections")
        {
            let kept = by_layer.filtered(|layer| !layers.contains(&(layer as u64)));
            changes.push((key.into(), Value::Array(kept)));
        }
    }
    for (key, value) in changes {
        metadata.set(key, value);
    }
    if mtp_left > 0 {
        metadata.set(mtp_key, mtp_left as u32);
    } else if !mtp_layers.is_empty() {
        metadata.remove(&mtp_key);
    }
    Ok(())
}
