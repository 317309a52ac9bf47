//! Byte-level BPE, as in GPT-2: split by regexes, spell each byte as a character, then merge.

use super::merge::{Merger, by_merge_order};
use super::{Flag, Result, TokenId, Tokenizer, Vocabulary};

pub struct ByteBpe(pub Vocabulary);

impl Tokenizer for ByteBpe {
    fn vocabulary(&self) -> &Vocabulary {
        &self.0
    }

    fn encode_plain(&self, text: &str, ids: &mut Vec<TokenId>) -> Result<()> {
        let vocabulary = &self.0;
        let (mut merger, mut rank) = (Merger::default(), by_merge_order(vocabulary));
        let mut word = String::new();
        for piece in vocabulary.split(text)? {
            word.clear();
            word.extend(piece.bytes().map(spelling_of));
            if vocabulary.has(Flag::IgnoreMerges)
                && let Some(id) = vocabulary.id(&word)
            {
                ids.push(id);
                continue;
            }
            for symbol in merger.merge(&word, &mut rank) {
                match vocabulary.id(symbol) {
                    Some(id) => ids.push(id),
                    // llama.cpp tries the bytes of the spelling, so all but ASCII is lost.
                    None => ids.extend(symbol.bytes().filter_map(|byte| vocabulary.id([byte]))),
                }
            }
        }
        Ok(())
    }
}

/// Printable Latin-1 stands for itself. The other 68 bytes take the characters from U+0100 on.
fn spelling_of(byte: u8) -> char {
    let code = match u32::from(byte) {
        low @ 0..=0x20 => 0x100 + low,
        high @ 0x7F..=0xA0 => 0x121 + (high - 0x7F),
        0xAD => 0x143,
        printable => printable,
    };
    char::from_u32(code).expect("far below the surrogates")
}

pub fn byte_spelt(character: char) -> Option<u8> {
    let byte = match u32::from(character) {
        low @ 0x100..=0x120 => low - 0x100,
        high @ 0x121..=0x142 => high - 0x121 + 0x7F,
        0x143 => 0xAD,
        other => other,
    };
    (u8::try_from(byte).ok()).filter(|&byte| spelling_of(byte) == character)
}
