//! A tokenizer that was saved after training may append the end token to every text. An embedder
//! needs that token. A generating model would see a finished text, and llama.cpp aborts on it.

use super::files::Frame;
use super::roles::write_stops;
use super::source::SourceTokenizer;
use crate::gguf::keys::tokenizer as keys;
use crate::gguf::{Metadata, Value};
use crate::report::{Reporter, Silent};

/// Whether the model writes on from the end of its prompt. Embedders and rerankers write nothing,
/// and T5 reads its prompt with an encoder.
pub fn continues_prompts(model: &Metadata) -> bool {
    model.architecture_key("pooling_type").is_none()
        && model.architecture_key("attention.causal") != Some(&Value::Bool(false))
        && !matches!(model.architecture(), Some("t5" | "t5encoder"))
}

impl SourceTokenizer {
    /// The ids that belong around a prompt for this model.
    pub fn frame_for(&self, model: &Metadata) -> Frame {
        let mut frame = self.encoder.frame();
        if continues_prompts(model) {
            frame.after.clear();
        }
        frame
    }

    /// Changes the keys of `vocabulary` so that nothing follows a prompt, if `model` continues it.
    pub fn leave_prompts_open(
        &self,
        model: &Metadata,
        vocabulary: &mut Metadata,
        reporter: &dyn Reporter,
    ) {
        let appended = self.encoder.frame().after;
        if appended.is_empty() || !continues_prompts(model) {
            return;
        }
        vocabulary.set(keys::ADD_EOS, false);
        // The appended token was written as EOS, but a chat template needs the tokenizer's own.
        let count = match vocabulary.get(keys::TOKENS) {
            Some(Value::Array(tokens)) => tokens.len(),
            _ => 0,
        };
        if let Some(&eos) = self.stop_ids().first().filter(|&&id| (id as usize) < count) {
            vocabulary.set(keys::EOS_ID, eos);
            write_stops(self, Some(eos), count, vocabulary, &Silent);
        }
        let appended = Vec::from_iter(appended.iter().map(|&id| self.encoder.describe(id)));
        reporter.note(&format!(
            "the tokenizer appends {} to every text. A model cannot continue a prompt that has \
             ended, so add_eos_token is written as false. If this is an embedder with last-token \
             pooling, pass --override-kv {}.pooling_type=int:3, which keeps the token",
            appended.join(" and "),
            model.architecture().unwrap_or_default()
        ));
    }
}
