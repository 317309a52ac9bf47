//! Unigram, as in T5 and XLM-R: normalize, then find the tokens with the best total score.

use std::borrow::Cow;

use unicode_normalization::UnicodeNormalization;

use super::table::Lengths;
use super::unicode::first_char_len;
use super::{Result, SPACE_MARK, TokenId, TokenType, Tokenizer, Vocabulary};

/// How far an unknown character scores below the rarest token.
const UNKNOWN_PENALTY: f32 = 10.0;

pub struct Unigram {
    vocabulary: Vocabulary,
    lengths: Lengths,
    /// In the order of their text.
    user_defined: Vec<TokenId>,
    unknown_score: f32,
}

/// The last step of the best path to some offset.
#[derive(Clone, Copy)]
struct Step {
    total: f64,
    start: usize,
    /// `None` for an unknown character.
    token: Option<TokenId>,
}

impl Unigram {
    pub fn new(vocabulary: Vocabulary) -> Self {
        // llama.cpp sets this tokenizer up before it corrects any types.
        let stored = &vocabulary.stored;
        let declared = |wanted| {
            let types = (0..).zip(&stored.types);
            types.filter_map(move |(id, &declared)| (declared == wanted).then_some(id))
        };
        let mut user_defined: Vec<TokenId> = declared(TokenType::UserDefined).collect();
        user_defined.sort_unstable_by_key(|&id| stored.tokens.get(id));
        let scores = declared(TokenType::Normal).map(|id| vocabulary.score(id));
        Self {
            lengths: vocabulary.token_lengths(),
            user_defined,
            unknown_score: scores.fold(f32::MAX, f32::min) - UNKNOWN_PENALTY,
            vocabulary,
        }
    }

    fn normalize(&self, text: &str) -> Result<Vec<u8>> {
        let settings = self.vocabulary.settings();
        let text = match settings.nfc {
            true => Cow::Owned(text.nfc().collect()),
            false => Cow::Borrowed(text),
        };
        let collapses = settings.remove_extra_whitespace;
        // The prefix goes before the first word, even where spaces lead up to it.
        let mut owes_space = collapses || self.vocabulary.roles.add_space_prefix;
        let mut normalized = Vec::with_capacity(text.len() * 2);
        let mut rest = text.as_bytes();
        while !rest.is_empty() {
            let (length, replacement) = self.next_replacement(rest)?;
            rest = &rest[length..];
            for &byte in replacement {
                match byte {
                    b' ' if collapses => owes_space = true,
                    b' ' => normalized.extend(SPACE_MARK.bytes()),
                    _ => {
                        if std::mem::take(&mut owes_space) {
                            normalized.extend(SPACE_MARK.bytes());
                        }
                        normalized.push(byte);
                    }
                }
            }
        }
        Ok(normalized)
    }

    /// How many bytes to take from `text`, and what to put for them.
    fn next_replacement<'a>(&'a self, text: &'a [u8]) -> Result<(usize, &'a [u8])> {
        let kept = |length| Ok((length, &text[..length]));
        let protected = self.shared_with_user_defined(text);
        if protected > 0 {
            return kept(protected);
        }
        match self.vocabulary.stored.charsmap.longest_rule(text)? {
            Some(rule) => Ok(rule),
            // What was protected ended inside this character.
            None if matches!(text[0], 0x80..0xC0) => Ok((1, "\u{FFFD}".as_bytes())),
            None => kept(first_char_len(text)),
        }
    }

    /// llama.cpp leaves alone whatever starts like a user-defined token, whole or not.
    fn shared_with_user_defined(&self, text: &[u8]) -> usize {
        let spelling = |id: &TokenId| self.vocabulary.stored.tokens.get(*id);
        let place = self.user_defined.partition_point(|id| spelling(id) < text);
        let neighbours = self.user_defined[place.saturating_sub(1)..].iter().take(2);
        let shared = |token: &[u8]| token.iter().zip(text).take_while(|(a, b)| a == b).count();
        neighbours.map(spelling).map(shared).max().unwrap_or(0)
    }

    /// `None` for a token that cannot come from plain text.
    fn score(&self, id: TokenId) -> Option<f32> {
        use TokenType::{Control, Normal, Unused, UserDefined};
        let declared = self.vocabulary.stored.types[id as usize];
        match (declared, self.vocabulary.token_type(id)?) {
            (Normal | Unused | UserDefined, UserDefined) | (UserDefined, Control) => Some(0.0),
            (Normal | Unused | UserDefined, _) => Some(self.vocabulary.score(id)),
            _ => None,
        }
    }

    /// By the offset at which they end. Of equal paths, the first found stays.
    fn best_steps(&self, text: &[u8]) -> Vec<Step> {
        let unreached = Step {
            total: f64::MIN,
            start: 0,
            token: None,
        };
        let mut steps = vec![unreached; text.len() + 1];
        steps[0].total = 0.0;
        let mut start = 0;
        while start < text.len() {
            let (rest, so_far) = (&text[start..], steps[start].total);
            let mut offer = |length: usize, token, score: f32| {
                let total = so_far + f64::from(score);
                if total > steps[start + length].total {
                    steps[start + length] = Step {
                        total,
                        start,
                        token,
                    };
                }
            };
            let char_len = first_char_len(rest);
            let mut is_known = false;
            for prefix in self.lengths.prefixes(rest) {
                if let Some(id) = self.vocabulary.id(prefix)
                    && let Some(score) = self.score(id)
                {
                    offer(prefix.len(), Some(id), score);
                    is_known |= prefix.len() == char_len;
                }
            }
            if !is_known {
                offer(char_len, None, self.unknown_score);
            }
            start += char_len;
        }
        steps
    }
}

impl Tokenizer for Unigram {
    fn vocabulary(&self) -> &Vocabulary {
        &self.vocabulary
    }

    fn encode_plain(&self, text: &str, ids: &mut Vec<TokenId>) -> Result<()> {
        let text = self.normalize(text)?;
        let steps = self.best_steps(&text);
        let mut path = Vec::new();
        let mut end = text.len();
        while end > 0 {
            let step = steps[end];
            path.push(step.token.map_or_else(|| self.vocabulary.unknown(), Ok)?);
            end = step.start;
        }
        // A run of unknown characters is one token.
        path.dedup_by(|a, b| a == b && Some(*a) == self.vocabulary.roles.unknown);
        ids.extend(path.into_iter().rev());
        Ok(())
    }
}
