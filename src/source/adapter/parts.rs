//! Tells from a tensor's name in an adapter which weight it changes, and how.

use std::collections::BTreeMap;

use super::Adapter;
use super::settings::Settings;
use super::sum::Term;
use crate::error::{Error, Result};
use crate::source::Tensor;

pub const WRONG_BASE: &str = "Check that the base is the model that the adapter was trained on.";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// Replaces the weight, also for whatever is tied to it.
    Shared,
    /// Replaces the weight in this module alone.
    Copy,
    A,
    B,
    EmbeddingA,
    EmbeddingB,
    BiasB,
    /// DoRA's length of each output's weights.
    Magnitude,
    /// Replaces some rows.
    Tokens,
}

/// Each ending of a name, its role, and the module's parameter that it changes.
const ENDINGS: &[(&str, Role, &str)] = &[
    (".lora_A.weight", Role::A, "weight"),
    (".lora_B.weight", Role::B, "weight"),
    (".lora_B.bias", Role::BiasB, "bias"),
    (".lora_embedding_A", Role::EmbeddingA, "weight"),
    (".lora_embedding_B", Role::EmbeddingB, "weight"),
    (".lora_magnitude_vector", Role::Magnitude, "weight"),
    (".lora_magnitude_vector.weight", Role::Magnitude, "weight"),
    (".trainable_tokens_delta", Role::Tokens, "weight"),
    // mlx-lm's.
    (".lora_a", Role::A, "weight"),
    (".lora_b", Role::B, "weight"),
    (".m", Role::Magnitude, "weight"),
];
/// What peft and torch put into a name as they wrap a module. `default` is the adapter's name.
const WRAPPERS: [&str; 6] = [
    "_orig_mod",
    "base_layer",
    "default",
    "modules_to_save",
    "original_module",
    "token_adapter",
];

pub struct Part {
    /// As transformers names it, which is what the settings' patterns see.
    pub module: String,
    pub parameter: String,
    pub role: Role,
    /// peft wraps a module once for each parameter that it adapts. The outermost wrapper has 0.
    pub depth: usize,
}

impl Part {
    pub fn named(name: &str, settings: &Settings) -> Self {
        let name = name.strip_prefix("base_model.model.").unwrap_or(name);
        let pieces = name.split('.').filter(|piece| !WRAPPERS.contains(piece));
        let plain = Vec::from_iter(pieces).join(".");
        let factor = (ENDINGS.iter())
            .find_map(|&(ending, role, of)| Some((plain.strip_suffix(ending)?, of, role)));
        let (module, parameter, role) = factor.unwrap_or_else(|| {
            let (module, parameter) = plain.rsplit_once('.').unwrap_or(("", &plain));
            match settings.is_copied(module) && !name.contains(".original_module.") {
                true => (module, parameter, Role::Copy),
                false => (module, parameter, Role::Shared),
            }
        });
        Self {
            module: module.into(),
            parameter: parameter.into(),
            role,
            depth: name.matches(".base_layer").count(),
        }
    }
}

/// All that one adapter holds for one weight.
#[derive(Clone)]
pub struct Parts<'a> {
    pub adapter: &'a Adapter<'a>,
    pub module: String,
    /// In peft's layout.
    pub tensors: BTreeMap<Role, Tensor>,
    /// Factors that are already in the weight's layout, each with the number of its matrix.
    pub terms: Vec<(u64, Term)>,
}

impl<'a> Parts<'a> {
    pub fn new(adapter: &'a Adapter<'a>, module: &str) -> Self {
        Self {
            adapter,
            module: module.into(),
            tensors: BTreeMap::new(),
            terms: Vec::new(),
        }
    }

    pub fn get(&self, role: Role) -> Option<&Tensor> {
        self.tensors.get(&role)
    }

    /// Whether it changes the module in a way that a tied module does not see.
    pub fn unties(&self) -> bool {
        (self.tensors.keys()).any(|role| !matches!(role, Role::Shared | Role::Tokens))
    }

    /// The name that the settings' patterns are matched with.
    fn pattern_key(&self) -> String {
        let weight = format!("{}.weight", self.module);
        match self.adapter.settings.targets(&weight) {
            true => weight,
            false => self.module.clone(),
        }
    }

    pub fn rank(&self) -> u64 {
        self.adapter.settings.rank(&self.pattern_key())
    }

    /// The module's scale, times the one that the user gave the adapter.
    pub fn scale(&self) -> f32 {
        (self.adapter.settings.scale(&self.pattern_key()) * f64::from(self.adapter.scale)) as f32
    }

    pub fn term(&self, left: Tensor, right: Tensor) -> Term {
        Term {
            left,
            right,
            scale: self.scale(),
            recent: self.adapter.recent.clone(),
        }
    }

    pub fn expect_shape(&self, what: &str, found: &Tensor, shape: &[u64]) -> Result<()> {
        if found.shape() == shape {
            return Ok(());
        }
        Err(self.misfit(&format!(
            "has a {what} of the shape {:?}, but the base model and the adapter's settings give \
             {shape:?}",
            found.shape()
        )))
    }

    /// `fault` completes a sentence about the module.
    pub fn misfit(&self, fault: &str) -> Error {
        let remedy = format!("{WRONG_BASE} If it is, save the adapter again.");
        (self.adapter).refusal(format!("{} {fault}", self.module), &remedy)
    }
}
