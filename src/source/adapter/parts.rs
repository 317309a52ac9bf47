//! Tells from a tensor's name in an adapter which weight it changes, and how.

use std::collections::BTreeMap;

use super::settings::Settings;
use crate::source::Tensor;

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
        }
    }
}

/// All that an adapter holds for one weight.
#[derive(Default)]
pub struct Parts {
    pub module: String,
    pub tensors: BTreeMap<Role, Tensor>,
}

impl Parts {
    pub fn get(&self, role: Role) -> Option<&Tensor> {
        self.tensors.get(&role)
    }

    /// Whether it changes the module in a way that a tied module does not see.
    pub fn unties(&self) -> bool {
        (self.tensors.keys()).any(|role| !matches!(role, Role::Shared | Role::Tokens))
    }
}
