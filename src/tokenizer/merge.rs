//! Joins neighbouring symbols, best pair first: the loop that BPE and SentencePiece share.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::iter;

use super::Vocabulary;

/// Its buffers serve word after word. A symbol is known by the offset at which it starts.
#[derive(Default)]
pub struct Merger {
    /// Where each symbol ends, or zero where none starts.
    ends: Vec<usize>,
    /// By the offset at which a symbol ends, where it starts.
    starts: Vec<usize>,
    /// Rank, start, middle and end. Of equal ranks, the leftmost comes first.
    pairs: BinaryHeap<Reverse<(u32, usize, usize, usize)>>,
}

impl Merger {
    /// Begins with the characters of `word`. `rank` gets the text of a pair and the length of its
    /// first half, and gives `None` if the two do not join. The lowest rank joins first.
    pub fn merge<'a>(
        &mut self,
        word: &'a str,
        mut rank: impl FnMut(&str, usize) -> Option<u32>,
    ) -> impl Iterator<Item = &'a str> {
        let (ends, starts, pairs) = (&mut self.ends, &mut self.starts, &mut self.pairs);
        ends.clear();
        ends.resize(word.len() + 1, 0);
        starts.resize(word.len() + 1, 0);
        let mut pair = |start: usize, middle: usize, end: usize| {
            let rank = rank(&word[start..end], middle - start)?;
            Some(Reverse((rank, start, middle, end)))
        };
        for (start, character) in word.char_indices() {
            let end = start + character.len_utf8();
            (ends[start], starts[end]) = (end, start);
            if start > 0 {
                pairs.extend(pair(starts[start], start, end));
            }
        }
        while let Some(Reverse((_, start, middle, end))) = pairs.pop() {
            // One half may have joined another symbol since.
            if ends[start] != middle || ends[middle] != end {
                continue;
            }
            (ends[start], ends[middle], starts[end]) = (end, 0, start);
            if start > 0 {
                pairs.extend(pair(starts[start], start, end));
            }
            if end < word.len() {
                pairs.extend(pair(start, end, ends[end]));
            }
        }
        let mut start = 0;
        iter::from_fn(move || {
            let symbol = word.get(start..ends[start]).filter(|s| !s.is_empty())?;
            start += symbol.len();
            Some(symbol)
        })
    }
}

/// Ranks pairs by their place among the file's merges.
pub fn by_merge_order(vocabulary: &Vocabulary) -> impl FnMut(&str, usize) -> Option<u32> {
    let mut merge = String::new();
    move |pair, middle| {
        merge.clear();
        merge.extend([&pair[..middle], " ", &pair[middle..]]);
        vocabulary.stored.merges.find(merge.as_bytes())
    }
}
