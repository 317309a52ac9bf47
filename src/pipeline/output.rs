//! Output that appears under its name only when it is whole and on the disk.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use tempfile::NamedTempFile;

use crate::error::{Error, Result};
use crate::gguf::{GgufFile, split};
use crate::plan::OutputFile;
use crate::platform;

const FLUSH_PAUSE: Duration = Duration::from_millis(20);

/// A temporary file beside its destination. Dropping it removes it.
pub struct PendingFile {
    temporary: NamedTempFile,
    destination: PathBuf,
}

impl PendingFile {
    pub(super) fn create(planned: &OutputFile) -> Result<Self> {
        let destination = &planned.path;
        // Opened here, since tempfile's own files are readable by their owner alone.
        let open = |path: &Path| {
            File::options()
                .read(true)
                .write(true)
                .create_new(true)
                .open(path)
        };
        let name = destination
            .file_name()
            .unwrap_or_default()
            .to_string_lossy();
        // Shortened, so that the whole stays within the system's limit on names.
        let prefix = format!("{name:.56}.");
        let temporary = (tempfile::Builder::new().prefix(&prefix).suffix(".partial"))
            .make_in(folder_of(destination), open)
            .map_err(Error::io(destination, "create"))?;
        let file = Self {
            temporary,
            destination: destination.clone(),
        };
        let sized = file.temporary.as_file().set_len(planned.layout.file_len);
        sized.map_err(Error::io(destination, "write"))?;
        file.write_at(&planned.layout.header, 0)?;
        Ok(file)
    }

    pub(super) fn write_at(&self, bytes: &[u8], offset: u64) -> Result<()> {
        platform::write_all_at(self.temporary.as_file(), bytes, offset)
            .map_err(Error::io(&self.destination, "write"))
    }

    fn flush(&self) -> Result<()> {
        (self.temporary.as_file().sync_data()).map_err(Error::io(&self.destination, "write"))
    }

    pub fn temporary_path(&self) -> &Path {
        self.temporary.path()
    }

    /// Gives the file its name, replacing any earlier one.
    pub fn commit(self) -> Result<()> {
        if let Ok(earlier) = fs::metadata(&self.destination) {
            // Some file systems have no permissions to keep.
            self.temporary
                .as_file()
                .set_permissions(earlier.permissions())
                .ok();
        }
        let renamed = self.temporary.persist(&self.destination);
        renamed
            .map(drop)
            .map_err(|failure| Error::io(&self.destination, "replace")(failure.error))
    }
}

/// Runs `work` while the disk takes what it has written so far, so that little is left to wait
/// for at the end. On success the files are on the disk.
pub(super) fn while_flushing(
    files: &[PendingFile],
    work: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let flush = || files.iter().try_for_each(PendingFile::flush);
    let (working, done) = mpsc::channel::<()>();
    thread::scope(|scope| {
        let flusher = scope.spawn(move || {
            while done.recv_timeout(FLUSH_PAUSE) == Err(RecvTimeoutError::Timeout) {
                flush()?;
            }
            Ok(())
        });
        let worked = work();
        drop(working);
        // The system reports a failed write only once, so the flusher's result matters.
        worked.and(flusher.join().expect("flushing does not panic"))
    })?;
    flush()
}

fn folder_of(path: &Path) -> &Path {
    path.parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

/// Refuses a destination whose replacement would lose something, or that cannot be made.
pub fn refuse_unsafe_destination(destination: &Path, inputs: &[PathBuf]) -> Result<()> {
    let refuse = |cause: String, remedy| Err(Error::invalid(destination.display(), cause, remedy));
    let Ok(existing) = fs::metadata(destination) else {
        let names_a_folder = destination
            .to_string_lossy()
            .ends_with(std::path::is_separator);
        return match if names_a_folder {
            destination
        } else {
            folder_of(destination)
        } {
            folder if folder.is_dir() => Ok(()),
            folder => refuse(
                format!("there is no folder {}", folder.display()),
                "Create it first.",
            ),
        };
    };
    if !existing.is_file() {
        return refuse(
            "it exists, and is not a regular file".into(),
            "Choose another output name.",
        );
    }
    let is_same = |input: &&PathBuf| same_file::is_same_file(input, destination).unwrap_or(false);
    match inputs.iter().find(is_same) {
        Some(input) => {
            let cause = format!("the output would replace the input {}", input.display());
            refuse(cause, "Choose another output name.")
        }
        // A slip in the order of arguments must not cost someone a checkpoint.
        None if existing.len() > 0 && !is_gguf(destination) => refuse(
            "it exists, and is not a GGUF file".into(),
            "Choose another output name, or delete it first.",
        ),
        None => Ok(()),
    }
}

fn is_gguf(path: &Path) -> bool {
    split::has_gguf_ending(path) || GgufFile::open(path).is_ok()
}
