//! A model's sizes as llama.cpp reads them from its keys, with its defaults.

use crate::gguf::{Metadata, Value};

/// Wide enough for any product of keys that a shape holds.
pub type Size = u128;

pub struct Hyperparameters<'a> {
    pub metadata: &'a Metadata,
    pub architecture: &'a str,
    /// Without the prediction layers, which are not run.
    pub layers: Vec<Layer>,
}

pub struct Layer {
    pub heads: Size,
    pub kv_heads: Size,
    pub key_length: Size,
    pub value_length: Size,
    pub rotary_length: Size,
    pub feed_forward_length: Size,
    pub experts_used: Size,
    /// 0 if the file does not say.
    pub expert_length: Size,
    /// Whether it takes its head sizes from the keys that end in `_swa`.
    pub slides: bool,
}

impl Layer {
    /// What the keys of its head sizes end in.
    pub fn suffix(&self) -> &'static str {
        if self.slides { "_swa" } else { "" }
    }
}

impl<'a> Hyperparameters<'a> {
    /// `block_count` must be within its limit.
    pub fn of(metadata: &'a Metadata) -> Self {
        let mut model = Self {
            metadata,
            architecture: metadata.architecture().unwrap_or_default(),
            layers: Vec::new(),
        };
        let count = (model.size("block_count")).saturating_sub(model.size("nextn_predict_layers"));
        model.layers = (0..count as usize).map(|i| model.layer(i)).collect();
        model
    }

    pub fn is(&self, architectures: &[&str]) -> bool {
        architectures.contains(&self.architecture)
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        self.metadata.architecture_key(key)
    }

    /// 0 if the key is absent.
    pub fn size(&self, key: &str) -> Size {
        self.in_layer(key, 0).unwrap_or(0)
    }

    /// The lengths of a head's query and value. Latent attention has keys of its own for them.
    pub fn head_lengths(&self, layer: &Layer) -> [Size; 2] {
        let latent = || ["attention.key_length_mla", "attention.value_length_mla"];
        let latent = self.has_latent_attention().then(latent);
        let latent = latent.map(|keys| keys.map(|key| self.size(key)));
        (latent.filter(|lengths| !lengths.contains(&0)))
            .unwrap_or([layer.key_length, layer.value_length])
    }

    pub fn has_latent_attention(&self) -> bool {
        self.is(&[
            "deepseek2",
            "deepseek32",
            "glm-dsa",
            "kimi-linear",
            "mistral4",
        ])
    }

    pub fn has_delta_net(&self) -> bool {
        self.is(&["qwen35", "qwen35moe", "qwen3next"])
    }

    fn in_layer(&self, key: &str, layer: usize) -> Option<Size> {
        let number = |value: &Value| match value {
            Value::Bool(flag) => Some(Size::from(*flag)),
            _ => value.as_u64().map(Size::from),
        };
        match self.get(key)? {
            Value::Array(by_layer) => number(&by_layer.get(layer)?),
            value => number(value),
        }
    }

    fn layer(&self, index: usize) -> Layer {
        let stated = |key: &str| self.in_layer(key, index);
        let slides = self.slides(index);
        let head_size = |key: &str| {
            let sliding = slides.then(|| stated(&format!("{key}_swa")));
            sliding.flatten().or(stated(key))
        };
        let usual = (self.size("embedding_length")).checked_div(self.size("attention.head_count"));
        let heads = stated("attention.head_count").unwrap_or(0);
        let full_key_length = stated("attention.key_length").or(usual);
        Layer {
            heads,
            kv_heads: stated("attention.head_count_kv").unwrap_or(heads),
            key_length: head_size("attention.key_length").or(usual).unwrap_or(0),
            value_length: head_size("attention.value_length").or(usual).unwrap_or(0),
            rotary_length: (head_size("rope.dimension_count").or(full_key_length)).unwrap_or(0),
            feed_forward_length: stated("feed_forward_length").unwrap_or(0),
            experts_used: stated("expert_used_count").unwrap_or(0),
            expert_length: stated("expert_feed_forward_length").unwrap_or(0),
            slides,
        }
    }

    /// Only Gemma 4 gives its sliding layers other sizes, and it lists them.
    fn slides(&self, layer: usize) -> bool {
        let pattern = "attention.sliding_window_pattern";
        self.is(&["gemma4"]) && self.in_layer(pattern, layer).is_some_and(|flag| flag != 0)
    }
}
