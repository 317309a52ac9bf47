//! A decoder's settings, from a GGUF's keys and the shapes of its tensors.

use super::experts::Routing;
use super::family::{FAMILIES, Family};
use super::inventory;
use super::keys::Keys;
use super::names::{EMBEDDING, HEAD, split_layer};
use super::refusals::{misfit, unsupported};
use super::rope::Rope;
use super::weights::{StoredWeights, Weights};
use crate::error::Result;
use crate::gguf::{Metadata, Value};

pub struct Decoder {
    /// What messages call the model.
    pub label: String,
    pub layer_count: usize,
    pub width: usize,
    pub vocabulary_len: usize,
    /// The longest text that the model was trained on.
    pub context_len: usize,
    /// The name of the matrix that gives the logits: the embedding, if it is tied.
    pub head: &'static str,
    pub(super) family: &'static Family,
    pub(super) heads: Heads,
    pub(super) norm_epsilon: f32,
    pub(super) routing: Option<Routing>,
    pub(super) logit_scale: f32,
    pub(super) logit_cap: Option<f32>,
    /// Of the layers that see the whole text, then of the others.
    ropes: [Option<Rope>; 2],
    /// The window, and how many layers go to one without it.
    sliding: Option<(usize, u64)>,
}

#[derive(Clone, Copy)]
pub(super) struct Heads {
    pub queries: usize,
    pub keys: usize,
    pub len: usize,
    /// Of the products of queries and keys.
    pub scale: f32,
}

impl Decoder {
    /// Reads no weights but the rope's factors. `longest` is the most tokens that a sequence will
    /// have, on which those can depend.
    pub fn new(
        label: &str,
        metadata: &Metadata,
        weights: &StoredWeights,
        longest: usize,
    ) -> Result<Self> {
        let family = family_of(label, metadata)?;
        let keys = Keys { label, metadata };
        let Some(&[vocabulary_len @ (1..), width @ (1..)]) = weights.shape(EMBEDDING) else {
            return Err(misfit(label, format!("it has no matrix {EMBEDDING}")));
        };
        let layer_count = layer_count(&keys, weights)?;
        inventory::refuse_unknown(label, weights, layer_count)?;
        inventory::refuse_missing(label, weights, family, layer_count)?;

        let width = width as usize;
        let heads = Heads::new(&keys, family, width, layer_count)?;
        let context_len = keys.required("context_length")?;
        let window = keys.count("attention.sliding_window");
        let period = |usual| {
            keys.integer("attention.sliding_window_pattern")
                .unwrap_or(usual)
        };
        let rope = Rope::new(&keys, family, heads.len, weights, longest)?;
        let ropes = ropes(&keys, family, rope)?;
        let epsilon_key = match family.centres {
            true => "attention.layer_norm_epsilon",
            false => "attention.layer_norm_rms_epsilon",
        };
        Ok(Self {
            label: label.into(),
            layer_count,
            width,
            vocabulary_len: vocabulary_len as usize,
            context_len,
            head: weights.shape(HEAD).map_or(EMBEDDING, |_| HEAD),
            family,
            heads,
            norm_epsilon: keys
                .number(epsilon_key)
                .ok_or_else(|| keys.bad(epsilon_key))?,
            routing: Routing::new(&keys, family)?,
            logit_scale: keys.positive("logit_scale").unwrap_or(1.0),
            logit_cap: keys.positive("final_logit_softcapping"),
            ropes,
            sliding: window.zip(family.sliding.map(|sliding| period(sliding.period))),
        })
    }

    /// Refuses an architecture that has no forward pass, from its name alone.
    pub fn require_support(label: &str, metadata: &Metadata) -> Result<()> {
        family_of(label, metadata).map(drop)
    }

    /// How many tokens, itself included, a token sees in this layer. `None` means all before it.
    pub(super) fn window(&self, layer: usize) -> Option<usize> {
        let (window, period) = self.sliding?;
        (!(layer as u64 + 1).is_multiple_of(period)).then_some(window)
    }

    pub(super) fn rope(&self, layer: usize) -> Option<&Rope> {
        self.ropes[usize::from(self.window(layer).is_some())].as_ref()
    }

    /// The share of a layer's experts that one token uses.
    pub(super) fn expert_share(&self) -> f64 {
        self.routing.as_ref().map_or(1.0, Routing::share)
    }
}

impl Heads {
    fn new(keys: &Keys, family: &Family, width: usize, layer_count: usize) -> Result<Self> {
        let queries = keys.required("attention.head_count")?;
        let key_heads = keys.count("attention.head_count_kv").unwrap_or(queries);
        let len = keys
            .count("attention.key_length")
            .unwrap_or(width / queries);
        if len == 0 || !queries.is_multiple_of(key_heads) {
            return Err(keys.bad("attention.head_count"));
        }
        // No key holds this, so llama.cpp knows Gemma 3 27B by its depth.
        let scaled_by = match (family.name, layer_count) {
            ("gemma3", 62) => width / queries,
            _ => len,
        };
        let usual = (scaled_by as f32).sqrt().recip();
        Ok(Self {
            queries,
            keys: key_heads,
            len,
            scale: keys.positive("attention.scale").unwrap_or(usual),
        })
    }
}

/// Without the layers that predict further tokens, which a file need not hold.
fn layer_count(keys: &Keys, weights: &StoredWeights) -> Result<usize> {
    let block_count = keys.required("block_count")?;
    let count = block_count.saturating_sub(keys.count("nextn_predict_layers").unwrap_or(0));
    let layers = (weights.tensors.keys()).filter_map(|name| split_layer(name).0);
    match layers.max() {
        Some(last) if count > 0 && (count - 1..block_count).contains(&last) => Ok(count),
        _ => Err(keys.bad("block_count")),
    }
}

fn ropes(keys: &Keys, family: &Family, rope: Option<Rope>) -> Result<[Option<Rope>; 2]> {
    match family.sliding {
        None => Ok([rope, None]),
        Some(sliding) if sliding.own_rope => {
            let own = rope.as_ref().map(|rope| rope.for_sliding_layers(keys));
            Ok([rope, own])
        }
        Some(_) => keys
            .required("attention.sliding_window")
            .map(|_| [None, rope]),
    }
}

fn family_of(label: &str, metadata: &Metadata) -> Result<&'static Family> {
    let name = metadata.architecture().unwrap_or("(none)");
    if metadata.architecture_key("attention.causal") == Some(&Value::Bool(false)) {
        return Err(unsupported(label, "attention in both directions".into()));
    }
    let family = FAMILIES.iter().find(|family| family.name == name);
    family.ok_or_else(|| unsupported(label, format!("the architecture {name}")))
}
