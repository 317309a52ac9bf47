//! Brings one file into the cache, which it enters only once it is checked.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use sha1::Sha1;
use sha2::{Digest, Sha256};

use super::cache::{Cache, Entry, length};
use super::client::{Client, RemoteFile};
use super::digest::check_digest;
use super::failure::Failure;
use super::retry::retry;
use super::settings;
use crate::platform;
use crate::report::Reporter;

const SMALLEST_WITH_PROGRESS: u64 = 16 << 20;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
const BUFFER_BYTES: usize = 1 << 20;

pub struct Download<'a> {
    pub client: &'a Client,
    pub cache: &'a Cache,
    pub file: RemoteFile<'a>,
    pub entry: &'a Entry,
    pub reporter: &'a dyn Reporter,
}

impl Download<'_> {
    /// The caller holds the file's lock.
    pub fn run(&self) -> Result<(), Failure> {
        let staging = self.cache.staging(self.entry);
        let partial = staging.join(self.file.name);
        fs::create_dir_all(partial.parent().unwrap_or(&staging)).map_err(Failure::Disk)?;
        let result = self
            .check_room(&staging, &partial)
            .and_then(|()| self.with_progress(&partial, || self.transfer(&staging, &partial)))
            .and_then(|()| self.check(&partial))
            .and_then(|()| {
                // Cached files are not hashed again, so a power cut must not leave a hollow one.
                (File::options().append(true).open(&partial))
                    .and_then(|file| platform::flush(&file))
                    .and_then(|()| fs::rename(&partial, self.cache.blob(self.entry)))
                    .map_err(Failure::Disk)
            });
        // Unless the bytes are wrong, the next run goes on from here.
        let may_go_on = result.as_ref().is_err_and(|failure| {
            failure.is_temporary()
                || failure.is_lack_of_access()
                || matches!(failure, Failure::NoRoom { .. })
        });
        if !may_go_on || self.kept_bytes(&partial) == 0 {
            fs::remove_dir_all(&staging).ok();
        }
        result
    }

    /// Pieces are joined only where a SHA-256 will vouch for the whole.
    fn kept_bytes(&self, partial: &Path) -> u64 {
        let kept = length(partial).filter(|_| self.entry.lfs_sha256.is_some());
        kept.unwrap_or(0)
    }

    fn transfer(&self, staging: &Path, partial: &Path) -> Result<(), Failure> {
        // After a failure, plain requests go on from there, or else show what is wrong.
        if self.kept_bytes(partial) == 0
            && self.client.can_use_xet(self.entry)
            && self.client.download_with_xet(&self.file, staging)?
        {
            return Ok(());
        }
        loop {
            // Attempts are counted afresh after each one that got further.
            let mut got_further = false;
            retry(self.reporter, || {
                let before = self.kept_bytes(partial);
                let result = self.resume(partial, before);
                got_further = matches!(result, Err(Failure::Unreachable { .. }))
                    && self.kept_bytes(partial) > before;
                if got_further { Ok(()) } else { result }
            })?;
            if !got_further {
                return Ok(());
            }
        }
    }

    /// hf-hub can only start again from the first byte.
    fn resume(&self, partial: &Path, kept: u64) -> Result<(), Failure> {
        let file = match kept {
            0 => File::create(partial),
            _ => File::options().append(true).open(partial),
        };
        let mut file = file.map_err(Failure::Disk)?;
        if kept >= self.file.size {
            return Ok(());
        }
        let body: Box<dyn io::Read> = match kept {
            0 => Box::new(self.client.whole(&self.file)?),
            _ => Box::new(self.client.range(&self.file, kept..self.file.size, kept)?),
        };
        for_each_piece(
            body,
            |error| Failure::of_network(&error),
            |piece| file.write_all(piece),
        )
    }

    fn check(&self, partial: &Path) -> Result<(), Failure> {
        let (size, listed) = (length(partial).unwrap_or(0), self.file.size);
        if size != listed {
            return Err(Failure::Unexpected(format!(
                "the download has {size} bytes, but the Hub lists {listed}"
            )));
        }
        match &self.entry.lfs_sha256 {
            Some(listed) => check_digest("SHA-256", &digest(Sha256::new(), partial)?, listed),
            None if self.entry.blob_id.len() == 2 * Sha1::output_size() => {
                let hasher = Sha1::new_with_prefix(format!("blob {size}\0"));
                check_digest("git id", &digest(hasher, partial)?, &self.entry.blob_id)
            }
            // A mirror may name small files otherwise than git does.
            None => Ok(()),
        }
    }

    /// A file system that cannot tell is given the benefit of the doubt.
    fn check_room(&self, staging: &Path, partial: &Path) -> Result<(), Failure> {
        let needed = self.file.size.saturating_sub(self.kept_bytes(partial));
        match fs4::available_space(staging) {
            Ok(free) if free < needed => Err(Failure::NoRoom { needed, free }),
            _ => Ok(()),
        }
    }

    /// Reports the growth of `partial` while `work` writes it.
    fn with_progress<T>(&self, partial: &Path, work: impl FnOnce() -> T) -> T {
        if self.file.size < SMALLEST_WITH_PROGRESS || !settings::may_show_progress() {
            return work();
        }
        let mut reported = self.kept_bytes(partial);
        let label = format!("Downloading {}", self.file.name);
        (self.reporter).start(&label, self.file.size.saturating_sub(reported));
        let (working, done) = mpsc::channel::<()>();
        thread::scope(|scope| {
            scope.spawn(move || {
                let mut going = true;
                while going {
                    going = done.recv_timeout(PROGRESS_INTERVAL) == Err(RecvTimeoutError::Timeout);
                    let now = length(partial).unwrap_or(0).max(reported);
                    self.reporter.advance(now - reported);
                    reported = now;
                }
                self.reporter.finish();
            });
            let _working = working;
            work()
        })
    }
}

fn digest(mut hasher: impl Digest, path: &Path) -> Result<Vec<u8>, Failure> {
    let file = File::open(path).map_err(Failure::Disk)?;
    for_each_piece(file, Failure::Disk, |piece| {
        hasher.update(piece);
        Ok(())
    })?;
    Ok(hasher.finalize().to_vec())
}

/// `io::copy`, but it tells a failed read from a failed write.
fn for_each_piece(
    source: impl io::Read,
    read_failure: impl Fn(io::Error) -> Failure,
    mut take: impl FnMut(&[u8]) -> io::Result<()>,
) -> Result<(), Failure> {
    let mut source = BufReader::with_capacity(BUFFER_BYTES, source);
    loop {
        let piece = source.fill_buf().map_err(&read_failure)?;
        let count = piece.len();
        if count == 0 {
            return Ok(());
        }
        take(piece).map_err(Failure::Disk)?;
        source.consume(count);
    }
}
