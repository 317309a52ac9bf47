//! Checks a file's tokenizer and chat template, by themselves and against their source.

mod chat;
mod ids;
mod isolation;
mod remedies;
mod render;
mod roles;
mod runtimes;
mod tokens;

pub use isolation::{RENDERER_ARGUMENT, allow_renderer, render_conversation, serve_as_renderer};
pub use render::RENDERED_DATE;

use super::{Finding, Outcome};
use crate::gguf::Metadata;
use crate::gguf::keys::tokenizer as keys;
use crate::loader::tokenizer::{self, PreTokenizer, Tokenizer, TokenizerError};
use crate::vocab::{self, SourceTokenizer};

/// What one check has to say. The caller knows which check it is.
type Verdict = (Outcome, String);

/// A file's keys, the tokenizer that llama.cpp makes of them, and their source if it is at hand.
struct Subject<'a> {
    file: &'a Metadata,
    runtime: &'a dyn Tokenizer,
    source: Option<&'a SourceTokenizer>,
    remedies: remedies::Remedies,
}

/// `extra_text` is compared along with the built-in probes.
pub fn check_tokenizer(
    file: &Metadata,
    has_tensors: bool,
    source: Option<&SourceTokenizer>,
    extra_text: Option<&str>,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut record = |check, verdicts: Vec<Verdict>| {
        findings.extend(verdicts.into_iter().map(|(outcome, detail)| Finding {
            check,
            outcome,
            detail,
        }));
    };
    match tokenizer::load(file) {
        Ok(runtime) => {
            let runtime = &*runtime;
            let subject = Subject {
                file,
                runtime,
                source,
                remedies: Default::default(),
            };
            record("vocabulary", vec![tokens::check(&subject, has_tensors)]);
            record("token ids", ids::check(&subject, extra_text));
            record("BOS and EOS", vec![roles::check_frame(&subject)]);
            record("stop tokens", roles::check_stops(&subject));
            record("chat template", chat::check(&subject));
        }
        Err(error) => record("tokenizer", vec![unloadable(file, error)]),
    }
    record("runtimes", runtimes::check(file));
    findings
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

impl Subject<'_> {
    /// A token as the file spells it.
    fn token(&self, id: u32) -> String {
        let text = self.runtime.vocabulary().text(id).unwrap_or_default();
        String::from_utf8_lossy(text).into_owned()
    }

    /// An id with its token, for messages.
    fn describe(&self, id: u32) -> String {
        format!("{:?} ({id})", self.token(id))
    }
}
