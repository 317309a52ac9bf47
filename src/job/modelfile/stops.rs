//! The texts at which Ollama is to end a reply.

use super::quoting::is_writable;
use crate::gguf::keys::tokenizer as keys;
use crate::gguf::{Metadata, Value};
use crate::report::Reporter;
use crate::tokenizer::{TokenId, TokenType, Vocabulary};

/// `after_reply` is what the chat template puts between a reply and the next question.
pub fn stop_texts(
    metadata: &Metadata,
    vocabulary: &Vocabulary,
    after_reply: Option<&str>,
    reporter: &dyn Reporter,
) -> Vec<String> {
    let text = |id| {
        String::from_utf8(vocabulary.piece(id)?)
            .ok()
            .filter(|text| !text.is_empty())
    };
    let follows_a_reply = |text: &str| after_reply.is_some_and(|after| after.contains(text));
    let declared = declared_ends(metadata, vocabulary);
    let mut ids = [&declared, vocabulary.stop_tokens()].concat();
    ids.sort_unstable();
    ids.dedup();

    let (mut stops, mut ends_replies) = (Vec::new(), false);
    for (id, text) in ids.into_iter().filter_map(|id| Some((id, text(id)?))) {
        ends_replies |= follows_a_reply(&text);
        // llama.cpp also stops at tokens for their spelling alone, such as Qwen's ordinary `</s>`.
        // As a stop text, that would cut any reply that spells it, in whatever tokens.
        if !follows_a_reply(&text) && (!declared.contains(&id) || is_ordinary(metadata, id)) {
            continue;
        } else if is_writable(&text) {
            stops.push(text);
        } else {
            reporter.warn(&format!(
                "a Modelfile cannot hold the stop token {text:?}, so it is left out; Ollama stops \
                 there only if it knows the token's id from the GGUF file"
            ));
        }
    }
    // Where no token ends a reply, the start of the user's next turn does.
    if !ends_replies {
        let mut lines = after_reply.unwrap_or_default().lines().map(str::trim);
        stops.extend(lines.find(|line| is_writable(line)).map(String::from));
    }
    stops
}

/// The tokens that the file's keys name as the end of a text, a turn or a message.
fn declared_ends(metadata: &Metadata, vocabulary: &Vocabulary) -> Vec<TokenId> {
    let mut ids = Vec::from_iter([keys::EOT_ID, keys::EOM_ID].map(|key| metadata.integer(key)));
    if let Some(Value::Array(all)) = metadata.get(keys::EOS_IDS) {
        ids.extend(all.iter().map(|id| id.as_u64()));
    }
    let ids = ids.into_iter().filter_map(|id| id?.try_into().ok());
    ids.chain(vocabulary.eos()).collect()
}

/// As the file has it, before llama.cpp makes control tokens of the spellings that it knows.
fn is_ordinary(metadata: &Metadata, id: TokenId) -> bool {
    let Some(Value::Array(types)) = metadata.get(keys::TOKEN_TYPES) else {
        return false;
    };
    types.get(id as usize).and_then(|ty| ty.as_u64()) == Some(TokenType::Normal as u64)
}
