//! Judges a file: by itself, and against its source.

mod correspondence;
mod structure;
mod tokenizer;
mod tolerance;
mod weights;

pub use correspondence::check_correspondence;
pub use structure::check_structure;
pub use tokenizer::{
    RENDERED_DATE, RENDERER_ARGUMENT, allow_renderer, check_tokenizer, render_conversation,
    serve_as_renderer,
};
pub use weights::{Coverage, Original, TensorError, check_weights};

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

/// What one check has against a file.
#[derive(Default)]
struct Objections(Vec<(Outcome, String)>);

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
        let finding = |(outcome, detail)| Finding {
            check,
            outcome,
            detail,
        };
        self.0.into_iter().map(finding).collect()
    }
}

/// ggml treats outer axes of length 1 as absent.
fn squeezed(shape: &[u64]) -> &[u64] {
    &shape[shape.iter().take_while(|&&len| len == 1).count()..]
}
