//! What the forms of tiktoken's BPE share: tokens are bytes, and their ranks stand in for merges.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use tokenizers::AddedToken;
use tokenizers::models::bpe::{Merges, Vocab};

use super::plain::split_into_bytes;
use super::{BpeOptions, Definition, Model, Settings, damaged};
use crate::error::Result;

/// Finding a token's merge takes time with the square of its length.
const LONGEST_TOKEN_BYTES: usize = 1024;

pub struct Ranks {
    /// Each ordinary token with its id. The lower the id, the sooner the token is made.
    pub tokens: Vec<(Vec<u8>, u32)>,
    /// By id. Those that the settings describe take their place.
    pub specials: BTreeMap<u32, String>,
    pub pattern: String,
}

impl Ranks {
    pub fn into_definition(self, file: String, settings: &Settings) -> Result<Definition> {
        let is_unusable = |bytes: &[u8]| !(1..=LONGEST_TOKEN_BYTES).contains(&bytes.len());
        if let Some((bytes, id)) = self.tokens.iter().find(|(bytes, _)| is_unusable(bytes)) {
            let len = bytes.len();
            let cause = format!("token {id} has {len} bytes, not 1 to {LONGEST_TOKEN_BYTES}");
            return Err(damaged(&file, cause));
        }
        let alphabet = byte_alphabet();
        let spell = |bytes: &[u8]| String::from_iter(bytes.iter().map(|&b| alphabet[b as usize]));
        let mut vocab = Vocab::with_capacity(self.tokens.len() + self.specials.len());
        let added = settings.numbered_tokens_over(self.specials);
        let ordinary = self.tokens.iter().map(|(bytes, id)| (spell(bytes), *id));
        for (text, id) in ordinary.chain(added.iter().map(|(&id, t)| (t.content.clone(), id))) {
            if let Some(other) = vocab.insert(text, id).filter(|&other| other != id) {
                let cause = format!("tokens {other} and {id} are the same");
                return Err(damaged(&file, cause));
            }
        }
        let has_byte = |byte: &u8| vocab.contains_key(&spell(&[*byte]));
        if let Some(byte) = (0..=u8::MAX).find(|byte| !has_byte(byte)) {
            return Err(damaged(&file, format!("no token is the byte {byte:#04x}")));
        }
        let model = Model::Bpe {
            vocab,
            merges: merges(&self.tokens, spell),
            options: BpeOptions {
                ignore_merges: true,
                ..BpeOptions::default()
            },
        };
        Ok(Definition {
            pre_tokenizer: split_into_bytes(Some(&self.pattern), false),
            added_tokens: Vec::<AddedToken>::from_iter(added.into_values()),
            has_ranks: true,
            ..Definition::new(file, model)
        })
    }
}

/// GPT-2's: printable Latin-1 stands for itself, and the other bytes count up from U+0100.
fn byte_alphabet() -> Vec<char> {
    let mut spare = '\u{100}'..;
    let spelling = |byte| match byte {
        b'!'..=b'~' | 0xA1..=0xAC | 0xAE.. => Some(char::from(byte)),
        _ => spare.next(),
    };
    (0..=u8::MAX).filter_map(spelling).collect()
}

/// tiktoken joins whichever neighbours make the token of the lowest rank. Within any text, a token
/// comes about by the same steps as when it stands alone, so its last step is its only merge.
fn merges(tokens: &[(Vec<u8>, u32)], spell: impl Fn(&[u8]) -> String) -> Merges {
    let ranks = FxHashMap::from_iter(tokens.iter().map(|(bytes, id)| (&bytes[..], *id)));
    let mut ranked = Vec::from_iter(tokens);
    ranked.sort_by_key(|(_, id)| *id);
    let halves = (ranked.iter()).filter_map(|(bytes, _)| last_step(bytes, &ranks));
    Vec::from_iter(halves.map(|(left, right)| (spell(left), spell(right))))
}

/// `None` for a single byte, and for a token that no steps lead to.
fn last_step<'a>(token: &'a [u8], ranks: &FxHashMap<&[u8], u32>) -> Option<(&'a [u8], &'a [u8])> {
    let mut bounds = Vec::from_iter(0..=token.len());
    let rank = |three: &[usize]| ranks.get(&token[three[0]..three[2]]).copied();
    // For each part but the last, the rank of what it makes with the next.
    let mut pairs = Vec::from_iter(bounds.windows(3).map(rank));
    while pairs.len() > 1 {
        let places = pairs.iter().enumerate();
        let (_, at) = places.filter_map(|(at, &rank)| Some((rank?, at))).min()?;
        bounds.remove(at + 1);
        pairs.remove(at);
        for changed in at.saturating_sub(1)..pairs.len().min(at + 1) {
            pairs[changed] = rank(&bounds[changed..]);
        }
    }
    (pairs.len() == 1).then(|| token.split_at(bounds[1]))
}
