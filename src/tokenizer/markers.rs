//! Cuts special tokens out of the text.

use std::cmp::Reverse;

use super::roles::Stripping;
use super::{TokenId, Vocabulary};

pub enum Fragment<'a> {
    Marker(TokenId),
    /// Never empty.
    Plain(&'a str),
}

/// Where two special tokens overlap, the longer wins, even if it starts later.
pub fn partition<'a>(
    vocabulary: &Vocabulary,
    text: &'a str,
    parse_special: bool,
) -> Vec<Fragment<'a>> {
    let bytes = text.as_bytes();
    let mut candidates = Vec::new();
    for (start, _) in text.char_indices() {
        for prefix in vocabulary.roles.special_lengths.prefixes(&bytes[start..]) {
            if let Some(id) = vocabulary.id(prefix)
                && let Some(token_type) = vocabulary.token_type(id)
                && token_type.is_special()
                && (parse_special || !token_type.is_hidden())
                && text.is_char_boundary(start + prefix.len())
            {
                candidates.push((Reverse(prefix.len()), id, start));
            }
        }
    }
    candidates.sort_unstable();

    let mut taken = vec![false; bytes.len()];
    let mut markers = Vec::new();
    for (Reverse(length), id, mut start) in candidates {
        let mut end = start + length;
        if taken[start..end].contains(&true) {
            continue;
        }
        let is_free_space = |at: usize| matches!(bytes[at], b'\t'..=b'\r' | b' ') && !taken[at];
        match vocabulary.roles.stripping {
            Stripping::Before(mask) if id == mask => {
                start -= (0..start).rev().take_while(|&at| is_free_space(at)).count();
            }
            Stripping::AfterAllBut(others) if !others.contains(&id) => {
                end += (end..bytes.len())
                    .take_while(|&at| is_free_space(at))
                    .count();
            }
            _ => {}
        }
        taken[start..end].fill(true);
        markers.push((start, end, id));
    }
    markers.sort_unstable();

    let plain = |text: &'a str| (!text.is_empty()).then_some(Fragment::Plain(text));
    let mut fragments = Vec::new();
    let mut done = 0;
    for (start, end, id) in markers {
        fragments.extend(plain(&text[done..start]));
        fragments.push(Fragment::Marker(id));
        done = end;
    }
    fragments.extend(plain(&text[done..]));
    fragments
}
