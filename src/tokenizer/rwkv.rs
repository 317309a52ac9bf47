//! RWKV's World tokenizer: the longest token at each step, among tokens of any bytes.

use super::table::{Lengths, StringTable};
use super::{Result, TokenId, Tokenizer, Vocabulary, refused};

pub struct Rwkv {
    vocabulary: Vocabulary,
    /// The bytes of each token, from the last to the first, since the later of two is found.
    reversed: StringTable,
    lengths: Lengths,
}

impl Rwkv {
    pub fn new(vocabulary: Vocabulary) -> Self {
        let count = vocabulary.len() as TokenId;
        let mut reversed = StringTable::new(vocabulary.len());
        for id in (0..count).rev() {
            reversed.push(&vocabulary.piece(id).unwrap_or_default());
        }
        Self {
            lengths: Lengths::of((0..count).map(|place| reversed.get(place))),
            vocabulary,
            reversed,
        }
    }
}

impl Tokenizer for Rwkv {
    fn vocabulary(&self) -> &Vocabulary {
        &self.vocabulary
    }

    fn encode_plain(&self, text: &str, ids: &mut Vec<TokenId>) -> Result<()> {
        let mut rest = text.as_bytes();
        while let Some(byte) = rest.first() {
            let mut prefixes = self.lengths.prefixes(rest).rev();
            let found = prefixes.find_map(|text| Some((text.len(), self.reversed.find(text)?)));
            let Some((len, place)) = found else {
                return refused(format!("no token is the byte {byte:#04x}"));
            };
            ids.push(self.vocabulary.len() as TokenId - 1 - place);
            rest = &rest[len..];
        }
        Ok(())
    }
}

/// The bytes that a token with backslashes stands for.
pub fn unescaped(token: &[u8]) -> Vec<u8> {
    let digit = |byte: u8| byte.wrapping_sub(if byte >= b'a' { b'a' - 10 } else { b'0' });
    let mut bytes = token.iter().copied();
    let next = || {
        Some(match bytes.next()? {
            b'\\' => match bytes.next()? {
                b'n' => b'\n',
                b'r' => b'\r',
                b't' => b'\t',
                b'x' => (digit(bytes.next()?) << 4).wrapping_add(digit(bytes.next()?)),
                other => other,
            },
            plain => plain,
        })
    };
    std::iter::from_fn(next).collect()
}
