//! Lets one text hold both control tokens and spellings of them that must stay text, as when a
//! chat template surrounds a message that quotes one.

use std::collections::BTreeSet;

use super::markers::{Fragment, partition};
use super::{Result, TokenId, TokenType, Tokenizer, Vocabulary};

/// Breaks up a spelling. Unicode reserves this noncharacter for a program's own use.
const BREAK: char = '\u{fdd0}';

/// Keeps [`encode_quoted`] from finding any control token in `text`.
pub fn quote(vocabulary: &Vocabulary, mut text: String) -> String {
    // Breaking up one spelling can uncover a shorter one inside it.
    loop {
        let spelling = |fragment: Fragment| match fragment {
            Fragment::Marker(id) if vocabulary.token_type(id).is_some_and(TokenType::is_hidden) => {
                vocabulary.spelling(id)
            }
            _ => None,
        };
        let found = partition(vocabulary, &text, true).into_iter();
        let (spellings, len) = (BTreeSet::from_iter(found.filter_map(spelling)), text.len());
        for spelling in spellings.iter().filter(|it| !it.contains(BREAK)) {
            if let Some((second, _)) = spelling.char_indices().nth(1) {
                let (first, rest) = spelling.split_at(second);
                text = text.replace(&**spelling, &format!("{first}{BREAK}{rest}"));
            }
        }
        if text.len() == len {
            return text;
        }
    }
}

pub fn unquote(text: &str) -> String {
    text.replace(BREAK, "")
}

/// Reads the control tokens that are not quoted, and adds those that the model wants around a text.
pub fn encode_quoted(tokenizer: &dyn Tokenizer, text: &str) -> Result<Vec<TokenId>> {
    let (opening, closing) = tokenizer.vocabulary().prompt_frame()?;
    let mut ids = Vec::from_iter(opening);
    for fragment in partition(tokenizer.vocabulary(), text, true) {
        match fragment {
            Fragment::Marker(id) => ids.push(id),
            Fragment::Plain(text) => tokenizer.encode_plain(&unquote(text), &mut ids)?,
        }
    }
    ids.extend(closing);
    Ok(ids)
}
