//! From a prompt's text to its ids.

use crate::error::{Error, Result};
use crate::gguf::Metadata;
use crate::gguf::keys::tokenizer::CHAT_TEMPLATE;
use crate::job::chat;
use crate::job::tokenize::FileTokenizer;
use crate::tokenizer::TokenId;

/// With BOS if the file asks for it, and never with a closing EOS, which would end the text.
pub fn ids(
    prompt: &str,
    is_chat: bool,
    metadata: &Metadata,
    tokenizer: &FileTokenizer,
) -> Result<Vec<TokenId>> {
    let encode = |text: &str, parse_special| tokenizer.encode_bare(text, parse_special);
    let mut ids = encode(prompt, true)?;
    if ids.is_empty() {
        let remedy = "Give some text for the model to continue.";
        return Err(Error::invalid("the prompt", "it is empty", remedy));
    }
    if is_chat {
        let turn = as_users_turn(prompt, metadata, tokenizer)?;
        let has_markers = ids != encode(prompt, false)?;
        // A marker that the user quotes must not end the turn. Many templates trim the text.
        ids = match turn.rsplit_once(prompt.trim()).filter(|_| has_markers) {
            Some((before, after)) => {
                let quoted = encode(prompt.trim(), false)?;
                [encode(before, true)?, quoted, encode(after, true)?].concat()
            }
            None => encode(&turn, true)?,
        };
    }
    let (opening, _) = tokenizer.frame()?;
    if let Some(opening) = opening.filter(|opening| ids.first() != Some(opening)) {
        ids.insert(0, opening);
    }
    Ok(ids)
}

pub fn reply_ids(text: &str, tokenizer: &FileTokenizer) -> Result<Vec<TokenId>> {
    match text {
        "" => Ok(Vec::new()),
        _ => tokenizer.encode_bare(text, true),
    }
}

fn as_users_turn(prompt: &str, metadata: &Metadata, tokenizer: &FileTokenizer) -> Result<String> {
    let refuse = |cause: String| Error::invalid(tokenizer.label(), cause, "Leave out --chat.");
    let Some(template) = metadata.text(CHAT_TEMPLATE) else {
        return Err(refuse("it has no chat template".into()));
    };
    match chat::render(template, tokenizer.vocabulary(), None, &[prompt]) {
        Ok(turn) if turn.trim().is_empty() => Err(refuse("its chat template gives no text".into())),
        Ok(turn) => Ok(turn),
        Err(error) => Err(refuse(format!("its chat template fails: {error}"))),
    }
}
