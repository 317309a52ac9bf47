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

/// The inverse of `part_path`.
pub fn whole_path(part: &Path) -> Option<PathBuf> {
    let name = part.file_name()?.to_str()?.strip_suffix(".gguf")?;
    let (rest, count) = name.rsplit_once("-of-")?;
    let (stem, number) = rest.rsplit_once('-')?;
    let is_number = |text: &str| text.len() == 5 && text.bytes().all(|b| b.is_ascii_digit());
    (is_number(number) && is_number(count)).then(|| part.with_file_name(format!("{stem}.gguf")))
}
