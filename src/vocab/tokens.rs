//! The lists of a vocabulary, and the flags that say how text is prepared for it.

use std::borrow::Cow;

use rustc_hash::FxHashSet;
use tokenizers::{AddedToken, Model};

use super::engine;
use super::files::SPACE_MARK;
use super::source::{Kind, SourceTokenizer};
use crate::error::abridged;
use crate::gguf::keys::tokenizer as keys;
use crate::gguf::{Metadata, Strings};

/// The values of `tokenizer.ggml.token_type`.
#[derive(Clone, Copy, PartialEq)]
enum TokenType {
    Normal = 1,
    Unknown = 2,
    Control = 3,
    UserDefined = 4,
    Unused = 5,
    Byte = 6,
}

/// The score of a token that no merge makes.
const LOWEST_SCORE: f32 = -1e9;

/// Special in Gemma 4's source. Its chat parser in llama.cpp reads them in replies, from which
/// control tokens are left out.
#[rustfmt::skip]
const SHOWN_IN_REPLIES: [&str; 7] = [
    "<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<|tool_response>",
    "<tool_response|>", "<|\"|>",
];

/// llama.cpp's converter makes these control tokens, whatever the source says.
const CONTROL_ELSEWHERE: [&str; 4] = ["<pad>", "<mask>", "<2mass>", "[@BOS@]"];

/// The keys that decide how text becomes ids, for the first `count` ids, as a file of `kind`.
pub fn vocabulary_keys(source: &SourceTokenizer, kind: Kind, pre: &str, count: usize) -> Metadata {
    let mut metadata = Metadata::default();
    metadata.set(keys::MODEL, kind.model_name());
    metadata.set(keys::PRE, pre);
    let list = &source.tokens;
    let mut tokens: Strings = list.texts.iter().take(count).collect();
    (tokens.len()..count).for_each(|id| tokens.push(padding(id)));
    metadata.set(keys::TOKENS, tokens);
    let mut types: Vec<i32> = list.types.iter().map(|&ty| ty as i32).collect();
    types.resize(count, TokenType::Unused as i32);
    metadata.set(keys::TOKEN_TYPES, types);
    match kind {
        Kind::ByteLevelBpe | Kind::SentencePieceBpe => {
            metadata.set(
                keys::MERGES,
                Strings::from_iter(source.merges_within(count)),
            );
        }
        Kind::SentencePiece | Kind::Unigram => {
            metadata.set(keys::SCORES, scores(source, count));
            metadata.set(keys::ADD_SPACE_PREFIX, source.adds_space());
            if kind == Kind::Unigram {
                let keeps_both = source.spell("a  b").contains(&SPACE_MARK.repeat(2));
                metadata.set(keys::REMOVE_EXTRA_WHITESPACE, !keeps_both);
                if let Some(charsmap) = engine::charsmap(&source.normalizer) {
                    metadata.set(keys::PRECOMPILED_CHARSMAP, charsmap);
                }
            }
        }
        Kind::WordPiece => {
            metadata.set(keys::LOWERCASE, source.spell("A") == "a");
            metadata.set(keys::STRIP_ACCENTS, source.spell("é") == "e");
        }
    }
    metadata
}

/// The source's tokens by id, as a file spells them.
#[derive(Default)]
pub struct TokenList {
    texts: Strings,
    types: Vec<TokenType>,
    /// llama.cpp reads these only as far as the NUL.
    with_nul: Vec<u32>,
}

impl TokenList {
    pub fn new(source: &SourceTokenizer) -> Self {
        let ids = 0..source.token_count as u32;
        let mut list = Self::default();
        for (text, ty) in ids.clone().map(|id| entry(source, id)) {
            if text.contains('\0') {
                list.with_nul.push(list.types.len() as u32);
            }
            list.texts.push(text);
            list.types.push(ty);
        }
        // llama.cpp aborts if two tokens have one text. The source finds added tokens first, and
        // otherwise the later of two.
        let ordinary = ids.rev().filter(|id| !source.added_tokens.contains_key(id));
        let mut seen = FxHashSet::with_capacity_and_hasher(source.token_count, Default::default());
        let all = source.added_tokens.keys().copied().chain(ordinary);
        let whole = all.filter(|id| list.with_nul.binary_search(id).is_err());
        for id in whole {
            if !seen.insert(list.texts.get(id as usize)) {
                list.types[id as usize] = TokenType::Unused;
            }
        }
        for &id in &list.with_nul {
            let text = list.texts.get(id as usize);
            let cut = text.and_then(|text| text.split(|&byte| byte == 0).next());
            // llama.cpp gives each empty token a text of its own.
            if cut != Some(b"") && !seen.insert(cut) {
                list.types[id as usize] = TokenType::Unused;
            }
        }
        let texts = list.texts.iter().zip(&list.types).enumerate();
        let texts = texts.map(|(id, (text, ty))| match ty {
            TokenType::Unused => Cow::Owned(padding(id).into_bytes()),
            _ => Cow::Borrowed(text),
        });
        list.texts = texts.collect();
        list
    }
}

