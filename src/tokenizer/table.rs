//! Finds strings among half a million, with no allocation for each.
//!
//! At that size `hashbrown::HashTable` takes half as long again, both to fill and to search.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

/// Strings in one allocation, found by position or by text.
pub struct StringTable {
    bytes: Vec<u8>,
    /// Where each string starts, and where the last one ends. A GGUF header is far below 4 GiB.
    bounds: Vec<u32>,
    /// Open addressing, at most two thirds full. The low bits of a slot hold a position plus one.
    /// The bits above hold part of the hash, so that most misses never touch the text.
    slots: Vec<u32>,
}

impl StringTable {
    /// Room for `count` strings and no more.
    pub fn new(count: usize) -> Self {
        let mut bounds = Vec::with_capacity(count + 1);
        bounds.push(0);
        Self {
            bytes: Vec::new(),
            bounds,
            slots: vec![0; (count + count / 2 + 1).next_power_of_two()],
        }
    }

    /// Returns the position of an equal earlier string, which stays the one that is found.
    pub fn push(&mut self, text: &[u8]) -> Option<u32> {
        let found = self.probe(text);
        self.bytes.extend_from_slice(text);
        self.bounds.push(self.bytes.len() as u32);
        if let Err((free, tag)) = found {
            self.slots[free] = tag | self.len() as u32;
        }
        found.ok()
    }

    pub fn len(&self) -> usize {
        self.bounds.len() - 1
    }

    pub fn get(&self, position: u32) -> &[u8] {
        let position = position as usize;
        &self.bytes[self.bounds[position] as usize..self.bounds[position + 1] as usize]
    }

    pub fn find(&self, text: &[u8]) -> Option<u32> {
        self.probe(text).ok()
    }

    /// The position of `text`, or else the free slot and the hash bits for it.
    fn probe(&self, text: &[u8]) -> Result<u32, (usize, u32)> {
        let mask = self.slots.len() as u32 - 1;
        let hash = FxBuildHasher.hash_one(text) as u32;
        let (mut at, tag) = (hash & mask, hash & !mask);
        loop {
            let slot = self.slots[at as usize];
            if slot == 0 {
                return Err((at as usize, tag));
            }
            let position = (slot & mask) - 1;
            if slot & !mask == tag && self.get(position) == text {
                return Ok(position);
            }
            at = (at + 1) & mask;
        }
    }
}

/// The lengths that some strings have, by first byte. With a table to look them up in, this does
/// the work of a trie and costs next to nothing to build.
pub struct Lengths(Vec<Vec<usize>>);

impl Lengths {
    pub fn of<'a>(strings: impl Iterator<Item = &'a [u8]>) -> Self {
        let mut by_first_byte = vec![Vec::new(); 256];
        for string in strings {
            let Some(&first) = string.first() else {
                continue;
            };
            let lengths = &mut by_first_byte[usize::from(first)];
            if let Err(place) = lengths.binary_search(&string.len()) {
                lengths.insert(place, string.len());
            }
        }
        Self(by_first_byte)
    }

    /// The prefixes of `text` that might be among the strings, shortest first.
    pub fn prefixes<'a>(&self, text: &'a [u8]) -> impl DoubleEndedIterator<Item = &'a [u8]> {
        let lengths = text.first().map(|&first| &self.0[usize::from(first)]);
        (lengths.into_iter().flatten()).filter_map(|&length| text.get(..length))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn finds_the_first_of_equal_strings_at_any_size() {
        let mut random = fastrand::Rng::with_seed(1);
        for count in (0..40).chain([3000]) {
            let mut table = StringTable::new(count);
            let mut expected = HashMap::new();
            for position in 0..count as u32 {
                let text = random.u16(..4000).to_string();
                assert_eq!(table.push(text.as_bytes()), expected.get(&text).copied());
                assert_eq!(table.get(position), text.as_bytes());
                expected.entry(text).or_insert(position);
            }
            for text in (0..4000).map(|number| number.to_string()) {
                assert_eq!(table.find(text.as_bytes()), expected.get(&text).copied());
            }
        }
    }
}
