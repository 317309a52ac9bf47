//! Keeps two runs from writing the same split output at once.
//!
//! A single file gets its name in one step. Parts are renamed one by one, so two runs could leave
//! a mix of both models, which loads without any error.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use same_file::Handle;

use super::partial;
use crate::error::{Error, Result};
use crate::gguf::split;

/// Some file systems give a file no stable identity, so the comparison below may never succeed.
const MOST_ATTEMPTS: usize = 8;

/// A locked temporary file. Dropping it removes the file.
pub struct OutputLock {
    path: PathBuf,
    _file: Handle,
}

/// Takes the first file to be written of each output, so that runs which each write a different
/// part, with `--only-split`, do not exclude one another.
pub fn lock_split_outputs<'a>(
    first_files: impl IntoIterator<Item = &'a Path>,
) -> Result<Vec<OutputLock>> {
    let is_part = |path: &&Path| split::whole_path(path).is_some();
    first_files.into_iter().filter(is_part).map(lock).collect()
}

fn lock(destination: &Path) -> Result<OutputLock> {
    let path = partial::lock_path(destination);
    let failed = || Error::io(destination, "create");
    let mut ours = partial::ours();
    let mut attempts = 0;
    loop {
        attempts += 1;
        let file = File::options()
            .append(true)
            .read(true)
            .create(true)
            .open(&path);
        let file = file.map_err(failed())?;
        // Any other error means that the file system has no locks, which must not stop the run.
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            return Err(Error::invalid(
                destination.display(),
                "another run is writing this split model",
                "Wait for that run to finish, or choose another output name.",
            ));
        }
        // The run that held the lock may have removed the file since it was opened here.
        let file = Handle::from_file(file).map_err(failed())?;
        if attempts == MOST_ATTEMPTS || Handle::from_path(&path).is_ok_and(|named| named == file) {
            ours.insert(path.clone());
            return Ok(OutputLock { path, _file: file });
        }
    }
}

impl Drop for OutputLock {
    fn drop(&mut self) {
        let mut ours = partial::ours();
        ours.remove(&self.path);
        fs::remove_file(&self.path).ok();
    }
}
