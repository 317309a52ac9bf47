//! Checks a file's tokenizer and chat template.

use super::{Finding, Outcome};
use crate::gguf::Metadata;
use crate::vocab::SourceTokenizer;

/// `extra_text` is compared along with the built-in probes.
pub fn check_tokenizer(
    _file: &Metadata,
    _source: Option<&SourceTokenizer>,
    _extra_text: Option<&str>,
) -> Vec<Finding> {
    vec![Finding {
        check: "token ids",
        outcome: Outcome::NotChecked,
        detail: "this build has no tokenizer check".into(),
    }]
}
