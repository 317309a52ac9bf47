//! SentencePiece-style BPE, as in Gemma 4 and Sarvam: merges run on whole lines of plain UTF-8.

use super::merge::{Merger, by_merge_order};
use super::{Flag, Result, SPACE_MARK, TokenId, Tokenizer, Vocabulary};

pub struct SentencePieceBpe(pub Vocabulary);

impl Tokenizer for SentencePieceBpe {
    fn vocabulary(&self) -> &Vocabulary {
        &self.0
    }

    fn encode_plain(&self, text: &str, ids: &mut Vec<TokenId>) -> Result<()> {
        let vocabulary = &self.0;
        let text = text.replace(' ', SPACE_MARK);
        let (mut merger, mut rank) = (Merger::default(), by_merge_order(vocabulary));
        for piece in vocabulary.split(&text)? {
            if vocabulary.has(Flag::WholeNewlines)
                && piece.starts_with('\n')
                && let Some(id) = vocabulary.id(piece)
            {
                ids.push(id);
                continue;
            }
            for symbol in merger.merge(piece, &mut rank) {
                match vocabulary.id(symbol) {
                    Some(id) => ids.push(id),
                    // llama.cpp drops a byte that has no token.
                    None => ids.extend(symbol.bytes().filter_map(|b| vocabulary.byte_token(b))),
                }
            }
        }
        Ok(())
    }
}
