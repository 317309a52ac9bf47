//! Multi-token prediction (MTP) layers, which a file maps by its rules for the model's own layers.
//!
//! They are mapped in a pass of their own, so that the rest of the model is the same without them.

use indexmap::IndexMap;
use minijinja::Value;

use super::Converter;
use super::guards::Guards;
use super::keys;
use super::mapping::Mapping;
use super::names::SourceNames;
use super::repeats::{LAYER, Repeats, block_count, in_layer};
use super::schema::{Architecture, DropRule, Expression, KeyRule, MtpForm, OneOrMore, TensorRule};
use super::scope::Scope;
use super::value::{Failure, whole_number};
use crate::error::Result;
use crate::gguf::Metadata;
use crate::gguf::keys::MTP_LAYER_COUNT;
use crate::source::{Checkpoint, Tensor};

/// Published models have up to three.
const MAX_MTP_LAYERS: u64 = 16;
const SOURCE: &str = "mtp_source";
const COUNT: &str = "mtp_count";

/// What a model gains with its prediction layers.
pub struct MtpLayers {
    /// The keys that are new or changed.
    pub keys: Metadata,
    pub tensors: IndexMap<String, Tensor>,
    pub guards: Guards,
}

/// One prediction layer, as an architecture file sees it.
pub(super) struct MtpLayer {
    /// Its place among the file's blocks.
    number: u64,
    /// With `[mtp_values]`, except those that could not be evaluated.
    pub scope: Scope,
    failures: Vec<Failure>,
}

impl MtpLayer {
    pub fn new(file: &Architecture, scope: &Scope, main_layers: u64, index: u64) -> Self {
        let number = main_layers + index;
        let mut scope = scope.with("layer", number);
        scope.set("mtp_index", index);
        Self {
            failures: scope.define(&file.mtp_values),
            number,
            scope,
        }
    }

    /// What the names of its tensors begin with in the checkpoint.
    fn source(&self) -> Option<&str> {
        self.scope.get(SOURCE)?.as_str()
    }

    /// The file's rules for a layer and its `[mtp_tensors]`, with this layer's names filled in.
    pub fn rules(
        &self,
        file: &Architecture,
        repeats: Repeats,
    ) -> Result<IndexMap<String, OneOrMore<TensorRule>>, Failure> {
        let model_layer = whole_number(&self.scope.evaluate("layer")?)?;
        let moved = |name: &String| match name.split_once(LAYER) {
            Some((_, rest)) => format!("{}{rest}", self.source().unwrap_or_default()),
            None => name.clone(),
        };
        let usual = file.tensors.iter().filter(|(name, _)| name.contains(LAYER));
        let mut all = IndexMap::new();
        for (pattern, alternatives) in usual.chain(&file.mtp_tensors) {
            let mut rules = Vec::new();
            for rule in &alternatives.0 {
                let stated = || repeats.layers_of(pattern, rule.layers.as_ref(), &self.scope);
                if rule.layers.is_none() || stated()?.contains(&Some(model_layer)) {
                    rules.push(TensorRule {
                        from: OneOrMore(rule.from.0.iter().map(moved).collect()),
                        layers: Some(Expression(format!("[{model_layer}]"))),
                        ..rule.clone()
                    });
                }
            }
            all.insert(in_layer(pattern, Some(self.number)), OneOrMore(rules));
        }
        Ok(all)
    }
}

impl Architecture {
    pub(super) fn converts_mtp(&self) -> bool {
        self.mtp.as_ref().is_some_and(|forms| !forms.is_empty())
            && self.mtp_values.contains_key(SOURCE)
    }
}

impl Converter {
    pub fn offers_mtp(&self, form: MtpForm) -> bool {
        self.file.converts_mtp() && self.file.mtp.iter().flatten().any(|&it| it == form)
    }

    /// Whether the model gives embeddings, for which nothing is drafted.
    pub fn is_embedder(&self) -> bool {
        self.scope.get("is_embedder").is_some_and(Value::is_true)
    }

    /// How many prediction layers the config announces, and how many the checkpoint has.
    pub fn count_mtp_layers(&self, checkpoint: &Checkpoint, keys: &Metadata) -> Result<[u64; 2]> {
        let announced = match self.mtp_layer(keys, 0)?.scope.get(COUNT) {
            Some(count) if count.is_true() => whole_number(count)
                .map_err(|failure| self.bad_config(format!("{COUNT}: {failure}")))?,
            _ => 0,
        };
        let most = match announced {
            0 => MAX_MTP_LAYERS,
            _ => announced.min(MAX_MTP_LAYERS),
        };
        let names = SourceNames::new(checkpoint, self.file.base_prefix.as_deref())?;
        let is_stored = |source: &str| names.has_any(&format!("{source}.*"));
        let mut stored = 0;
        while stored < most && (self.mtp_layer(keys, stored)?.source()).is_some_and(is_stored) {
            stored += 1;
        }
        Ok([announced, stored])
    }