impl SourceTokenizer {
    /// The tokens that stand for text, with their ids, as a file spells them.
    pub fn ordinary_tokens(&self) -> impl Iterator<Item = (u32, &[u8])> {
        let tokens = (0..).zip(self.tokens.texts.iter()).zip(&self.tokens.types);
        tokens.filter_map(|(token, &ty)| (ty == TokenType::Normal).then_some(token))
    }

    /// The added tokens, with their ids, as a file spells them.
    pub fn written_added_tokens(&self) -> impl Iterator<Item = (u32, &[u8])> {
        let ids = self.added_tokens.keys().copied();
        ids.filter(|&id| self.tokens.types[id as usize] != TokenType::Unused)
            .filter_map(|id| Some((id, self.tokens.texts.get(id as usize)?)))
    }

    /// Whether this is an added token that no converter has reason to make a control token.
    pub fn is_plainly_visible(&self, id: u32) -> bool {
        // Other converters take their types from a SentencePiece model.
        !self.has_sentencepiece_model
            && self.added_tokens.get(&id).is_some_and(|token| {
                !is_control(token) && !CONTROL_ELSEWHERE.contains(&token.content.as_str())
            })
    }

    pub(super) fn nul_warning(&self) -> Option<String> {
        let ids = &self.tokens.with_nul;
        (!ids.is_empty()).then(|| {
            format!(
                "llama.cpp cuts tokens at a NUL character, so it can neither read nor write {}",
                abridged(ids.iter().map(|&id| self.describe(id)))
            )
        })
    }

    /// The merges among the first `count` tokens, as a file spells them.
    pub fn merges_within(&self, count: usize) -> impl Iterator<Item = &[u8]> {
        let merges = self.merges.pairs.iter().zip(&self.merges.ids);
        let kept = merges.filter(move |(_, ids)| ids.iter().all(|&id| (id as usize) < count));
        // Cut at its NUL, a merge would be another one.
        let has_nul = !self.tokens.with_nul.is_empty();
        kept.map(|(pair, _)| pair)
            .filter(move |pair| !(has_nul && pair.contains(&0)))
    }

    /// Whether the token is cut out of a text whole.
    pub fn is_marker(&self, id: u32) -> bool {
        let ty = self.tokens.types.get(id as usize);
        matches!(ty, Some(TokenType::Control | TokenType::UserDefined))
    }
}

fn padding(id: usize) -> String {
    format!("[PAD{id}]")
}

fn entry(source: &SourceTokenizer, id: u32) -> (String, TokenType) {
    let kind = source.kind;
    let marks_spaces = !matches!(kind, Kind::ByteLevelBpe | Kind::WordPiece);
    let in_model = source.engine.get_model().id_to_token(id);
    let added = source.added_tokens.get(&id);
    let Some(text) = added.map(|token| &token.content).or(in_model.as_ref()) else {
        return (String::new(), TokenType::Unused);
    };
    let ty = match added {
        _ if marks_spaces && source.unknown_id == Some(id) => TokenType::Unknown,
        _ if marks_spaces && is_byte_token(text) => TokenType::Byte,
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

/// Such as `<0x0A>`.
fn is_byte_token(text: &str) -> bool {
    matches!(text.as_bytes(), [b'<', b'0', b'x', high, low, b'>']
        if high.is_ascii_hexdigit() && low.is_ascii_hexdigit())
}

/// The source's own scores. Without them, the earlier a merge makes a token, the higher it scores.
fn scores(source: &SourceTokenizer, count: usize) -> Vec<f32> {
    let mut scores = source.scores.clone().unwrap_or_else(|| {
        let mut scores = vec![LOWEST_SCORE; source.token_count];
        for (rank, [.., result]) in source.merges.ids.iter().enumerate().rev() {
            scores[*result as usize] = 0.0 - rank as f32;
        }
        scores
    });
    // Unigram derives the cost of unknown text from the lowest score, so padding must not set it.
    scores.resize(count, 0.0);
    scores
}
