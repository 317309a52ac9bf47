//! PLaMo 2's tokenizer: the cheapest way through the raw text, with bytes for what has no token.

use super::table::Lengths;
use super::{Result, TokenId, TokenType, Tokenizer, Vocabulary, refused};

/// Costs are scores, negated and in steps of 1e-4. This is that of a character in byte tokens.
const FALLBACK_COST: i64 = 10_000_000;

pub struct Plamo {
    vocabulary: Vocabulary,
    lengths: Lengths,
    byte_ids: Vec<TokenId>,
}

#[derive(Clone, Copy, Default)]
struct Step {
    /// Of the whole way from here to the end.
    cost: i64,
    end: usize,
    token: Option<TokenId>,
}

impl Plamo {
    pub fn new(vocabulary: Vocabulary) -> Result<Self> {
        let is_byte = |id: &TokenId| vocabulary.token_type(*id) == Some(TokenType::Byte);
        let byte_ids = (0..=u8::MAX).map(|byte| vocabulary.byte_token(byte).filter(is_byte));
        let Some(byte_ids) = byte_ids.collect() else {
            return refused("llama.cpp needs all 256 byte tokens in a plamo2 vocabulary");
        };
        Ok(Self {
            lengths: vocabulary.token_lengths(),
            vocabulary,
            byte_ids,
        })
    }
}

impl Tokenizer for Plamo {
    fn vocabulary(&self) -> &Vocabulary {
        &self.vocabulary
    }

    fn encode_plain(&self, text: &str, ids: &mut Vec<TokenId>) -> Result<()> {
        let (vocabulary, text) = (
            &self.vocabulary,
            text.strip_prefix('\u{feff}').unwrap_or(text),
        );
        let mut steps = vec![Step::default(); text.len() + 1];
        for (start, character) in text.char_indices().rev() {
            let step = |len: usize, cost: i64, token| Step {
                cost: cost + steps[start + len].cost,
                end: start + len,
                token,
            };
            let prefixes = self.lengths.prefixes(&text.as_bytes()[start..]).rev();
            let prefixes = prefixes.filter(|prefix| text.is_char_boundary(start + prefix.len()));
            let tokens = prefixes.filter_map(|prefix| {
                let id = vocabulary.id(prefix)?;
                let score = (f64::from(vocabulary.score(id)) * 1e4).round() as i32;
                (vocabulary.token_type(id) != Some(TokenType::Byte))
                    .then(|| step(prefix.len(), -i64::from(score), Some(id)))
            });
            // Of equal ways, the first is kept, which starts with the longest token.
            let all = tokens.chain([step(character.len_utf8(), FALLBACK_COST, None)]);
            steps[start] = all.min_by_key(|step| step.cost).unwrap_or_default();
        }
        let mut start = 0;
        while start < text.len() {
            let Step { end, token, .. } = steps[start];
            match token {
                Some(id) => ids.push(id),
                None => ids.extend(text[start..end].bytes().map(|b| self.byte_ids[b as usize])),
            }
            start = end;
        }
        Ok(())
    }
}
