//! The source's tokens as a file spells them, and their types.

use std::borrow::Cow;

use rustc_hash::FxHashSet;
use tokenizers::{AddedToken, Model};

use super::encoder::{Encoder, Kind};
use super::files::{SPACE_MARK, padding};
use crate::gguf::Strings;

/// The values of `tokenizer.ggml.token_type`.
#[derive(Clone, Copy, PartialEq)]
pub enum TokenType {
    Normal = 1,
    Unknown = 2,
    Control = 3,
    UserDefined = 4,
    Unused = 5,
    Byte = 6,
}

/// Special in Gemma 4's source. Its chat parser in llama.cpp reads them in replies, from which
/// control tokens are left out.
#[rustfmt::skip]
const SHOWN_IN_REPLIES: [&str; 7] = [
    "<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<|tool_response>",
    "<tool_response|>", "<|\"|>",
];

/// llama.cpp's converter makes these control tokens, whatever the source says.
const CONTROL_ELSEWHERE: [&str; 4] = ["<pad>", "<mask>", "<2mass>", "[@BOS@]"];

/// By id.
pub struct TokenList {
    pub texts: Strings,
    pub types: Vec<TokenType>,
    /// llama.cpp reads these only as far as the NUL.
    pub with_nul: Vec<u32>,
}

impl TokenList {
    pub fn new(source: &Encoder) -> Self {
        let (mut texts, mut types, mut with_nul) = (Strings::default(), Vec::new(), Vec::new());
        for id in 0..source.token_count as u32 {
            let (text, ty) = entry(source, id);
            if text.contains('\0') {
                with_nul.push(id);
            }
            texts.push(text);
            types.push(ty);
        }
        for id in repeated(source, &texts, &with_nul) {
            types[id as usize] = TokenType::Unused;
        }
        let texts = texts.iter().zip(&types).enumerate();
        let texts = texts.map(|(id, (text, ty))| match ty {
            TokenType::Unused => Cow::Owned(padding(id).into_bytes()),
            _ => Cow::Borrowed(text),
        });
        Self {
            texts: texts.collect(),
            types,
            with_nul,
        }
    }

    /// The tokens that stand for text, with their ids.
    pub fn ordinary(&self) -> impl Iterator<Item = (u32, &[u8])> {
        let tokens = (0..).zip(self.texts.iter()).zip(&self.types);
        tokens.filter_map(|(token, &ty)| (ty == TokenType::Normal).then_some(token))
    }

    /// Whether the token is cut out of a text whole.
    pub fn is_marker(&self, id: u32) -> bool {
        let ty = self.types.get(id as usize);
        matches!(ty, Some(TokenType::Control | TokenType::UserDefined))
    }
}

/// The tokens that must give way, because llama.cpp aborts if two have one text. The source finds
/// added tokens first, and otherwise the later of two.
fn repeated(source: &Encoder, texts: &Strings, with_nul: &[u32]) -> Vec<u32> {
    let ordinary = (0..texts.len() as u32)
        .rev()
        .filter(|&id| !source.is_added(id));
    let all = source.added_tokens.keys().copied().chain(ordinary);
    let whole = all.filter(|id| with_nul.binary_search(id).is_err());
    let whole = whole.map(|id| (id, texts.get(id as usize)));
    let cut = with_nul.iter().map(|&id| {
        let text = texts.get(id as usize);
        (
            id,
            text.and_then(|text| text.split(|&byte| byte == 0).next()),
        )
    });
    // llama.cpp gives each empty token a text of its own.
    let cut = cut.filter(|&(_, text)| text != Some(b""));
    let mut seen = FxHashSet::with_capacity_and_hasher(texts.len(), Default::default());
    (whole.chain(cut))
        .filter_map(|(id, text)| (!seen.insert(text)).then_some(id))
        .collect()
}

fn entry(source: &Encoder, id: u32) -> (String, TokenType) {
    let kind = source.kind;
    let marks_spaces = kind.marks_spaces();
    let has_byte_tokens = marks_spaces || kind == Kind::Plamo;
    let in_model = source.engine.get_model().id_to_token(id);
    let added = source.added_tokens.get(&id);
    let Some(text) = added.map(|token| &token.content).or(in_model.as_ref()) else {
        return (String::new(), TokenType::Unused);
    };
    let ty = match added {
        _ if has_byte_tokens && source.unknown_id == Some(id) => TokenType::Unknown,
        _ if has_byte_tokens && is_byte_token(text) => TokenType::Byte,
        Some(_) if SHOWN_IN_REPLIES.contains(&text.as_str()) => TokenType::UserDefined,
        Some(token) if is_control(token) => TokenType::Control,
        Some(token) if marks_spaces && text.contains(SPACE_MARK) => {
            // The runtime looks for added tokens before it rewrites spaces.
            if token.normalized {
                return (text.replace(SPACE_MARK, " "), TokenType::UserDefined);
            }
            // Spaces do not match it in the source either, but merges may lead to it.
            match in_model {
                Some(_) => TokenType::Normal,
                None => TokenType::UserDefined,
            }
        }
        Some(_) => TokenType::UserDefined,
        None if kind == Kind::WordPiece => {
            // A file marks the pieces that begin a word, not those that continue one.
            let text = match text.strip_prefix("##").filter(|rest| !rest.is_empty()) {
                Some(rest) => rest.to_owned(),
                None => format!("{SPACE_MARK}{text}"),
            };
            return (text, TokenType::Normal);
        }
        None => return (in_model.unwrap_or_default(), TokenType::Normal),
    };
    (text.clone(), ty)
}

/// Several families leave the flag off their turn markers. If these were not control tokens, they
/// would show in replies, and a user's text could forge them.
fn is_control(token: &AddedToken) -> bool {
    let text = &token.content;
    let brackets = [("<|", "|>"), ("<｜", "｜>"), ("<unused", ">")];
    let encloses = |(open, close): &(&str, &str)| text.starts_with(open) && text.ends_with(close);
    token.special || brackets.iter().any(encloses)
}

/// Whether any converter has reason to make this a control token.
pub fn may_be_control(token: &AddedToken) -> bool {
    is_control(token) || CONTROL_ELSEWHERE.contains(&token.content.as_str())
}

/// Such as `<0x0A>`.
fn is_byte_token(text: &str) -> bool {
    matches!(text.as_bytes(), [b'<', b'0', b'x', high, low, b'>']
        if high.is_ascii_hexdigit() && low.is_ascii_hexdigit())
}
