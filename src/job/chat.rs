//! Puts messages in a file's chat template.

use crate::tokenizer::Vocabulary;
use crate::verify::render_conversation;

/// `turns` begin with the user's. The error is a lower-case clause.
pub(super) fn render(
    template: &str,
    vocabulary: &Vocabulary,
    system: Option<&str>,
    turns: &[&str],
) -> Result<String, String> {
    let [bos, eos] = vocabulary.bos_and_eos_text();
    render_conversation(template, system, turns, &bos, &eos)
}
