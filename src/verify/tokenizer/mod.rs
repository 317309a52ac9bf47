//! Checks a file's tokenizer and chat template, by themselves and against their source.

mod chat;
mod ids;
mod roles;
mod runtimes;
mod subject;
mod tokens;

use super::{Finding, Outcome, Verdict, findings};
use crate::gguf::Metadata;
use crate::gguf::keys::tokenizer as keys;
use crate::tokenizer::{self, PreTokenizer, TokenizerError};
use crate::vocab::{self, SourceTokenizer};
use subject::Subject;

/// `extra_text` is compared along with the built-in probes.
pub fn check_tokenizer(
    file: &Metadata,
    has_tensors: bool,
    source: Option<&SourceTokenizer>,
    extra_text: Option<&str>,
) -> Vec<Finding> {
    let mut all = Vec::new();
    let mut record = |check, verdicts: Vec<Verdict>| all.extend(findings(check, verdicts));
    match tokenizer::load(file) {
        _ if has_no_vocabulary(file) => {
            record("tokenizer", vec![without_vocabulary(file)]);
        }
        Ok(runtime) => {
            let subject = Subject::new(file, &*runtime, source);
            record("vocabulary", vec![tokens::check(&subject, has_tensors)]);
            record("token ids", ids::check(&subject, extra_text));
            record(
                "BOS and EOS",
                vec![roles::check_frame(&subject, has_tensors)],
            );
            record("stop tokens", roles::check_stops(&subject));
            record("chat template", chat::check(&subject));
        }
        Err(error) => record("tokenizer", vec![unloadable(file, error)]),
    }
    record("runtimes", runtimes::check(file));
    all
}

pub fn has_no_vocabulary(file: &Metadata) -> bool {
    matches!(file.text(keys::MODEL), Some("none" | "no_vocab"))
}

/// Only the models that turn codes or embeddings into sound can do without one.
fn without_vocabulary(file: &Metadata) -> Verdict {
    let reads_no_text = match file.architecture() {
        Some("lfm2") => file.architecture_key("embedding_length_out").is_some(),
        other => other == Some("wavtokenizer-dec"),
    };
    if reads_no_text {
        return (
            Outcome::Passed,
            "the model reads no text, and has none".into(),
        );
    }
    let detail = format!(
        "{} says that there is no vocabulary, so llama.cpp aborts on any text",
        keys::MODEL
    );
    (Outcome::Failed, detail)
}

fn unloadable(file: &Metadata, error: TokenizerError) -> Verdict {
    let name = file.text(keys::PRE).unwrap_or_default();
    let is_only_listed =
        PreTokenizer::named(name).is_none() && vocab::is_known_name(name).unwrap_or(false);
    match error {
        TokenizerError::Refused(cause) if !is_only_listed => (Outcome::Failed, cause),
        error => (Outcome::NotChecked, error.to_string()),
    }
}
