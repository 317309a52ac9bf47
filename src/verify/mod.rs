//! Judges a file: by itself, and against its source.

mod tokenizer;

pub use tokenizer::check_tokenizer;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Passed,
    /// Something differs that no GGUF can mend, or that may do no harm.
    Warned,
    Failed,
    NotChecked,
}

/// The result of one check.
#[derive(Clone, Debug)]
pub struct Finding {
    pub check: &'static str,
    pub outcome: Outcome,
    pub detail: String,
}
