//! Reads an architecture file backwards: what a GGUF's own keys say that it must hold.
//!
//! A key whose rule is a bare name, or has a `name`, gives that setting back. Whatever depends on a
//! setting that no key gives back is allowed, but not required.

use std::collections::HashSet;

use indexmap::IndexMap;

use super::key_values::to_dynamic;
use super::known_keys::{Need, assumed_value, need_of};
use super::mtp::MtpLayer;
use super::repeats::{Repeats, in_layer};
use super::schema::{Architecture, OneOrMore, TensorRule, WhenTied};
use super::scope::Scope;
use super::{Library, keys, projector};
use crate::error::Result;
use crate::gguf::{self, Metadata, Value};

pub struct Expectation {
    /// With the architecture's prefix.
    pub required_keys: Vec<String>,
    pub tensors: IndexMap<String, ExpectedTensor>,
    /// The tensors that the file has rules for, but that the keys leave no place for.
    pub ruled_out: HashSet<String>,
}

pub struct ExpectedTensor {
    pub required: bool,
    pub shape: Option<Vec<u64>>,
}

impl Expectation {
    /// One for each architecture file that could have written `metadata`.
    pub fn all_for(metadata: &Metadata, library: &Library) -> Result<Vec<Self>> {
        let name = metadata.architecture().unwrap_or_default();
        let mut files = library.for_runtime_name(name)?;
        if name == gguf::keys::PROJECTOR_ARCHITECTURE {
            let types = projector::projector_types(metadata);
            let is_used = |written: &String| types.contains(&written.as_str());
            files.retain(|file| projector::types_written_by(file).iter().any(is_used));
        }
        Ok(files
            .iter()
            .filter_map(|file| Self::new(file, name, metadata))
            .collect())
    }

    fn new(file: &Architecture, architecture: &str, metadata: &Metadata) -> Option<Self> {
        let scope = recover_settings(file, metadata);
        let repeats = Repeats::of(metadata).ok()?.without_mtp_layers(metadata);
        let (mut tensors, mut ruled_out) = (IndexMap::new(), HashSet::new());
        let mut add = |rules: &IndexMap<String, OneOrMore<TensorRule>>, scope: &Scope| {
            for (pattern, alternatives) in rules.iter().filter(|(_, it)| !it.gives_key()) {
                let layers = repeats.by_layer(pattern, &alternatives.0, scope);
                for (layer, alternatives) in layers.unwrap_or_default() {
                    let name = in_layer(pattern, layer);
                    match expect(&alternatives, &scope.with("layer", layer), repeats) {
                        Some(expected) => tensors.extend([(name, expected)]),
                        None => ruled_out.extend([name]),
                    }
                }
            }
        };
        add(&file.tensors, &scope);
        let numbers = metadata.mtp_layers();
        for number in numbers.clone().filter(|_| file.converts_mtp()) {
            let layer = MtpLayer::new(file, &scope, numbers.start, number - numbers.start);
            add(
                &layer.rules(file, repeats).unwrap_or_default(),
                &layer.scope,
            );
        }
        let of_keys = file.tensors.iter().filter(|(_, rules)| rules.gives_key());
        let required = file
            .keys
            .iter()
            .filter(|(_, rule)| scope.holds(rule.when.as_ref()) == Ok(true))
            .map(|(key, _)| key)
            .chain(of_keys.map(|(key, _)| key))
            .filter(|key| need_of(key) == Need::Required);
        Some(Self {
            required_keys: required
                .map(|key| keys::full_name(architecture, key))
                .collect(),
            tensors,
            ruled_out,
        })
    }
}

pub(super) fn recover_settings(file: &Architecture, metadata: &Metadata) -> Scope {
    let mut scope = Scope::default();
    if let Some(Value::Array(tokens)) = metadata.get(gguf::keys::tokenizer::TOKENS) {
        scope.set("vocab_size", tokens.len());
    }
    for (key, rule) in &file.keys {
        let setting = rule.value.0.trim();
        let is_bare_name = setting
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || c == '_');
        if is_bare_name && scope.get(setting).is_none() {
            let value = metadata.architecture_key(key).cloned();
            let value = value.or_else(|| assumed_value(key, metadata));
            if let Some(value) = value.as_ref().and_then(to_dynamic) {
                scope.set(setting, value);
            }
        }
    }
    keys::define_named(file, metadata, &mut scope);
    // Those that fail stay unknown.
    scope.define_absent(&file.values);
    scope
}

fn expect(alternatives: &[&TensorRule], scope: &Scope, repeats: Repeats) -> Option<ExpectedTensor> {
    let mut conditions = alternatives
        .iter()
        .map(|rule| (rule, scope.holds(rule.when.as_ref())));
    let (rule, holds) = conditions.find(|(_, holds)| *holds != Ok(false))?;
    let tensor = rule.without_sources(scope, repeats);
    Some(ExpectedTensor {
        required: holds.is_ok() && !rule.optional && rule.when_tied != Some(WhenTied::Omit),
        shape: tensor.ok().map(|tensor| tensor.shape().to_vec()),
    })
}
