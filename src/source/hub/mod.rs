//! One commit of a model on the Hugging Face Hub, kept in the standard cache.

mod cache;
mod client;
mod download;
mod excerpts;
mod failure;
mod settings;
mod stream;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Once, OnceLock};

use self::cache::{Cache, Entry, Listing, is_commit, is_hex, is_plain_name};
use self::client::{Client, RemoteFile};
use self::download::{Download, length};
use self::excerpts::Excerpts;
use self::failure::{ATTEMPTS, Failure, retry};
use self::stream::{Body, LIMITS, Source, Streams};
use super::Repository;
use super::folder::Folder;
use crate::error::{Error, Result};
use crate::platform;
use crate::report::Reporter;

const MODEL_CARD: &str = "README.md";

/// A conversion succeeds without these, but gives another result.
const OPTIONAL_FILES: [&str; 6] = [
    "chat_template.jinja",
    "generation_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "modules.json",
    MODEL_CARD,
];

/// Whether the last model could not be opened for want of the Hub. A run over many models then
/// tries each only once, until one answers.
static HUB_IS_DOWN: AtomicBool = AtomicBool::new(false);

/// With a copy to fall back on, an unreachable Hub is not waited for long.
const ATTEMPTS_WITH_A_COPY: u32 = 2;

/// From a server that ignores ranges, a header can still be read, but not rows far into a file.
const MOST_SKIPPED_BYTES: u64 = 1 << 20;

pub struct HubRepository<'a> {
    id: String,
    revision: String,
    commit: String,
    listing: Listing,
    files: BTreeMap<String, u64>,
    cache: Cache,
    /// `None` when only the cache is used.
    client: Option<&'static Client>,
    remembered: Once,
    excerpts: Excerpts,
    /// Set once large files are no longer stored.
    streams: OnceLock<Streams>,
    reporter: &'a dyn Reporter,
}

impl<'a> HubRepository<'a> {
    pub fn open(id: &str, revision: Option<&str>, reporter: &'a dyn Reporter) -> Result<Self> {
        let revision = revision.unwrap_or("main");
        if !is_plain_name(revision) {
            return Err(Failure::NoRevision.explain(id, id, revision, None));
        }
        let mut repository = Self {
            id: id.to_owned(),
            revision: revision.to_owned(),
            commit: String::new(),
            listing: Listing::new(),
            files: BTreeMap::new(),
            cache: Cache::new(&settings::cache_folder(), id),
            client: None,
            remembered: Once::new(),
            excerpts: Excerpts::default(),
            streams: OnceLock::new(),
            reporter,
        };
        repository.pin()?;
        // A name that could lead outside the cache is treated as absent.
        repository.files = (repository.listing.iter())
            .filter(|(name, _)| is_plain_name(name))
            .map(|(name, entry)| (name.clone(), entry.size))
            .collect();
        Ok(repository)
    }

    /// Chooses the commit for the whole run, and lists its files.
    fn pin(&mut self) -> Result<()> {
        let cached = self.cache.commit(&self.revision);
        if settings::offline() {
            let commit = cached.ok_or_else(|| self.not_cached(&self.id))?;
            return self.pin_cached(commit);
        }
        let client = Client::shared()?;
        self.client = Some(client);
        let attempts = match cached {
            _ if HUB_IS_DOWN.load(Ordering::Relaxed) => 1,
            Some(_) => ATTEMPTS_WITH_A_COPY,
            None => ATTEMPTS,
        };
        let answer = retry(attempts, || self.ask_hub(client));
        let is_down = matches!(answer, Err(Failure::Unreachable { .. }));
        HUB_IS_DOWN.store(is_down, Ordering::Relaxed);
        match (answer, cached) {
            (Ok(pinned), _) => (self.commit, self.listing) = pinned,
            (Err(Failure::Unreachable { cause, .. }), Some(commit)) => {
                self.reporter.warn(&format!(
                    "{}: the Hub cannot be reached ({cause}), so the cached commit {} is used; \
                     it may be out of date",
                    self.id,
                    &commit[..8]
                ));
                self.client = None;
                self.pin_cached(commit)?;
            }
            (Err(failure), _) => return Err(self.explain(failure, &self.id)),
        }
        Ok(())
    }

