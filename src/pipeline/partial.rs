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

use crate::platform;

const ENDING: &str = ".partial";
const RANDOM_LEN: usize = 6;

/// The temporary files of this process. Whoever holds the lock may create or rename them.
static OURS: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

pub(super) fn ours() -> MutexGuard<'static, BTreeSet<PathBuf>> {
    OURS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Creates an empty file beside `destination`.
pub(super) fn create(destination: &Path) -> io::Result<NamedTempFile> {
    // Opened here, since tempfile's own files are readable by their owner alone.
    let open = |path: &Path| File::create_new(path);
    let mut ours = ours();
    let file = (tempfile::Builder::new().prefix(&prefix(destination)))
        .rand_bytes(RANDOM_LEN)
        .suffix(ENDING)
        .make_in(folder_of(destination), open)?;
    platform::claim(file.as_file());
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

/// Removes what killed runs left for these destinations in `folder`, and returns the paths.
///
/// Files for other destinations stay: on some shared disks a lock does not reach other machines.
pub(super) fn remove_leftovers(folder: &Path, destinations: &[&Path]) -> Vec<PathBuf> {
    let prefixes: HashSet<String> = destinations.iter().map(|path| prefix(path)).collect();
    let is_leftover = |entry: &fs::DirEntry| {
        let name = entry.file_name();
        let stem = name.to_str().and_then(|name| name.strip_suffix(ENDING));
        let prefix = stem.and_then(|stem| stem.get(..stem.len().checked_sub(RANDOM_LEN)?));
        prefix.is_some_and(|prefix| prefixes.contains(prefix))
            // An empty file may be so new that its run has yet to claim it.
            && entry.metadata().is_ok_and(|file| file.is_file() && file.len() > 0)
            && platform::is_unclaimed(&entry.path())
    };
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let leftovers = entries.filter(is_leftover).map(|entry| entry.path());
    leftovers
        .filter(|path| fs::remove_file(path).is_ok())
        .collect()
}

/// The name is shortened to stay within the system's limit, so a hash stands for all of it. The
/// hash also sets these names apart from any that a person would choose.
fn prefix(destination: &Path) -> String {
    let name = destination.file_name().unwrap_or_default();
    let hash = Sha256::digest(name.as_encoded_bytes());
    let hash = u32::from_be_bytes(hash.as_chunks().0[0]);
    format!("{:.56}.{hash:08x}", name.to_string_lossy())
}

pub(super) fn folder_of(path: &Path) -> &Path {
    path.parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn only_an_unclaimed_file_of_the_same_destination_is_a_leftover() {
        let folder = tempfile::tempdir().unwrap();
        let [out, other] = ["a", "b"].map(|end| folder.path().join("long".repeat(20) + end));
        let make = |destination: &Path, bytes: &[u8]| {
            let mut file = create(destination).unwrap();
            file.write_all(bytes).unwrap();
            file
        };
        let running = make(&out, b"x");
        let killed = make(&out, b"x").into_temp_path();
        let new = make(&out, b"").into_temp_path();
        let foreign = make(&other, b"x").into_temp_path();
        let by_hand = out.with_extension("backup.partial");
        fs::write(&by_hand, "x").unwrap();

        assert_eq!(remove_leftovers(folder.path(), &[&out]), [&*killed]);
        assert!(!killed.exists());
        assert!(
            [running.path(), &new, &foreign, &by_hand]
                .iter()
                .all(|path| path.exists())
        );
    }
}