    /// `keys` are those of the model without these layers.
    pub fn mtp_layers(
        &self,
        checkpoint: &Checkpoint,
        keys: &Metadata,
        count: u64,
    ) -> Result<MtpLayers> {
        let layers = (0..count).map(|index| self.mtp_layer(keys, index));
        let layers = layers.collect::<Result<Vec<_>>>()?;
        let bad_config = |failure| self.bad_config(failure);
        let mut mapped = MtpLayers {
            keys: self.mtp_keys(keys, &layers).map_err(bad_config)?,
            tensors: IndexMap::new(),
            guards: Guards::default(),
        };
        let mut all_keys = keys.clone();
        all_keys.extend(mapped.keys.clone());
        let repeats = Repeats::of(keys).map_err(bad_config)?;
        let mut scope = self.scope.clone();
        keys::define_named(&self.file, &all_keys, &mut scope);
        for index in 0..count {
            let layer = MtpLayer::new(&self.file, &scope, block_count(keys), index);
            let mut file = self.file.clone();
            file.tensors = layer.rules(&self.file, repeats).map_err(bad_config)?;
            // The others are for the main model, and one of them leaves these very layers out.
            file.drop.retain(|pattern, _| pattern.starts_with('*'));
            let mut names = SourceNames::new(checkpoint, file.base_prefix.as_deref())?;
            names.ignore_all_but(&[format!("{}.*", layer.source().unwrap_or_default())]);
            let mut mapping = Mapping {
                file: &file,
                scope: &layer.scope,
                repeats,
                names,
                guards: Guards::default(),
            };
            mapped.tensors.extend(mapping.run()?);
            mapped.guards.extend(mapping.guards);
        }
        Ok(mapped)
    }

    /// For the embedding, the final norm and the head alone, which prediction layers share.
    pub fn without_layers(&self) -> Self {
        let mut shared = self.clone();
        shared.file.tensors.retain(|name, _| !name.contains(LAYER));
        shared.file.drop.insert("*".into(), DropRule::default());
        shared
    }

    fn mtp_layer(&self, keys: &Metadata, index: u64) -> Result<MtpLayer> {
        let layer = MtpLayer::new(&self.file, &self.scope, block_count(keys), index);
        match layer.failures.first() {
            Some(failure) => Err(self.bad_config(failure.clone())),
            None => Ok(layer),
        }
    }

    /// The counts, a value for these layers in each key that is found by layer, and `[mtp_keys]`.
    fn mtp_keys(&self, main: &Metadata, layers: &[MtpLayer]) -> Result<Metadata, Failure> {
        let (main_layers, count) = (block_count(main), layers.len() as u64);
        let full_name = |key| keys::full_name(main.architecture().unwrap_or_default(), key);
        let mut changed = Metadata::default();
        changed.set(full_name("block_count"), (main_layers + count) as u32);
        changed.set(full_name(MTP_LAYER_COUNT), count as u32);
        let scope = self.scope.with(COUNT, count);
        let mut write = |key, rule: &KeyRule, scope: &Scope| -> Result<(), Failure> {
            if let Some(value) = keys::evaluate(key, rule, scope, main_layers + count)? {
                changed.set(full_name(key), value);
            }
            Ok(())
        };
        for (key, rule) in &self.file.keys {
            let is_written = main.architecture_key(key).is_some();
            if !rule.per_layer || !is_written || self.file.mtp_keys.contains_key(key) {
                continue;
            }
            let own = (0..main_layers).map(|layer| scope.with("layer", layer));
            let scopes = own.chain(layers.iter().map(|layer| layer.scope.clone()));
            let values = scopes.map(|scope| scope.evaluate(&rule.value.0));
            let values = values.collect::<Result<Vec<Value>, _>>()?;
            let listed = KeyRule {
                value: Expression("listed[layer]".into()),
                ..rule.clone()
            };
            write(key, &listed, &scope.with("listed", values))?;
        }
        for (key, rule) in &self.file.mtp_keys {
            write(key, rule, &scope)?;
        }
        Ok(changed)
    }
}
