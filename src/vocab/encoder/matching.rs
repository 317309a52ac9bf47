//! The two algorithms that `tokenizers` lacks. Both look tokens up in the text as it is.

use rustc_hash::FxHashMap;
use tokenizers::models::bpe::Vocab;
use tokenizers::{Result, Token, Tokenizer};

use super::assembly::encode_words;
use crate::vocab::files::rwkv_bytes;

/// PLaMo's code counts scores in these steps, and so meets exact ties.
const STEPS_PER_UNIT: f64 = 1e4;
/// Of a character that is spelt in byte tokens.
const FALLBACK_SCORE: i64 = -10_000_000;

pub struct Matcher {
    ids: FxHashMap<Vec<u8>, u32>,
    longest_bytes: usize,
    /// By id. Without them, the longest token is taken at each step.
    scores: Option<Vec<i64>>,
    byte_ids: Vec<u32>,
}

impl Matcher {
    /// RWKV's.
    pub fn longest_first(vocab: &Vocab) -> Self {
        let tokens = vocab.iter();
        Self::new(tokens.filter_map(|(text, &id)| Some((rwkv_bytes(text)?, id))))
    }

    /// PLaMo's: the tokens with the highest sum of scores. `vocab` has every byte token.
    pub fn best_path(vocab: &Vocab, scores: &[f32]) -> Self {
        let byte_ids = (0..=u8::MAX).filter_map(|byte| vocab.get(&format!("<0x{byte:02X}>")));
        let byte_ids = Vec::from_iter(byte_ids.copied());
        let scored = vocab
            .iter()
            .filter(|(_, id)| (**id as usize) < scores.len());
        let mut matcher = Self::new(scored.map(|(text, &id)| (text.clone().into_bytes(), id)));
        matcher.ids.retain(|_, id| !byte_ids.contains(id));
        let steps = |&score: &f32| i64::from((f64::from(score) * STEPS_PER_UNIT).round() as i32);
        Self {
            scores: Some(scores.iter().map(steps).collect()),
            byte_ids,
            ..matcher
        }
    }

    fn new(tokens: impl Iterator<Item = (Vec<u8>, u32)>) -> Self {
        let ids = FxHashMap::from_iter(tokens);
        Self {
            longest_bytes: ids.keys().map(Vec::len).max().unwrap_or(0),
            ids,
            scores: None,
            byte_ids: Vec::new(),
        }
    }

    pub fn encode(&self, engine: &Tokenizer, text: &str) -> Result<Vec<u32>> {
        encode_words(engine, text, |word| {
            let ids = match &self.scores {
                Some(scores) => self.best_ids(word, scores),
                None => self.longest_ids(word.as_bytes())?,
            };
            let token = |id| Token::new(id, String::new(), (0, 0));
            Ok(ids.into_iter().map(token).collect())
        })
    }

    /// The length and id of each token that `text` starts with, longest first.
    fn starts(&self, text: &[u8]) -> impl Iterator<Item = (usize, u32)> {
        let lengths = (1..=self.longest_bytes.min(text.len())).rev();
        lengths.filter_map(move |len| Some((len, *self.ids.get(&text[..len])?)))
    }

    fn longest_ids(&self, mut text: &[u8]) -> Result<Vec<u32>> {
        let mut ids = Vec::new();
        while let Some(byte) = text.first() {
            let missing = || format!("no token is the byte {byte:#04x}");
            let (len, id) = self.starts(text).next().ok_or_else(missing)?;
            ids.push(id);
            text = &text[len..];
        }
        Ok(ids)
    }

    fn best_ids(&self, text: &str, scores: &[i64]) -> Vec<u32> {
        let bytes = text.as_bytes();
        // For each offset, the best way on: its score, and its first step's length and token.
        let mut ways = vec![(0, 0, None); bytes.len() + 1];
        for (at, character) in text.char_indices().rev() {
            let tokens = self.starts(&bytes[at..]);
            let steps = tokens.map(|(len, id)| (scores[id as usize], len, Some(id)));
            let steps = steps.chain([(FALLBACK_SCORE, character.len_utf8(), None)]);
            let onward = steps.map(|(score, len, id)| (score + ways[at + len].0, len, id));
            ways[at] = onward.max().unwrap_or_default();
        }
        let (mut ids, mut at) = (Vec::new(), 0);
        while at < bytes.len() {
            let (_, len, id) = ways[at];
            let spelt = bytes[at..at + len].iter().filter(|_| id.is_none());
            ids.extend(
                spelt
                    .map(|&byte| self.byte_ids[usize::from(byte)])
                    .chain(id),
            );
            at += len;
        }
        ids
    }
}
