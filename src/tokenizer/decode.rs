//! Ids back to text.

use super::byte_bpe::byte_spelt;
use super::rwkv::unescaped;
use super::{Kind, Result, SPACE_MARK, TokenId, TokenType, Vocabulary, refused};

/// Applied one after another where a vocabulary cleans spaces.
const CLEANUPS: [(&str, &str); 9] = [
    (" ?", "?"),
    (" !", "!"),
    (" .", "."),
    (" ,", ","),
    (" ' ", "'"),
    (" 's", "'s"),
    (" 'm", "'m"),
    (" 're", "'re"),
    (" 've", "'ve"),
];

impl Vocabulary {
    /// The bytes that a token stands for, as `llama_token_to_piece` shows them. An unused token
    /// stands for none.
    pub fn piece(&self, id: TokenId) -> Option<Vec<u8>> {
        let text = self.text(id)?;
        Some(match self.token_type(id)? {
            _ if self.kind() == Kind::Rwkv => unescaped(text),
            TokenType::Byte => vec![byte_named(text)],
            _ if self.kind() == Kind::Plamo => text.to_vec(),
            TokenType::Normal if self.kind() == Kind::WhitespaceBpe => bytes_spelt(text),
            TokenType::Control | TokenType::Unknown | TokenType::UserDefined => text.to_vec(),
            TokenType::Normal if self.kind() == Kind::ByteBpe => bytes_spelt(text),
            TokenType::Normal => replace(text, SPACE_MARK, " "),
            TokenType::Unused | TokenType::Undefined => Vec::new(),
        })
    }
}

pub fn text(vocabulary: &Vocabulary, ids: &[TokenId], show_special: bool) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    for (index, &id) in ids.iter().enumerate() {
        let Some(piece) = vocabulary.piece(id) else {
            let count = vocabulary.len();
            return refused(format!("the id {id} is past the last of {count} tokens"));
        };
        if show_special || !vocabulary.token_type(id).is_some_and(TokenType::is_hidden) {
            let has_prefix = index == 0 && vocabulary.roles.add_space_prefix;
            let stripped = piece.strip_prefix(b" ").filter(|_| has_prefix);
            text.extend(stripped.unwrap_or(&piece));
        }
    }
    if vocabulary.roles.clean_spaces {
        for (from, to) in CLEANUPS {
            text = replace(&text, from, to);
        }
    }
    Ok(text)
}

fn bytes_spelt(token: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(token.len());
    for character in String::from_utf8_lossy(token).chars() {
        match byte_spelt(character) {
            Some(byte) => bytes.push(byte),
            // Users see this for a token that was not recoded to GPT-2's bytes.
            None => {
                let hex = hex::encode(character.to_string());
                bytes.extend([b"[UNK_BYTE_0x", hex.as_bytes(), token, b"]"].concat());
            }
        }
    }
    bytes
}

/// The byte of a token such as `<0x0A>`.
fn byte_named(token: &[u8]) -> u8 {
    let digits = token.iter().skip(3).take(2);
    let values = digits.map_while(|&digit| char::from(digit).to_digit(16));
    values.fold(0, |byte, value| byte * 16 + value as u8)
}

fn replace(mut text: &[u8], from: &str, to: &str) -> Vec<u8> {
    let mut replaced = Vec::with_capacity(text.len());
    while let Some((&first, rest)) = text.split_first() {
        if let Some(after) = text.strip_prefix(from.as_bytes()) {
            replaced.extend(to.bytes());
            text = after;
        } else {
            replaced.push(first);
            text = rest;
        }
    }
    replaced
}
