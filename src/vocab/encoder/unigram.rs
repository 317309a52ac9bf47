//! Runs the `tokenizers` crate's Unigram without its trie of all pieces, which takes over 200 MiB
//! for XLM-R. Each word gets a model of just the pieces that occur in it.

use indexmap::IndexMap;
use tokenizers::models::bpe::Vocab;
use tokenizers::models::unigram::Unigram;
use tokenizers::models::wordlevel::WordLevel;
use tokenizers::{Model, Result, Token, Tokenizer};

use super::assembly::encode_words;
use crate::vocab::files::padding;

pub struct PieceScores {
    scores: Vec<f64>,
    unknown: Option<usize>,
    pub byte_fallback: bool,
    longest_bytes: usize,
    /// The cost of unknown text is derived from it.
    lowest_score: f64,
}

impl PieceScores {
    /// Also returns a model that only maps pieces to ids, for the engine to hold.
    pub fn new(
        pieces: Vec<(String, f64)>,
        unknown: Option<usize>,
        byte_fallback: bool,
    ) -> Result<(Self, WordLevel)> {
        if pieces.len() <= unknown.unwrap_or(0) {
            return Err(
                "it has no tokens, or the id of its unknown token is past the last one".into(),
            );
        }
        let scores: Vec<f64> = pieces.iter().map(|(_, score)| *score).collect();
        let longest_bytes = pieces.iter().map(|(text, _)| text.len()).max();
        let mut vocab = Vocab::with_capacity(pieces.len());
        for (id, (text, _)) in (0..).zip(pieces) {
            // Of two equal pieces, the later is used.
            if let Some(earlier) = vocab.insert(text, id) {
                vocab.insert(padding(earlier as usize), earlier);
            }
        }
        let this = Self {
            lowest_score: scores.iter().copied().fold(f64::INFINITY, f64::min),
            longest_bytes: longest_bytes.unwrap_or(0),
            scores,
            unknown,
            byte_fallback,
        };
        Ok((this, WordLevel::builder().vocab(vocab).build()?))
    }

    pub fn encode(&self, engine: &Tokenizer, text: &str) -> Result<Vec<u32>> {
        encode_words(engine, text, |word| self.tokenize(engine.get_model(), word))
    }

    fn tokenize(&self, all: &impl Model, word: &str) -> Result<Vec<Token>> {
        let spans = word.char_indices().flat_map(|(start, _)| {
            let ends = start + 1..=word.len().min(start + self.longest_bytes);
            ends.filter_map(move |end| word.get(start..end))
        });
        let bytes = word.bytes().filter(|_| self.byte_fallback);
        let bytes = bytes.filter_map(|byte| all.token_to_id(&format!("<0x{byte:02X}>")));
        let ids = (self.unknown.map(|id| id as u32).into_iter())
            .chain(spans.filter_map(|span| all.token_to_id(span)))
            .chain(bytes);
        let piece = |id| {
            (
                all.id_to_token(id).unwrap_or_default(),
                self.scores[id as usize],
            )
        };
        let found: IndexMap<u32, _> = ids.map(|id| (id, piece(id))).collect();
        // No text matches an empty piece.
        let pieces = found
            .values()
            .cloned()
            .chain([(String::new(), self.lowest_score)]);
        let model = Unigram::from(
            pieces.collect(),
            self.unknown.map(|_| 0),
            self.byte_fallback,
        )?;
        let mut tokens = model.tokenize(word)?;
        for token in &mut tokens {
            token.id = *found
                .get_index(token.id as usize)
                .ok_or("an empty token")?
                .0;
        }
        Ok(tokens)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gives_the_ids_of_the_whole_model() {
        let mut random = fastrand::Rng::with_seed(7);
        let mut text = |alphabet: &str, longest: usize| -> String {
            let letters: Vec<char> = alphabet.chars().collect();
            let length = random.usize(1..=longest);
            (0..length)
                .map(|_| letters[random.usize(..letters.len())])
                .collect()
        };
        for byte_fallback in [false, true] {
            let texts = (0..60).map(|_| text("abcé中", 4));
            let texts = texts.chain(["<0x78>", "<unk>"].map(String::from));
            let pieces: Vec<_> = texts.zip((0..).map(|n| -f64::from(n * 7 % 23))).collect();
            let whole =
                Tokenizer::new(Unigram::from(pieces.clone(), Some(61), byte_fallback).unwrap());
            let (scores, ids) = PieceScores::new(pieces, Some(61), byte_fallback).unwrap();
            let engine = Tokenizer::new(ids);
            for text in (0..200).map(|_| text("aabcé中xy", 12)) {
                let expected = whole.encode_fast(text.as_str(), false).unwrap();
                assert_eq!(
                    scores.encode(&engine, &text).unwrap(),
                    expected.get_ids(),
                    "{text}"
                );
            }
        }
    }
}
