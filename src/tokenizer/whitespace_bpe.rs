//! BPE over the raw text of each word, with the whitespace left out, as in Jina's Chinese embedder.

use super::merge::{Merger, by_merge_order};
use super::{Result, TokenId, Tokenizer, Vocabulary};

pub struct WhitespaceBpe(pub Vocabulary);

impl Tokenizer for WhitespaceBpe {
    fn vocabulary(&self) -> &Vocabulary {
        &self.0
    }

    fn encode_plain(&self, text: &str, ids: &mut Vec<TokenId>) -> Result<()> {
        let vocabulary = &self.0;
        let (mut merger, mut rank) = (Merger::default(), by_merge_order(vocabulary));
        // llama.cpp maps each character to just one.
        let lower = |character: char| character.to_lowercase().next().unwrap_or(character);
        for word in text.split_whitespace() {
            let word = match vocabulary.settings().lowercase {
                true => word.chars().map(lower).collect(),
                false => word.to_owned(),
            };
            let symbols = merger.merge(&word, &mut rank);
            ids.extend(symbols.filter_map(|symbol| vocabulary.id(symbol)));
        }
        Ok(())
    }
}
