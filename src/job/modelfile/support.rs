//! What Ollama can run. Release 0.24 has an engine of its own for some architectures, and an
//! older copy of llama.cpp for the rest. Later releases run llama.cpp's server for all of them.

use crate::plan::{Model, Output, Purpose};
use crate::quant::TensorType;

/// What 0.24 runs on its own engine, of the architectures that convert.
const ON_ITS_OWN_ENGINE: &str = "bert deepseek2 gemma3 gemma3n gemma4 gpt-oss lfm2 llama4 mistral3 \
    nemotron_h nemotron_h_moe nomic-bert qwen3 qwen35 qwen35moe qwen3moe qwen3next qwen3vl \
    qwen3vlmoe";
/// Those that the engine also runs with pooling. It leaves other embedders to llama.cpp.
const EMBEDDERS_ON_ITS_ENGINE: &str = "bert gemma3 nomic-bert qwen3";
/// What its copy of llama.cpp lacks.
const NEWER_THAN_ITS_LLAMA_CPP: &str = "cohere2moe gemma4 modern-bert qwen35 qwen35moe";
const NEWER_TYPES: [TensorType; 2] = [TensorType::NVFP4, TensorType::Q1_0];

fn is_among(model: &Model, architectures: &str) -> bool {
    (architectures.split(' ')).any(|name| model.metadata.architecture() == Some(name))
}

fn is_on_its_own_engine(model: &Model) -> bool {
    match model.purpose() {
        Purpose::Embedding => is_among(model, EMBEDDERS_ON_ITS_ENGINE),
        _ => is_among(model, ON_ITS_OWN_ENGINE),
    }
}

/// Why no release runs the model, as a lower-case clause.
pub fn obstacle(model: &Model) -> Option<&'static str> {
    let is_pooled = model.metadata.architecture_key("pooling_type").is_some();
    Some(match model.purpose() {
        Purpose::Adapter | Purpose::Vocabulary => "it is not a whole model",
        Purpose::Ranking => "Ollama does not run rerankers",
        _ if is_among(model, "t5") => "Ollama does not run encoder-decoder models such as T5",
        Purpose::Embedding if !is_pooled => "Ollama embeds only with a pooling type",
        _ => return None,
    })
}

/// What 0.24 cannot load, though a later release may.
pub fn warnings(model: &Model, outputs: &[Output]) -> Vec<String> {
    let mut lacks = Vec::new();
    if is_among(model, NEWER_THAN_ITS_LLAMA_CPP) && !is_on_its_own_engine(model) {
        let name = model.metadata.architecture().unwrap_or_default();
        lacks.push(match model.purpose() {
            Purpose::Embedding => format!("{name} embedding models"),
            _ => format!("the architecture {name}"),
        });
    }
    let is_used = |ty: &TensorType| {
        outputs
            .iter()
            .flat_map(Output::tensors)
            .any(|t| t.ty == *ty)
    };
    lacks.extend((NEWER_TYPES.into_iter().filter(is_used)).map(|ty| format!("the type {ty}")));
    let warning =
        |lack| format!("Ollama 0.24 cannot run {lack}; use llama.cpp, or try a later Ollama");
    lacks.into_iter().map(warning).collect()
}

pub fn adapter_warning(base: &Model) -> Option<String> {
    let name = base.metadata.architecture().unwrap_or_default();
    is_on_its_own_engine(base).then(|| {
        format!(
            "Ollama 0.24 cannot apply an adapter to a {name} model; for that release, merge it by \
             leaving out --lora-only"
        )
    })
}
