//! Brings one file into the cache, which it enters only once it is checked.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use sha2::{Digest, Sha256};

use super::cache::{Cache, Entry};
use super::client::{Client, RemoteFile};
use super::failure::{ATTEMPTS, Failure, retry};
use crate::report::Reporter;

const SMALLEST_WITH_PROGRESS: u64 = 16 << 20;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
const BUFFER_BYTES: usize = 1 << 20;

pub fn length(path: &Path) -> Option<u64> {
    fs::metadata(path).ok().map(|metadata| metadata.len())
}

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
            .with_progress(&partial, || self.transfer(&staging, &partial))
            .and_then(|()| self.check(&partial))
            .and_then(|()| {
                // Cached files are not hashed again, so a power cut must not leave a hollow one.
                (File::options().append(true).open(&partial))
                    .and_then(|file| file.sync_all())
                    .and_then(|()| fs::rename(&partial, self.cache.blob(self.entry)))
                    .map_err(Failure::Disk)
            });
        // After a break in the network, the next run goes on from here.
        if !matches!(result, Err(Failure::Unreachable { .. })) || self.kept_bytes(&partial) == 0 {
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
        let mut fresh = self.kept_bytes(partial) == 0;
        loop {
            // Attempts are counted afresh after each one that got further.
            let mut got_further = false;
            retry(ATTEMPTS, || {
                let before = self.kept_bytes(partial);
                let result = match std::mem::take(&mut fresh) {
                    true => self.client.download(&self.file, staging),
                    false => self.resume(partial, before),
                };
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
        let body = self.client.range(&self.file, kept..self.file.size, kept)?;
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
        let Some(listed) = &self.entry.lfs_sha256 else {
            return Ok(());
        };
        let mut hasher = Sha256::new();
        let file = File::open(partial).map_err(Failure::Disk)?;
        for_each_piece(file, Failure::Disk, |piece| {
            hasher.update(piece);
            Ok(())
        })?;
        let digest = hasher.finalize();
        let found: String = digest.iter().map(|byte| format!("{byte:02x}")).collect();
        if found.eq_ignore_ascii_case(listed) {
            Ok(())
        } else {
            Err(Failure::Unexpected(format!(
                "the download has SHA-256 {found}, but the Hub lists {listed}"
            )))
        }
    }

    /// Reports the growth of `partial` while `work` writes it.
    fn with_progress<T>(&self, partial: &Path, work: impl FnOnce() -> T) -> T {
        if self.file.size < SMALLEST_WITH_PROGRESS {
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
