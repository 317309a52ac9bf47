//! A decoder's settings, from a GGUF's keys and the shapes of its tensors.

use super::experts::Routing;
use super::family::{FAMILIES, Family};
use super::rope::Rope;
use super::weights::{StoredWeights, Weights};
use super::{EMBEDDING, HEAD};
use crate::error::{Error, Result, abridged};
use crate::gguf::{Metadata, Value};

/// What follows `blk.N.` or begins a name, before `.weight` or `.bias`. A model with any other
/// tensor does something that this decoder does not.
const KNOWN_TENSORS: &str = "token_embd position_embd output_norm output cls.output \
    rope_freqs rope_factors_long rope_factors_short \
    attn_norm attn_qkv attn_q attn_k attn_v attn_q_norm attn_k_norm attn_output post_attention_norm \
    ffn_norm ffn_gate ffn_up ffn_down post_ffw_norm ffn_gate_inp exp_probs_b \
    ffn_gate_exps ffn_up_exps ffn_down_exps ffn_gate_shexp ffn_up_shexp ffn_down_shexp";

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

/// The keys under the architecture's prefix.
pub(super) struct Keys<'a> {
    label: &'a str,
    metadata: &'a Metadata,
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
        let spare_layers = keys.count("nextn_predict_layers").unwrap_or(0);
        let block_count = keys.required("block_count")?;
        let layer_count = block_count.saturating_sub(spare_layers);
        let last = weights
            .tensors
            .keys()
            .filter_map(|name| split_layer(name).0)
            .max();
        if layer_count == 0
            || !last.is_some_and(|last| (layer_count - 1..block_count).contains(&last))
        {
            return Err(keys.bad("block_count"));
        }
        refuse_unknown_tensors(label, weights, layer_count)?;

        let width = width as usize;
        let heads = Heads::new(&keys, family, width, layer_count)?;
        let context_len = keys.required("context_length")?;
        let window = keys.count("attention.sliding_window");
        let period = |usual| {
            keys.integer("attention.sliding_window_pattern")
                .unwrap_or(usual)
        };
        let rope = Rope::new(&keys, family, heads.len, weights, longest)?;
        let ropes = match family.sliding {
            Some(sliding) if sliding.own_rope => {
                let own = rope.as_ref().map(|rope| rope.for_sliding_layers(&keys));
                [rope, own]
            }
            Some(_) if window.is_none() => return Err(keys.bad("attention.sliding_window")),
            Some(_) => [None, rope],
            None => [rope, None],
        };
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

impl Keys<'_> {
    /// Far past any real count, and small enough that a product of two cannot overflow.
    const MAX_COUNT: u64 = 1 << 30;

    pub fn get(&self, key: &str) -> Option<&Value> {
        self.metadata.architecture_key(key)
    }

    pub fn integer(&self, key: &str) -> Option<u64> {
        self.get(key)?.as_u64()
    }

    /// Zero counts as absent.
    pub fn count(&self, key: &str) -> Option<usize> {
        let count = self.integer(key).filter(|&count| count > 0)?;
        Some(count.min(Self::MAX_COUNT) as usize)
    }

    pub fn required(&self, key: &str) -> Result<usize> {
        self.count(key).ok_or_else(|| self.bad(key))
    }

    pub fn number(&self, key: &str) -> Option<f32> {
        match self.get(key)? {
            Value::F32(number) => Some(*number),
            _ => None,
        }
    }

    /// Zero counts as absent.
    pub fn positive(&self, key: &str) -> Option<f32> {
        self.number(key).filter(|&number| number > 0.0)
    }

    pub fn bad(&self, key: &str) -> Error {
        misfit(
            self.label,
            format!("its key {key} is missing, or does not fit the model"),
        )
    }
}

pub(super) fn misfit(label: &str, cause: String) -> Error {
    let remedy = "Run `convert verify` on the file, and convert the model again.";
    Error::invalid(label, cause, remedy)
}

fn unsupported(label: &str, what: String) -> Error {
    let names = Vec::from_iter(FAMILIES.iter().map(|family| family.name)).join(", ");
    Error::invalid(
        label,
        format!("the built-in forward pass does not cover {what}; it runs {names}"),
        "Run the model in llama.cpp. To quantize it well, make a matrix with llama-imatrix and pass it with --imatrix.",
    )
}

fn family_of(label: &str, metadata: &Metadata) -> Result<&'static Family> {
    let name = metadata.architecture().unwrap_or("(none)");
    if metadata.architecture_key("attention.causal") == Some(&Value::Bool(false)) {
        return Err(unsupported(label, "attention in both directions".into()));
    }
    let family = FAMILIES.iter().find(|family| family.name == name);
    family.ok_or_else(|| unsupported(label, format!("the architecture {name}")))
}

/// A tensor's layer, if it has one, and the rest of its name.
fn split_layer(name: &str) -> (Option<usize>, &str) {
    let parts = name
        .strip_prefix("blk.")
        .and_then(|rest| rest.split_once('.'));
    parts.map_or((None, name), |(layer, rest)| (layer.parse().ok(), rest))
}

fn refuse_unknown_tensors(label: &str, weights: &StoredWeights, layer_count: usize) -> Result<()> {
    let is_known = |name: &str| {
        let (layer, rest) = split_layer(name);
        let stem = rest.strip_suffix(".weight").or(rest.strip_suffix(".bias"));
        // Layers past the count predict further tokens, and are not run.
        layer.is_some_and(|layer| layer >= layer_count)
            || KNOWN_TENSORS.split(' ').any(|known| Some(known) == stem)
    };
    let unknown = Vec::from_iter(weights.tensors.keys().filter(|name| !is_known(name)));
    match unknown.is_empty() {
        true => Ok(()),
        false => Err(unsupported(
            label,
            format!("the tensors {}", abridged(unknown)),
        )),
    }
}
