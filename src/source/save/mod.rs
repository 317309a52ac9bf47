//! Undoes what trainers and exporters do to a model when they save it, so that the architecture
//! files need to know only the forms that transformers writes.
//!
//! - `subfolder`: finds the model in an older sentence-transformers folder.
//! - `mistral`: reads Mistral's own format as transformers'.
//! - `class`: finds the model's class.
//! - `ungathered`: refuses a training checkpoint that is still split among its devices.
//! - `wrappers`: removes training wrappers from names, and drops the heads that only training uses.
//! - `mlx` and `experts`: put rearranged tensors back.
//!
//! A tensor that the architecture file reads by its name keeps that name.

pub mod class;
mod experts;
pub mod mistral;
mod mlx;
mod relisted;
mod rules;
mod subfolder;
mod ungathered;
mod wrappers;

pub use self::rules::Rules;
pub use self::subfolder::with_transformer_at_top;
pub use self::ungathered::{flattened, not_gathered, refuse_ungathered_files};
pub use self::wrappers::{bare_name, is_critic, note_critics, usual_name};
use super::Checkpoint;
use crate::error::Result;
use crate::report::Reporter;

/// Gives the checkpoint the names and layouts that the rules read.
pub fn unwrap(checkpoint: &mut Checkpoint, rules: &Rules, reporter: &dyn Reporter) -> Result<()> {
    wrappers::strip_holder(checkpoint, rules, reporter);
    wrappers::drop_training_parts(checkpoint, rules, reporter);
    class::restore_text_layers(checkpoint, rules);
    ungathered::refuse_partial_tensors(checkpoint, rules)?;
    mlx::restore(checkpoint, rules, reporter)?;
    experts::rearrange(checkpoint, rules, reporter)
}
