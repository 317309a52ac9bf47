//! Reads the tensor rules backwards: the source weights that a GGUF model was made from.
//!
//! An adapter that was trained on those weights is merged into zeros of their shapes. The rules
//! then carry its changes over to the GGUF tensors. Only settings that the model's own keys give
//! back are used, never defaults, so a tensor that depends on any other has no sources here.

use std::collections::{BTreeMap, HashSet};

use indexmap::IndexMap;

use super::expectation::recover_settings;
use super::known_keys::{Need, need_of};
use super::repeats::{Repeats, in_layer, nth};
use super::schema::{Architecture, TensorRule, WhenTied};
use super::scope::Scope;
use super::value::Failure;
use super::{Library, OUTPUT};
use crate::error::Result;
use crate::gguf::Metadata;
use crate::source::{BaseModel, Checkpoint, Tensor};

pub struct Inverse {
    file: Architecture,
    scope: Scope,
    origins: IndexMap<String, Origin>,
    is_tied: bool,
}

/// How one GGUF tensor is made.
struct Origin {
    rule: TensorRule,
    layer: Option<u64>,
    sources: Vec<Source>,
}

/// One name in a rule's `from`.
struct Source {
    names: Vec<String>,
    shape: Vec<u64>,
    is_stacked: bool,
}

impl Inverse {
    /// One for each architecture file that could have written the model, the best fit first.
    pub fn all_for(
        metadata: &Metadata,
        tensors: &IndexMap<&str, &Tensor>,
        library: &Library,
    ) -> Result<Vec<Self>> {
        let files = library.for_runtime_name(metadata.architecture().unwrap_or_default())?;
        let all = files
            .into_iter()
            .filter_map(|file| Self::new(file, metadata, tensors));
        let mut all = Vec::from_iter(all);
        // GLM-4V has GLM-4's tensors in another order of rows, which only one more key shows.
        let key_fit = |inverse: &Self| -> i64 {
            let required = (inverse.file.keys.keys()).filter(|key| need_of(key) == Need::Required);
            let fit = |key: &String| metadata.architecture_key(key).map_or(-1, |_| 1);
            required.map(fit).sum()
        };
        all.sort_by_key(|inverse| std::cmp::Reverse((inverse.origins.len(), key_fit(inverse))));
        Ok(all)
    }

    fn new(file: Architecture, keys: &Metadata, tensors: &IndexMap<&str, &Tensor>) -> Option<Self> {
        let (scope, repeats) = (recover_settings(&file, keys), Repeats::of(keys).ok()?);
        let (mut origins, mut unusable) = (IndexMap::new(), HashSet::new());
        for (pattern, alternatives) in &file.tensors {
            let layers = repeats.by_layer(pattern, &alternatives.0, &scope);
            for (layer, mut rules) in layers.unwrap_or_default() {
                let (name, scope) = (in_layer(pattern, layer), scope.with("layer", layer));
                let Some(tensor) = tensors.get(&*name) else {
                    continue;
                };
                rules.retain(|rule| scope.holds(rule.when.as_ref()) != Ok(false));
                match Origin::find(&rules, layer, tensor.shape(), &scope, repeats) {
                    Some(origin) => drop(origins.insert(name, origin)),
                    None => {
                        let patterns = rules.iter().flat_map(|rule| &rule.from.0);
                        unusable.extend(patterns.map(|from| nth(&in_layer(from, layer), 0)));
                    }
                }
            }
        }
        // A change to a source must reach every tensor that is made from it.
        origins.retain(|_, origin| {
            !origin
                .sources
                .iter()
                .any(|s| unusable.contains(&s.names[0]))
        });
        Some(Self {
            file,
            scope,
            origins,
            is_tied: !tensors.contains_key(OUTPUT),
        })
    }

    /// Zeros for each source weight.
    pub fn blanks(&self) -> BTreeMap<String, Tensor> {
        let sources = self.origins.values().flat_map(|origin| &origin.sources);
        let blanks = sources.flat_map(|Source { names, shape, .. }| {
            (names.iter())
                .filter_map(|name| Some((name.clone(), Tensor::zeros(shape.clone()).ok()?)))
        });
        blanks.collect()
    }

    pub fn base_model(&self) -> BaseModel<'_> {
        let dropped = self
            .file
            .drop
            .iter()
            .filter(|(_, rule)| rule.when.is_none());
        let starts = dropped.filter_map(|(pattern, _)| pattern.strip_suffix('*'));
        BaseModel {
            left_out: starts.filter(|start| !start.is_empty()).collect(),
            ..self.file.base_model(self.is_tied)
        }
    }

    /// Whether the head may be a mere copy of the embedding, which the runtime needs if it is tied.
    pub fn may_hide_a_tie(&self) -> bool {
        (self.origins.get(OUTPUT)).is_some_and(|head| head.rule.when_tied == Some(WhenTied::Copy))
    }

    /// The GGUF tensors, from a checkpoint that has every name in `blanks`.
    pub fn tensors(&self, checkpoint: &Checkpoint) -> Result<IndexMap<String, Tensor>> {
        let make = |(name, origin): (&String, &Origin)| {
            let faulty = |failure: Failure| self.file.error(format!("tensor {name}: {failure}"));
            let sources = origin.sources.iter().map(|source| {
                let parts = source.names.iter().map(|name| checkpoint.tensor(name));
                let mut parts = parts.collect::<Result<Vec<_>>>()?;
                match source.is_stacked {
                    true => Tensor::stack(&parts).map_err(faulty),
                    false => Ok(parts.remove(0)),
                }
            });
            let scope = self.scope.with("layer", origin.layer);
            let tensor = origin
                .rule
                .apply_ops(sources.collect::<Result<_>>()?, &scope);
            Ok((name.clone(), tensor.map_err(faulty)?))
        };
        self.origins.iter().map(make).collect()
    }
}

impl Origin {
    /// The first rule that gives `shape`, unless another might apply to the same source.
    fn find(
        rules: &[&TensorRule],
        layer: Option<u64>,
        shape: &[u64],
        scope: &Scope,
        repeats: Repeats,
    ) -> Option<Self> {
        let source_shapes = |rule: &TensorRule| match rule.without_sources(scope, repeats) {
            _ if rule.from.0.is_empty() => None,
            Ok(made) => rule
                .source_shapes(scope)
                .ok()
                .filter(|_| made.shape() == shape),
            // A tensor that is taken as it is shows its source's shape, whatever the settings.
            Err(_) => {
                let is_single = repeats.stack_len(&rule.from.0[0], rule, scope) == Ok(None);
                (is_single && rule.ops.is_none()).then(|| vec![shape.to_vec()])
            }
        };
        let (rule, shapes) = rules
            .iter()
            .find_map(|&rule| Some((rule, source_shapes(rule)?)))?;
        let is_rival = |other: &&TensorRule| other.from.0 == rule.from.0 && other.ops != rule.ops;
        if scope.holds(rule.when.as_ref()).is_err() && rules.iter().any(is_rival) {
            return None;
        }
        let sources = rule.from.0.iter().zip(shapes).map(|(pattern, shape)| {
            let count = repeats.stack_len(pattern, rule, scope).ok()?;
            let names = (0..count.unwrap_or(1)).map(|index| nth(&in_layer(pattern, layer), index));
            Some(Source {
                names: names.collect(),
                shape,
                is_stacked: count.is_some(),
            })
        });
        Some(Self {
            sources: sources.collect::<Option<_>>()?,
            rule: rule.clone(),
            layer,
        })
    }
}
