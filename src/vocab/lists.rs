//! Writes the lists of a vocabulary, and the flags that say how text is prepared for it.

use super::encoder::{Encoder, Kind};
use super::files::{SPACE_MARK, padding};
use super::source::SourceTokenizer;
use super::tokens::TokenType;
use crate::gguf::keys::tokenizer as keys;
use crate::gguf::{Metadata, Strings};

/// The score of a token that no merge makes.
const LOWEST_SCORE: f32 = -1e9;

/// The keys that decide how text becomes ids, for the first `count` ids, as a file of `kind`.
pub fn vocabulary_keys(source: &SourceTokenizer, kind: Kind, pre: &str, count: usize) -> Metadata {
    let mut metadata = Metadata::default();
    metadata.set(keys::MODEL, kind.model_name());
    metadata.set(keys::PRE, pre);
    let (encoder, list) = (&source.encoder, &source.tokens);
    let mut tokens: Strings = list.texts.iter().take(count).collect();
    (tokens.len()..count).for_each(|id| tokens.push(padding(id)));
    metadata.set(keys::TOKENS, tokens);
    let mut types: Vec<i32> = list.types.iter().map(|&ty| ty as i32).collect();
    types.resize(count, TokenType::Unused as i32);
    metadata.set(keys::TOKEN_TYPES, types);
    match kind {
        Kind::ByteLevelBpe | Kind::SentencePieceBpe | Kind::WhitespaceBpe => {
            metadata.set(
                keys::MERGES,
                Strings::from_iter(source.merges_within(count)),
            );
            if kind == Kind::WhitespaceBpe {
                metadata.set(keys::LOWERCASE, encoder.spell("A") == "a");
            }
        }
        Kind::Rwkv => {}
        Kind::SentencePiece | Kind::Unigram | Kind::Plamo => {
            metadata.set(keys::SCORES, scores(encoder, count));
            metadata.set(keys::ADD_SPACE_PREFIX, encoder.adds_space());
            if kind == Kind::Unigram {
                let keeps_both = encoder.spell("a  b").contains(&SPACE_MARK.repeat(2));
                metadata.set(keys::REMOVE_EXTRA_WHITESPACE, !keeps_both);
                if let Some(charsmap) = encoder.charsmap() {
                    metadata.set(keys::PRECOMPILED_CHARSMAP, charsmap);
                }
            }
        }
        Kind::WordPiece => {
            metadata.set(keys::LOWERCASE, encoder.spell("A") == "a");
            metadata.set(keys::STRIP_ACCENTS, encoder.spell("é") == "e");
        }
    }
    metadata
}

/// The source's own scores. Without them, the earlier a merge makes a token, the higher it scores.
fn scores(source: &Encoder, count: usize) -> Vec<f32> {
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
