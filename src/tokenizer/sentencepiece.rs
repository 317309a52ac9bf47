//! SentencePiece, as in Llama 2: neighbours join if they make a token, highest score first.

use super::merge::Merger;
use super::{Result, SPACE_MARK, TokenId, Tokenizer, Vocabulary, refused};

pub struct SentencePiece(pub Vocabulary);

impl Tokenizer for SentencePiece {
    fn vocabulary(&self) -> &Vocabulary {
        &self.0
    }

    fn encode_plain(&self, text: &str, ids: &mut Vec<TokenId>) -> Result<()> {
        let vocabulary = &self.0;
        let mut text = text.replace(' ', SPACE_MARK);
        if vocabulary.roles.add_space_prefix {
            text.insert_str(0, SPACE_MARK);
        }

        let rank = |pair: &str, _| vocabulary.id(pair).map(|id| rank_of(vocabulary.score(id)));
        for symbol in Merger::default().merge(&text, rank) {
            if let Some(id) = vocabulary.id(symbol) {
                ids.push(id);
                continue;
            }
            for byte in symbol.bytes() {
                let Some(id) = vocabulary
                    .byte_token(byte)
                    .or_else(|| vocabulary.id([byte]))
                else {
                    return refused(format!(
                        "there is no token for {symbol:?} or for its byte <0x{byte:02X}>, \
                         on which llama.cpp fails"
                    ));
                };
                ids.push(id);
            }
        }
        Ok(())
    }
}

/// An integer that falls as the score rises.
fn rank_of(score: f32) -> u32 {
    const SIGN: u32 = 1 << 31;
    // Adding zero turns -0 into 0, so that the two tie.
    match (score + 0.0).to_bits() {
        negative @ SIGN.. => negative,
        positive => SIGN - 1 - positive,
    }
}