    fn ask_hub(&self, client: &Client) -> Result<(String, Listing), Failure> {
        let commit = match is_commit(&self.revision) {
            true => self.revision.to_lowercase(),
            false => client.commit(&self.id, &self.revision)?,
        };
        let listing = match self.cache.listing(&commit) {
            Some(listing) => listing,
            None => client.listing(&self.id, &commit)?,
        };
        Ok((commit, listing))
    }

    /// With a saved listing, a file that was never downloaded fails when it is needed. Without
    /// one, it cannot be told from a file that the model lacks.
    fn pin_cached(&mut self, commit: String) -> Result<()> {
        self.commit = commit;
        let mut missing = Vec::new();
        if let Some(listing) = self.cache.listing(&self.commit) {
            self.listing = listing;
            // transformers never downloads the card, and it only describes the model.
            let card = self.listing.get(MODEL_CARD);
            if card.is_some_and(|entry| self.on_disk(MODEL_CARD, entry).is_none()) {
                self.listing.remove(MODEL_CARD);
                missing.push(MODEL_CARD);
            }
        } else {
            for (name, &size) in Folder::open(&self.cache.snapshot(&self.commit))?.files() {
                let entry = Entry {
                    size,
                    ..Entry::default()
                };
                self.listing.insert(name.clone(), entry);
            }
            missing.extend(OPTIONAL_FILES.into_iter().filter(|name| {
                !self.listing.contains_key(*name) && !self.cache.is_known_absent(&self.commit, name)
            }));
        }
        if !missing.is_empty() {
            self.reporter.warn(&format!(
                "{}: the cache lacks {}; if the model has such files, what they say is left out. \
                 Run once with access to the Hub to be sure.",
                self.id,
                missing.join(", ")
            ));
        }
        Ok(())
    }

    fn entry(&self, name: &str) -> Result<&Entry> {
        let entry = self.listing.get(name).filter(|_| self.has(name));
        entry.ok_or_else(|| {
            Error::invalid(
                self.describe(name),
                "no such file",
                "Check the id and --revision.",
            )
        })
    }

    /// Only the size is checked: the hash was, when the file entered the cache. A blob serves
    /// every commit that has the same content.
    fn on_disk(&self, name: &str, entry: &Entry) -> Option<PathBuf> {
        let blob = is_hex(entry.blob_name()).then(|| self.cache.blob(entry));
        (Some(self.pointer(name)).into_iter().chain(blob))
            .find(|path| length(path) == Some(entry.size))
    }

    fn pointer(&self, name: &str) -> PathBuf {
        self.cache.snapshot(&self.commit).join(name)
    }

    fn remote<'b>(&'b self, name: &'b str, entry: &Entry) -> RemoteFile<'b> {
        RemoteFile {
            id: &self.id,
            commit: &self.commit,
            name,
            size: entry.size,
        }
    }

    fn add_to_snapshot(&self, client: &Client, name: &str, entry: &Entry) -> Result<(), Failure> {
        if !is_hex(entry.blob_name()) {
            return Err(Failure::Unexpected(
                "the Hub lists no valid hash for it".into(),
            ));
        }
        let waiting = || {
            (self.reporter).note(&format!("waiting for another program's download of {name}"));
        };
        let _lock = self.cache.lock(entry, waiting).map_err(Failure::Disk)?;
        match self.on_disk(name, entry) {
            Some(path) if path == self.pointer(name) => return Ok(()),
            Some(_) => {}
            None => Download {
                client,
                cache: &self.cache,
                file: self.remote(name, entry),
                entry,
                reporter: self.reporter,
            }
            .run()?,
        }
        (self.cache.link(&self.commit, name, entry)).map_err(Failure::Disk)
    }

    /// The plan was made from these, so they must be what the checked file holds.
    fn check_excerpts(&self, name: &str, path: &Path) -> Result<()> {
        for excerpt in self.excerpts.take(name) {
            let mut bytes = vec![0; excerpt.bytes.len()];
            read_file_at(path, &mut bytes, excerpt.offset)?;
            (excerpt.check(excerpt.offset, &bytes))
                .map_err(|failure| self.explain(failure, &self.describe(name)))?;
        }
        Ok(())
    }

