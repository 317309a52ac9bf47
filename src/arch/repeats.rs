//! The placeholders in tensors' names, which repeat a rule for each layer or expert.

use std::collections::BTreeMap;

use super::schema::{Expression, TensorRule};
use super::scope::Scope;
use super::value::{Failure, list, whole_number};
use crate::gguf::{Metadata, Value};

/// llama.cpp runs at most 512 layers and 1024 experts.
pub const MAX_REPEATS: u64 = 4096;
pub const LAYER: &str = "{layer}";
const EXPERT: &str = "{expert}";
const INDEX: &str = "{index}";

/// How often the placeholders in names repeat.
#[derive(Clone, Copy)]
pub struct Repeats {
    layers: u64,
    experts: u64,
    vision_layers: u64,
    audio_layers: u64,
}

impl Repeats {
    pub fn of(metadata: &Metadata) -> Result<Self, Failure> {
        Ok(Self {
            layers: within_repeat_limit(block_count(metadata), "layers")?,
            experts: within_repeat_limit(count(metadata, "expert_count"), "experts")?,
            vision_layers: within_repeat_limit(count(metadata, "vision.block_count"), "layers")?,
            audio_layers: within_repeat_limit(count(metadata, "audio.block_count"), "layers")?,
        })
    }

    /// They count among the blocks. In a draft that has no others, the usual rules describe them.
    pub fn without_mtp_layers(self, metadata: &Metadata) -> Self {
        match metadata.mtp_layers().start {
            0 => self,
            layers => Self { layers, ..self },
        }
    }

    /// The layers that a name stands for; `None` for a name outside the layers.
    pub fn layers_of(
        self,
        pattern: &str,
        stated: Option<&Expression>,
        scope: &Scope,
    ) -> Result<Vec<Option<u64>>, Failure> {
        let count = match pattern.split_once('.') {
            Some(("v", _)) if self.vision_layers > 0 => self.vision_layers,
            Some(("a", _)) if self.audio_layers > 0 => self.audio_layers,
            _ => self.layers,
        };
        let layers = match stated {
            Some(layers) => list(&scope.evaluate(&layers.0)?, |n| whole_number(n).map(Some))?,
            None if pattern.contains(LAYER) => (0..count).map(Some).collect(),
            None => vec![None],
        };
        within_repeat_limit(layers.len() as u64, "layers").map(|_| layers)
    }

    /// How many sources a name in the rule's `from` stacks, if it has a placeholder for them.
    pub fn stack_len(
        self,
        name: &str,
        rule: &TensorRule,
        scope: &Scope,
    ) -> Result<Option<u64>, Failure> {
        if !name.contains(INDEX) {
            return Ok(name.contains(EXPERT).then_some(self.experts));
        }
        let count = rule.count.as_ref().ok_or("{index} needs a `count`")?;
        within_repeat_limit(whole_number(&scope.evaluate(&count.0)?)?, "sources").map(Some)
    }

    /// The alternatives for a name in each layer that has any.
    pub fn by_layer<'a>(
        self,
        pattern: &str,
        alternatives: &'a [TensorRule],
        scope: &Scope,
    ) -> Result<BTreeMap<Option<u64>, Vec<&'a TensorRule>>, Failure> {
        let mut layers = BTreeMap::<_, Vec<_>>::new();
        for rule in alternatives {
            for layer in self.layers_of(pattern, rule.layers.as_ref(), scope)? {
                layers.entry(layer).or_default().push(rule);
            }
        }
        Ok(layers)
    }
}

pub fn in_layer(pattern: &str, layer: Option<u64>) -> String {
    layer.map_or(pattern.into(), |layer| {
        pattern.replace(LAYER, &layer.to_string())
    })
}

/// One of the sources that a name stacks.
pub fn nth(pattern: &str, index: u64) -> String {
    let index = index.to_string();
    pattern.replace(EXPERT, &index).replace(INDEX, &index)
}

pub fn block_count(metadata: &Metadata) -> u64 {
    count(metadata, "block_count")
}

fn count(metadata: &Metadata, key: &str) -> u64 {
    (metadata.architecture_key(key).and_then(Value::as_u64)).unwrap_or(0)
}

/// Bounds a number of layers or experts, each of which costs work at planning.
pub fn within_repeat_limit(count: u64, what: &str) -> Result<u64, Failure> {
    match count {
        ..=MAX_REPEATS => Ok(count),
        _ => Err(format!(
            "{count} {what} are past the limit of {MAX_REPEATS}"
        )),
    }
}
