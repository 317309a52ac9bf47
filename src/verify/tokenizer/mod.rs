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

fn unloadable(file: &Metadata, error: TokenizerError) -> Verdict {
    let name = file.text(keys::PRE).unwrap_or_default();
    let is_only_listed =
        PreTokenizer::named(name).is_none() && vocab::is_known_name(name).unwrap_or(false);
    match error {
        TokenizerError::Refused(cause) if !is_only_listed => (Outcome::Failed, cause),
        error => (Outcome::NotChecked, error.to_string()),
    }
}
