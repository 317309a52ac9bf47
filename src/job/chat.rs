//! Puts messages in a file's chat template.

use crate::loader::tokenizer::{TokenId, Vocabulary};
use crate::verify::render_conversation;

/// `turns` begin with the user's. The error is a lower-case clause.
pub(super) fn render(
    template: &str,
    vocabulary: &Vocabulary,
    system: Option<&str>,
    turns: &[&str],
) -> Result<String, String> {
    let [bos, eos] = [vocabulary.bos(), vocabulary.eos()].map(|id| text_of(id, vocabulary));
    render_conversation(template, system, turns, &bos, &eos)
}

/// Empty for a token that the model lacks.
pub(super) fn text_of(id: Option<TokenId>, vocabulary: &Vocabulary) -> String {
    String::from_utf8_lossy(id.and_then(|id| vocabulary.text(id)).unwrap_or_default()).into()
}
