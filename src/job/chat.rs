//! Puts messages in a file's chat template.

use crate::template::render_conversation;
use crate::tokenizer::Vocabulary;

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
