//! Where a right file still needs a recent llama.cpp, or Ollama reads it differently.

use super::{Outcome, Verdict};
use crate::gguf::keys::tokenizer as keys;
use crate::gguf::{Metadata, Value};
use crate::tokenizer::{Flag, PreTokenizer, Support};

const OLDER: &str = "llama.cpp up to build 9222 (May 2026)";

/// The newest name in the copy of llama.cpp that Ollama 0.24 has. It reads later ones as `default`.
const NEWEST_IN_OLLAMA: &str = "kormo";

/// What Ollama 0.24 runs on its own engine instead, with a split rule for each architecture.
#[rustfmt::skip]
const ON_OLLAMAS_ENGINE: &[&str] = &[
    "bert", "deepseek2", "deepseekocr", "gemma3", "gemma3n", "gemma4", "glm4moelite", "glmocr",
    "gpt-oss", "gptoss", "laguna", "lfm2", "lfm2moe", "llama4", "mistral3", "mllama", "nemotron_h",
    "nemotron_h_moe", "nemotron_h_omni", "nomic-bert", "olmo3", "qwen25vl", "qwen35", "qwen35moe",
    "qwen3next", "qwen3vl", "qwen3vlmoe",
];

/// These are on that engine too, and are often trained with other rules than Qwen's.
const SPLIT_AS_QWEN2_BY_OLLAMA: [&str; 2] = ["qwen3", "qwen3moe"];

pub fn check(file: &Metadata) -> Vec<Verdict> {
    let mut warnings = Vec::new();
    let is_bpe = file.text(keys::MODEL) == Some("gpt2");
    if let Some(rule) = (file.text(keys::PRE).filter(|_| is_bpe)).and_then(PreTokenizer::named) {
        let lack = match rule.support {
            Support::Recent => Some("refuses the file"),
            Support::Changed => Some("gives other ids for some text"),
            Support::Established | Support::Refused => None,
        };
        warnings.extend(lack.map(|lack| {
            let name = &rule.name;
            format!("the pre-tokenizer `{name}` needs a recent runtime: {OLDER} {lack}")
        }));
        warnings.extend(misread_by_ollama(
            file.architecture().unwrap_or_default(),
            rule,
        ));
    }
    let is_off = |key| file.get(key) == Some(&Value::Bool(false));
    if file.text(keys::MODEL) == Some("whitespace") {
        warnings.push(format!(
            "the tokenizer model `whitespace` needs a recent runtime: {OLDER} refuses the file"
        ));
    } else if is_off(keys::LOWERCASE) || is_off(keys::STRIP_ACCENTS) {
        warnings.push(format!(
            "keeping capitals or accents needs a recent runtime: {OLDER} reads \"Zoë\" as \"zoe\""
        ));
    }
    Vec::from_iter(warnings.into_iter().map(|detail| (Outcome::Warned, detail)))
}

fn misread_by_ollama(architecture: &str, rule: &PreTokenizer) -> Option<String> {
    let name = &rule.name;
    if SPLIT_AS_QWEN2_BY_OLLAMA.contains(&architecture) {
        let qwen2 = PreTokenizer::named("qwen2")?;
        return (qwen2.source_regexes() != rule.source_regexes()).then(|| {
            format!(
                "Ollama 0.24 splits text as `qwen2` for every {architecture} model, not as `{name}`"
            )
        });
    }
    let mut unknown = PreTokenizer::all()
        .skip_while(|rule| rule.name != NEWEST_IN_OLLAMA)
        .skip(1);
    if ON_OLLAMAS_ENGINE.contains(&architecture) || !unknown.any(|rule| rule.name == *name) {
        return None;
    }
    let result = match rule.has(Flag::RawText) {
        true => "garbles the text; for it, convert with `--pre default`, which needs no split rule",
        false => "gives other ids for some text",
    };
    Some(format!(
        "Ollama 0.24 does not know the pre-tokenizer `{name}`, and {result}"
    ))
}
