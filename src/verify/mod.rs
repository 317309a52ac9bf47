//! Judges a file: by itself, and against its source.

mod correspondence;
mod loadable;
mod structure;
mod tokenizer;
mod weights;

pub use correspondence::check_correspondence;
pub use loadable::check_container;
pub use structure::check_structure;
pub use tokenizer::{check_tokenizer, has_no_vocabulary};
pub use weights::{Coverage, Original, TensorError, check_weights, tolerance};

/// A file's tensors, by name.
pub type Shapes<'a> = indexmap::IndexMap<&'a str, &'a [u64]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Passed,
    /// Something differs that no GGUF can mend, or that may do no harm.
    Warned,
    Failed,
    NotChecked,
}

/// The result of one check.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub outcome: Outcome,
    pub detail: String,
}

/// A finding, before it has the name of its check.
type Verdict = (Outcome, String);

fn findings(check: &'static str, verdicts: impl IntoIterator<Item = Verdict>) -> Vec<Finding> {
    let finding = |(outcome, detail)| Finding {
        check,
        outcome,
        detail,
    };
    verdicts.into_iter().map(finding).collect()
}

/// What one check has against a file.
#[derive(Default)]
struct Objections(Vec<Verdict>);

impl Objections {
    /// Records one kind of objection, if it has any instances.
    fn add(&mut self, outcome: Outcome, kind: &str, instances: &[impl std::fmt::Display]) {
        if !instances.is_empty() {
            self.0.push((
                outcome,
                format!("{kind} {}", crate::error::abridged(instances)),
            ));
        }
    }

    /// One finding for each objection, or one that says what passed.
    fn into_findings(mut self, check: &'static str, passed: String) -> Vec<Finding> {
        if self.0.is_empty() {
            self.0.push((Outcome::Passed, passed));
        }
        findings(check, self.0)
    }
}

/// ggml treats outer axes of length 1 as absent.
fn squeezed(shape: &[u64]) -> &[u64] {
    &shape[shape.iter().take_while(|&&len| len == 1).count()..]
}
