//! SentencePiece's compiled normalization rules, as a step of a normalizer holds them.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

pub fn find(normalizer: &[Value]) -> Option<Vec<u8>> {
    maps(normalizer).next()?
}

/// The `tokenizers` crate panics on a map that is not.
pub fn all_are_sound(normalizer: &[Value]) -> bool {
    maps(normalizer).all(|map| map.is_some_and(|bytes| is_sound(&bytes)))
}

/// `None` for one that is not base64.
fn maps(normalizer: &[Value]) -> impl Iterator<Item = Option<Vec<u8>>> {
    let steps = normalizer
        .iter()
        .filter(|step| step["type"] == "Precompiled");
    steps.map(|step| {
        BASE64_STANDARD
            .decode(step["precompiled_charsmap"].as_str()?)
            .ok()
    })
}

/// The map is the byte length of a double-array trie, the trie, then the replacement texts. The
/// trie comes in blocks of 256 units, each of which points at a text or at other units.
fn is_sound(bytes: &[u8]) -> bool {
    let parts = bytes.split_first_chunk().and_then(|(length, rest)| {
        let (trie, texts) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        Some((trie, str::from_utf8(texts).ok()?))
    });
    let Some((trie, texts)) = parts.filter(|(trie, _)| !trie.is_empty() && trie.len() % 1024 == 0)
    else {
        return false;
    };
    let units = trie.as_chunks().0;
    units.iter().enumerate().all(|(index, unit)| {
        const IS_TEXT: usize = 1 << 31;
        match u32::from_le_bytes(*unit) as usize {
            unit @ IS_TEXT.. => texts.is_char_boundary(unit - IS_TEXT),
            unit => index ^ ((unit >> 10) << ((unit & 1 << 9) >> 6)) < units.len(),
        }
    })
}