    /// Runs a step of streaming a file that has a SHA-256.
    fn stream(&self, name: &str, step: impl FnOnce(&Source) -> Result<(), Failure>) -> Result<()> {
        let entry = self.entry(name)?;
        let client = (self.client).ok_or_else(|| self.not_cached(&self.describe(name)))?;
        let open = |range: Range<u64>, may_skip: bool| {
            let most_skipped = if may_skip {
                u64::MAX
            } else {
                MOST_SKIPPED_BYTES
            };
            let body = client.range(&self.remote(name, entry), range, most_skipped)?;
            Ok(Box::new(body) as Body)
        };
        let source = Source {
            name,
            size: entry.size,
            sha256: entry.blob_name(),
            excerpts: &self.excerpts,
            open: &open,
        };
        step(&source).map_err(|failure| self.explain(failure, &self.describe(name)))
    }

    fn explain(&self, failure: Failure, subject: &str) -> Error {
        let token = self.client.and_then(Client::token_origin);
        failure.explain(subject, &self.id, &self.revision, token)
    }

    fn not_cached(&self, subject: &str) -> Error {
        let (why, remedy) = match settings::offline() {
            true => ("HF_HUB_OFFLINE is set", "Run once without HF_HUB_OFFLINE."),
            false => (
                "the Hub cannot be reached",
                "Check the network, then run again.",
            ),
        };
        let (revision, folder) = (&self.revision, settings::cache_folder());
        let cause = format!(
            "revision {revision} is not in the cache at {}, and {why}",
            folder.display()
        );
        Error::invalid(subject, cause, remedy)
    }
}

impl Repository for HubRepository<'_> {
    fn label(&self) -> &str {
        &self.id
    }

    fn hub_id(&self) -> Option<&str> {
        Some(&self.id)
    }

    fn files(&self) -> &BTreeMap<String, u64> {
        &self.files
    }

    fn fetch(&self, name: &str) -> Result<PathBuf> {
        let entry = self.entry(name)?;
        let on_disk = self.on_disk(name, entry);
        let Some(client) = self.client else {
            return on_disk.ok_or_else(|| self.not_cached(&self.describe(name)));
        };
        let pointer = self.pointer(name);
        if on_disk.as_ref() != Some(&pointer) {
            (self.add_to_snapshot(client, name, entry))
                .map_err(|failure| self.explain(failure, &self.describe(name)))?;
        }
        // Not sooner, so that no ref names a commit without files. A read-only cache is no error.
        self.remembered.call_once(|| {
            (self
                .cache
                .remember(&self.revision, &self.commit, &self.listing))
            .ok();
        });
        self.check_excerpts(name, &pointer)?;
        Ok(pointer)
    }

    fn read_at(&self, name: &str, buffer: &mut [u8], offset: u64) -> Result<()> {
        let entry = self.entry(name)?;
        let range = offset..offset.saturating_add(buffer.len() as u64);
        if range.end > entry.size {
            return Err(Error::invalid(
                self.describe(name),
                format!("has {} bytes, but {} are needed", entry.size, range.end),
                "The file is cut short on the Hub. Try another --revision.",
            ));
        }
        if let Some(path) = self.on_disk(name, entry) {
            // Another program may have downloaded it since its header was read.
            self.check_excerpts(name, &path)?;
            return read_file_at(&path, buffer, offset);
        }
        match self.streams.get() {
            _ if range.is_empty() => return Ok(()),
            Some(streams) if entry.lfs_sha256.is_some() => {
                return self.stream(name, |source| streams.read_at(source, buffer, offset));
            }
            // Only a small file lacks a SHA-256.
            Some(_) => return read_file_at(&self.fetch(name)?, buffer, offset),
            None => {}
        }
        let subject = self.describe(name);
        let client = self.client.ok_or_else(|| self.not_cached(&subject))?;
        let file = self.remote(name, entry);
        let read = retry(ATTEMPTS, || {
            let mut body = client.range(&file, range.clone(), MOST_SKIPPED_BYTES)?;
            (body.read_exact(buffer)).map_err(|error| Failure::of_network(&error))
        });
        read.map_err(|failure| self.explain(failure, &subject))?;
        self.excerpts.add(name, offset, buffer);
        Ok(())
    }

    fn start_streaming(&self) {
        self.streams.get_or_init(|| Streams::new(LIMITS));
    }

    fn check_streamed(&self) -> Result<()> {
        let Some(streams) = self.streams.get() else {
            return Ok(());
        };
        (streams.names().iter())
            .try_for_each(|name| self.stream(name, |source| streams.finish(source)))
    }
}

fn read_file_at(path: &Path, buffer: &mut [u8], offset: u64) -> Result<()> {
    File::open(path)
        .and_then(|file| platform::read_exact_at(&file, buffer, offset))
        .map_err(Error::io(path, "read"))
}
