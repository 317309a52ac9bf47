//! How the parts of a split model are named and marked, as llama-gguf-split does it.

use std::path::{Path, PathBuf};

use super::{Metadata, keys};

/// The part number is a u16.
pub const MAX_PARTS: usize = u16::MAX as usize;

/// The index of this part, from 0, and the number of parts. A whole file is part 0 of 1.
pub fn position(metadata: &Metadata) -> (usize, usize) {
    let number = |key| metadata.integer(key).unwrap_or(0).min(MAX_PARTS as u64) as usize;
    // A merged file keeps the keys, with a count of 0.
    (number(keys::SPLIT_INDEX), number(keys::SPLIT_COUNT).max(1))
}

pub fn mark(metadata: &mut Metadata, index: usize, count: usize, tensor_count: usize) {
    metadata.set(keys::SPLIT_INDEX, index as u16);
    metadata.set(keys::SPLIT_TENSOR_COUNT, tensor_count as i32);
    metadata.set(keys::SPLIT_COUNT, count as u16);
}

pub fn unmark(metadata: &mut Metadata) {
    for key in [
        keys::SPLIT_INDEX,
        keys::SPLIT_COUNT,
        keys::SPLIT_TENSOR_COUNT,
    ] {
        metadata.remove(key);
    }
}

/// `model.gguf` becomes `model-00001-of-00003.gguf`.
pub fn part_path(whole: &Path, index: usize, count: usize) -> PathBuf {
    with_suffix(whole, &format!("{:05}-of-{count:05}", index + 1))
}

/// `model.gguf` becomes `model-SUFFIX.gguf`.
pub fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = if has_gguf_ending(path) {
        path.with_extension("").into_os_string()
    } else {
        path.into()
    };
    name.push(format!("-{suffix}.gguf"));
    name.into()
}

pub fn has_gguf_ending(path: &Path) -> bool {
    path.extension()
        .is_some_and(|ending| ending.eq_ignore_ascii_case("gguf"))
}

/// The inverse of `part_path`: the whole path, the index from 0 and the number of parts.
pub fn parse_part_path(part: &Path) -> Option<(PathBuf, usize, usize)> {
    let name = part.file_name()?.to_str()?.strip_suffix(".gguf")?;
    let (rest, count) = name.rsplit_once("-of-")?;
    let (stem, number) = rest.rsplit_once('-')?;
    let parse = |text: &str| {
        let is_number = text.len() == 5 && text.bytes().all(|b| b.is_ascii_digit());
        text.parse::<usize>().ok().filter(|_| is_number)
    };
    let whole = part.with_file_name(format!("{stem}.gguf"));
    Some((whole, parse(number)?.saturating_sub(1), parse(count)?))
}

pub fn whole_path(part: &Path) -> Option<PathBuf> {
    parse_part_path(part).map(|(whole, ..)| whole)
}

/// The whole path, and the number of parts if `path` is named as a part.
pub fn whole_and_count(path: &Path) -> (PathBuf, Option<usize>) {
    parse_part_path(path).map_or((path.into(), None), |(whole, _, n)| (whole, Some(n)))
}
