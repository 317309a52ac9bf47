//! Shows what a target size adds to a plan: the file's tag, and the memory that it will take.

use indicatif::HumanBytes;
use serde_json::{Value, json};

use crate::job::{Produced, mixture_tag};

pub fn lines(produced: &Produced) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(tag) = tag(produced) {
        lines.push(format!(
            "on the Hub, `llama-server -hf REPO:{tag}` finds it"
        ));
    }
    if let Some(memory) = &produced.memory {
        let (flags, weights) = (memory.flags(), weights(produced));
        let total = HumanBytes(memory.total(weights));
        lines.push(format!(
            "with {flags}, llama.cpp's buffers take at most {total}:"
        ));
        let parts = memory.parts(weights).into_iter().filter(|part| part.2 > 0);
        let line = |(_, name, bytes)| format!("  {name:<26} {:>11}", HumanBytes(bytes).to_string());
        lines.extend(parts.map(line));
    }
    lines
}

/// `None` unless the types were chosen for a size, and the file's name has their tag.
pub fn tag(produced: &Produced) -> Option<String> {
    let output = &produced.plan.outputs[0];
    let tag = mixture_tag(output.preset);
    let stem = output.path.file_stem()?.to_string_lossy().to_uppercase();
    (produced.candidates.is_some() && stem.ends_with(&tag)).then_some(tag)
}

/// `None` without `--fit`.
pub fn memory_json(produced: &Produced) -> Option<Value> {
    let (memory, weights) = (produced.memory.as_ref()?, weights(produced));
    let mut fields = json!({
        "ctx_size": memory.context,
        "ubatch_size": memory.batch,
        "cache_type_k": memory.options.key_type.name(),
        "cache_type_v": memory.options.value_type.name(),
        "total": memory.total(weights),
    });
    for (key, _, bytes) in memory.parts(weights) {
        fields[key] = bytes.into();
    }
    Some(fields)
}

fn weights(produced: &Produced) -> u64 {
    produced.plan.files().map(|file| file.layout.file_len).sum()
}
