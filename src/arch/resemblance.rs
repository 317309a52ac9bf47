//! How well an architecture file's rules suit a checkpoint, by the names of its tensors alone.

use std::collections::BTreeSet;

use super::schema::{Architecture, TensorRule};
use crate::source::save::bare_name;

/// The kinds of tensor that only one side has: those that no rule reads, and those that a rule
/// needs and does not find. Zero means that the names agree.
pub fn mismatches(file: &Architecture, tensor_names: &[String]) -> usize {
    let kind = |name: &str| without_numbers(&bare_name(name, file.base_prefix.as_deref()));
    let present: BTreeSet<String> = tensor_names.iter().map(|name| kind(name)).collect();
    let rules = || file.tensors.values().map(|alternatives| &alternatives.0);
    let sources = rules().flatten().flat_map(|rule| &rule.from.0);
    let read: BTreeSet<String> = sources.map(|name| kind(name)).collect();

    // A guarded rule such as `*.bias` is no sign that the family has that tensor.
    let drops = file.drop.iter().filter(|(_, rule)| !rule.if_zero);
    let drops = Vec::from_iter(drops.map(|(pattern, _)| kind(pattern)));
    let is_dropped = |name: &String| {
        let covers = |pattern: &String| pattern.split('*').all(|piece| name.contains(piece));
        drops.iter().any(covers)
    };
    let unread = present.difference(&read).filter(|name| !is_dropped(name));

    let is_found = |rule: &TensorRule| rule.from.0.iter().all(|name| present.contains(&kind(name)));
    let is_needed = |rule: &TensorRule| {
        rule.when.is_none() && rule.layers.is_none() && rule.when_tied.is_none() && !rule.optional
    };
    let missing =
        rules().filter(|rules| rules.iter().any(is_needed) && !rules.iter().any(is_found));
    unread.count() + missing.count()
}

/// The numbers of layers and experts, and the placeholders for them, all become `#`.
fn without_numbers(name: &str) -> String {
    let is_number = |part: &str| part.starts_with('{') || part.parse::<u64>().is_ok();
    let parts = name.split('.');
    Vec::from_iter(parts.map(|part| if is_number(part) { "#" } else { part })).join(".")
}
