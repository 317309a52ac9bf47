//! What llama.cpp demands of a file before it will run it. The rules are those of build 9222 and
//! of the build in llama-cpp-python 0.3.38.

mod assertions;
mod container;
mod hyperparameters;
mod large_mixtures;
mod older_builds;
mod projector;
mod shapes;

pub use container::check_container;

use super::{Objections, Outcome, Shapes};
use crate::arch::known;
use crate::gguf::{Metadata, Value};
use crate::graph::has_graph;
use hyperparameters::Hyperparameters;

/// Every architecture has these, and reads them alike.
const COMMON_KEYS: [&str; 3] = ["block_count", "context_length", "embedding_length"];

/// These have no entries for MTP layers, unlike other lists by layer.
const LISTS_WITHOUT_MTP: [&str; 4] = [
    "cohere2moe.attention.sliding_window_pattern",
    "exaone-moe.attention.sliding_window_pattern",
    "exaone4.attention.sliding_window_pattern",
    "glm-dsa.attention.indexer.types",
];

/// The keys that llama.cpp cannot do without, beyond those that an architecture file shows.
pub fn required_keys(architecture: &str) -> impl Iterator<Item = String> {
    let (common, own): (&[&str], &[&str]) = match architecture {
        // A projector's keys depend on its towers.
        "clip" => (&[], &[]),
        "cohere2" | "granite" | "granitemoe" => (&COMMON_KEYS, &["logit_scale"]),
        "cohere2moe" => (&COMMON_KEYS, &["logit_scale", "leading_dense_block_count"]),
        "afmoe" | "bailingmoe2" | "deepseek2" | "deepseek2-ocr" | "glm4moe" => {
            (&COMMON_KEYS, &["expert_shared_count"])
        }
        "dbrx" => (&COMMON_KEYS, &["attention.clamp_kqv"]),
        "minicpm3" => (&COMMON_KEYS, &["attention.q_lora_rank"]),
        "deepseek32" | "deepseek4" | "dots1" | "glm-dsa" | "kimi-linear" | "minimax-m3"
        | "mistral4" => (&COMMON_KEYS, &["expert_shared_count"]),
        "laguna" => (&COMMON_KEYS, &["leading_dense_block_count"]),
        "gemma4" | "mimo2" | "step35" => (&COMMON_KEYS, &["attention.sliding_window_pattern"]),
        "bailingmoe" | "deepseek" => (&COMMON_KEYS, &["expert_shared_count"]),
        _ => (&COMMON_KEYS, &[]),
    };
    (common.iter().chain(own)).map(move |key| format!("{architecture}.{key}"))
}

/// Records the keys that llama.cpp refuses, each alone or together. Returns the tensors whose
/// shapes disagree with the keys.
pub fn check_keys(
    metadata: &Metadata,
    tensors: &Shapes,
    objections: &mut Objections,
) -> Vec<String> {
    let architecture = metadata.architecture().unwrap_or_default();
    // An architecture that is not known here may give the same keys other meanings.
    let is_modelled = has_graph(architecture) || metadata.is_projector();
    let unreadable = unreadable_keys(metadata, is_modelled);
    objections.add(Outcome::Failed, "bad key:", &unreadable);
    if !unreadable.is_empty() {
        return Vec::new();
    }
    if metadata.is_projector() {
        projector::check_projector_keys(metadata, tensors, objections);
        return Vec::new();
    }
    let hyperparameters = Hyperparameters::of(metadata);
    let limits = older_builds::limits_passed(&hyperparameters);
    objections.add(Outcome::Warned, older_builds::WARNING, &limits);
    if !is_modelled {
        return Vec::new();
    }
    let broken = assertions::broken(&hyperparameters);
    objections.add(Outcome::Failed, "llama.cpp needs", &broken);
    shapes::misshapen(&hyperparameters, tensors)
}

/// The keys whose type or range is wrong, whatever the others say.
fn unreadable_keys(metadata: &Metadata, is_modelled: bool) -> Vec<String> {
    let layers = (metadata.architecture_key("block_count")).and_then(Value::as_u64);
    let fault = |(key, value)| {
        let short = metadata.without_prefix(key)?;
        let applies = is_modelled || COMMON_KEYS.contains(&short) || short == "expert_count";
        let layers = match LISTS_WITHOUT_MTP.contains(&key) {
            true => Some(metadata.mtp_layers().start),
            false => layers,
        };
        let cause = known(short).filter(|_| applies)?.fault(value, layers)?;
        Some(format!("{key} is {value}, but llama.cpp needs {cause}"))
    };
    metadata.iter().filter_map(fault).collect()
}
