//! The temporary files behind outputs, and how they go when a run ends early.
//!
//! A run that is asked to stop removes its own. A run that is killed cannot, so each holds a lock
//! on its files, which the system lets go with the process: a file without one is a leftover.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use crate::gguf::split;
use crate::platform;

const ENDING: &str = ".partial";
const RANDOM_LEN: usize = 6;
/// In place of the random letters, which never include an underscore.
const LOCK_MARK: &str = "_lock_";
/// How much of the destination's name is kept, to stay within the system's limit on names.
const MOST_NAME_CHARS: usize = 56;

/// The temporary files of this process. Whoever holds the lock may create or rename them.
static OURS: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

pub(super) fn ours() -> MutexGuard<'static, BTreeSet<PathBuf>> {
    OURS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Creates an empty file beside `destination`.
pub(super) fn create(destination: &Path) -> io::Result<NamedTempFile> {
    // Opened here, since tempfile's own files are readable by their owner alone.
    let open = |path: &Path| {
        let file = File::create_new(path)?;
        platform::claim(&file);
        // Until it was claimed, another run could remove it as a leftover. tempfile then retries.
        match path.try_exists()? {
            true => Ok(file),
            false => Err(io::ErrorKind::AlreadyExists.into()),
        }
    };
    let mut ours = ours();
    let file = (tempfile::Builder::new().prefix(&prefix(destination)))
        .rand_bytes(RANDOM_LEN)
        .suffix(ENDING)
        .make_in(folder_of(destination), open)?;
    ours.insert(file.path().into());
    Ok(file)
}

/// Removes this process's temporary files, then calls `exit`. Meanwhile none is made or renamed.
pub fn discard_unfinished(exit: impl FnOnce()) {
    let ours = ours();
    for path in ours.iter() {
        fs::remove_file(path).ok();
    }
    exit();
}

/// A name that every run agrees on, and that is cleaned up like any other temporary file.
pub(super) fn lock_path(destination: &Path) -> PathBuf {
    destination.with_file_name(prefix(destination) + LOCK_MARK + ENDING)
}

/// Removes what killed runs left in `folder` for these destinations, or for the same outputs split
/// differently. Returns the paths.
///
/// Files for other destinations stay, even for other parts of the same set: another machine may
/// be writing those, and on some shared disks its locks do not reach this one.
pub(super) fn remove_leftovers(folder: &Path, destinations: &[&Path]) -> Vec<PathBuf> {
    let prefixes: HashSet<String> = destinations.iter().map(|path| prefix(path)).collect();
    let outputs = BTreeSet::from_iter(destinations.iter().map(|it| split::whole_and_count(it)));
    let is_ours = |found: &str| {
        let shortened_name = found.rsplit_once('.').map_or("", |(name, _hash)| name);
        let part = split::parse_part_path(shortened_name.as_ref());
        let is_split_differently = |(whole, our_count): &(PathBuf, Option<usize>)| match part {
            Some((_, index, count)) => {
                Some(count) != *our_count && prefix(&split::part_path(whole, index, count)) == found
            }
            None => prefix(whole) == found,
        };
        prefixes.contains(found) || outputs.iter().any(is_split_differently)
    };
    let is_candidate = |entry: &fs::DirEntry| {
        let name = entry.file_name();
        let stem = name.to_str().and_then(|name| name.strip_suffix(ENDING));
        let prefix = stem.and_then(|stem| stem.get(..stem.len().checked_sub(RANDOM_LEN)?));
        prefix.is_some_and(is_ours) && entry.metadata().is_ok_and(|file| file.is_file())
    };
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let candidates = entries.filter(is_candidate).map(|entry| entry.path());
    Vec::from_iter(candidates.filter(|path| platform::remove_unclaimed(path)))
}

/// The name is shortened, so a hash stands for all of it. The hash also sets these names apart
/// from any that a person would choose. A part keeps its numbers, for `remove_leftovers` to read.
fn prefix(destination: &Path) -> String {
    let name = destination.file_name().unwrap_or_default();
    let hash = Sha256::digest(name.as_encoded_bytes());
    let hash = u32::from_be_bytes(hash.as_chunks().0[0]);
    let name = name.to_string_lossy();
    let kept_len = split::whole_path(destination).map_or(0, |_| "-00001-of-00002.gguf".len());
    let (start, end) = name.split_at(name.len() - kept_len);
    format!("{start:.*}{end}.{hash:08x}", MOST_NAME_CHARS - kept_len)
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_unclaimed_file_of_the_same_output_is_a_leftover() {
        let folder = tempfile::tempdir().unwrap();
        let [whole, other] =
            ["a.gguf", "b.gguf"].map(|end| folder.path().join("long".repeat(20) + end));
        let part = |index, count| split::part_path(&whole, index, count);
        let abandoned = |destination: &Path| create(destination).unwrap().into_temp_path();
        let running = create(&part(0, 2)).unwrap();
        let killed = [&part(0, 2), &part(2, 3), &whole].map(|path| abandoned(path));
        let foreign = [&part(1, 2), &other, &split::part_path(&other, 2, 3)];
        let foreign = foreign.map(|path| abandoned(path));
        let by_hand = whole.with_extension("backup.partial");
        fs::write(&by_hand, "x").unwrap();

        assert_eq!(remove_leftovers(folder.path(), &[&part(0, 2)]).len(), 3);
        assert!(killed.iter().all(|path| !path.exists()));
        assert!(foreign.iter().all(|path| path.exists()));
        assert!(running.path().exists() && by_hand.exists());
    }
}
