//! Which texts Ollama reads from a Modelfile as they were written.

use unicode_general_category::get_general_category;

/// Whether a text comes back from between quotes. Two more at its start would open a block.
pub fn is_writable(text: &str) -> bool {
    !text.trim().is_empty() && !text.starts_with('"') && is_printable(text)
}

/// Ollama drops every other character as it reads a Modelfile.
pub fn is_printable(text: &str) -> bool {
    let is_visible = |c| {
        !get_general_category(c)
            .abbreviation()
            .starts_with(['C', 'Z'])
    };
    text.chars().all(|c| c == ' ' || is_visible(c))
}
