//! Where a right file still needs a recent llama.cpp, or is read otherwise by Ollama.

use super::{Outcome, Verdict};
use crate::gguf::keys::tokenizer as keys;
use crate::gguf::{Metadata, Value};
use crate::loader::tokenizer::{PreTokenizer, Split, Support};

const OLDER: &str = "llama.cpp up to build 9222 (May 2026) and Ollama 0.24";

/// Architectures that Ollama 0.24 runs on its own engine, with the split rule that it then uses
/// whatever the file names.
const FIXED_IN_OLLAMA: [(&str, &str); 2] = [("qwen3", "qwen2"), ("qwen3moe", "qwen2")];

pub fn check(file: &Metadata) -> Vec<Verdict> {
    let mut warnings = Vec::new();
    let name = file
        .text(keys::PRE)
        .filter(|_| file.text(keys::MODEL) == Some("gpt2"));
    if let Some(rule) = name.and_then(PreTokenizer::named) {
        let name = &rule.name;
        match rule.support {
            Support::Recent => warnings.push(format!(
                "the pre-tokenizer `{name}` needs a recent runtime: {OLDER} do not know it"
            )),
            Support::Changed => warnings.push(format!(
                "the pre-tokenizer `{name}` needs a recent runtime: {OLDER} load the file, \
                 but give other ids for some text"
            )),
            Support::Established | Support::Refused => {}
        }
        warnings.extend(ignored_by_ollama(file, rule));
    }
    let is_off = |key| file.get(key) == Some(&Value::Bool(false));
    if is_off(keys::LOWERCASE) || is_off(keys::STRIP_ACCENTS) {
        warnings.push(
            "keeping capitals or accents needs a recent runtime: llama.cpp up to build 9222 \
             (May 2026) reads \"Zoë\" as \"zoe\""
                .to_owned(),
        );
    }
    Vec::from_iter(warnings.into_iter().map(|detail| (Outcome::Warned, detail)))
}

fn ignored_by_ollama(file: &Metadata, rule: &PreTokenizer) -> Option<String> {
    let architecture = file.architecture()?;
    let (_, fixed) = FIXED_IN_OLLAMA
        .iter()
        .find(|(name, _)| *name == architecture)?;
    let regexes = |rule: &PreTokenizer| Vec::from_iter(rule.splits().map(Split::source_regex));
    (regexes(PreTokenizer::named(fixed)?) != regexes(rule)).then(|| {
        format!(
            "Ollama 0.24 splits text as `{fixed}` for every {architecture} model, not as `{}`; \
             run this file in llama.cpp",
            rule.name
        )
    })
}
