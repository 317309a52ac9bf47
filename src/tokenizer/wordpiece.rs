//! WordPiece, as in BERT: normalize, cut into words, then take the longest token again and again.
//!
//! A GGUF marks the start of a word with `▁`, where BERT marks a continuation with `##`.

use unicode_normalization::char::decompose_canonical;

use super::table::Lengths;
use super::unicode::{self, Class};
use super::{Result, SPACE_MARK, TokenId, Tokenizer, Vocabulary};

pub struct WordPiece {
    vocabulary: Vocabulary,
    lengths: Lengths,
}

impl WordPiece {
    pub fn new(vocabulary: Vocabulary) -> Self {
        Self {
            lengths: vocabulary.token_lengths(),
            vocabulary,
        }
    }

    /// The normalized text, with spaces between its words.
    fn spaced_words(&self, text: &str) -> String {
        let settings = self.vocabulary.settings();
        let mut words = String::with_capacity(text.len());
        for mut character in text.chars() {
            let mut class = unicode::class(character);
            if settings.strip_accents && class != Class::Unassigned {
                character = first_of_decomposition(character);
                class = unicode::class(character);
            }
            if settings.lowercase && class != Class::Unassigned {
                character = character.to_lowercase().next().unwrap_or(character);
            }
            let stands_alone = class == Class::Punctuation
                || character.is_ascii_punctuation()
                || is_ideograph(character);
            match class {
                Class::Whitespace => words.push(' '),
                Class::Control => {}
                Class::Mark if settings.strip_accents => {}
                _ if character == char::REPLACEMENT_CHARACTER => {}
                _ if stands_alone => words.extend([' ', character, ' ']),
                _ => words.push(character),
            }
        }
        words
    }

    /// `None` if some part of the word is in no token.
    fn cover(&self, mut rest: &[u8], ids: &mut Vec<TokenId>) -> Option<()> {
        while !rest.is_empty() {
            let (id, length) = (self.lengths.prefixes(rest).rev())
                .find_map(|prefix| Some((self.vocabulary.id(prefix)?, prefix.len())))?;
            ids.push(id);
            rest = &rest[length..];
        }
        Some(())
    }
}

impl Tokenizer for WordPiece {
    fn vocabulary(&self) -> &Vocabulary {
        &self.vocabulary
    }

    fn encode_plain(&self, text: &str, ids: &mut Vec<TokenId>) -> Result<()> {
        for word in self.spaced_words(text).split_ascii_whitespace() {
            let (before, marked) = (ids.len(), [SPACE_MARK, word].concat());
            if self.cover(marked.as_bytes(), ids).is_none() {
                ids.truncate(before);
                ids.push(self.vocabulary.unknown()?);
            }
        }
        Ok(())
    }
}

/// llama.cpp's NFD keeps one character of each: a Hangul syllable loses all but its first letter.
fn first_of_decomposition(character: char) -> char {
    let mut first = None;
    decompose_canonical(character, |part| first = first.or(Some(part)));
    first.unwrap_or(character)
}

/// BERT's list lacks extension F and the start of extension E.
fn is_ideograph(character: char) -> bool {
    unicode::is_han(character)
        && !matches!(u32::from(character), 0x2B820..=0x2B91F | 0x2CEB0..=0x2EBEF)
}
