//! Chooses one commit for the whole run, and lists its files: from the Hub, or else the cache.

use std::sync::atomic::{AtomicBool, Ordering};

use super::cache::{Cache, Entry, Listing, is_commit, is_plain_name};
use super::client::Client;
use super::failure::{ATTEMPTS, Failure, retry};
use super::settings;
use crate::error::{Error, Result};
use crate::report::Reporter;
use crate::source::repository::Repository;
use crate::source::repository::folder::Folder;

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

/// A branch, tag or commit of a model, as the user names it.
pub struct Revision {
    pub id: String,
    pub name: String,
    pub cache: Cache,
}

pub struct Pinned {
    pub commit: String,
    pub listing: Listing,
    /// `None` when only the cache is used.
    pub client: Option<&'static Client>,
}

impl Revision {
    pub fn new(id: &str, name: &str) -> Result<Self> {
        if !is_plain_name(name) {
            return Err(Failure::NoRevision.explain(id, id, name, None));
        }
        Ok(Self {
            id: id.into(),
            name: name.into(),
            cache: Cache::new(&settings::cache_folder(), id),
        })
    }

    pub fn pin(&self, reporter: &dyn Reporter) -> Result<Pinned> {
        let cached = self.cache.commit(&self.name);
        if settings::offline() {
            let commit = cached.ok_or_else(|| self.not_cached(&self.id))?;
            return self.pin_cached(commit, reporter);
        }
        let client = Client::shared()?;
        let attempts = match cached {
            _ if HUB_IS_DOWN.load(Ordering::Relaxed) => 1,
            Some(_) => ATTEMPTS_WITH_A_COPY,
            None => ATTEMPTS,
        };
        let answer = retry(attempts, || self.ask_hub(client));
        let is_down = matches!(answer, Err(Failure::Unreachable { .. }));
        HUB_IS_DOWN.store(is_down, Ordering::Relaxed);
        match (answer, cached) {
            (Ok(pinned), _) => Ok(pinned),
            (Err(Failure::Unreachable { cause, .. }), Some(commit)) => {
                reporter.warn(&format!(
                    "{}: the Hub cannot be reached ({cause}), so the cached commit {} is used; \
                     it may be out of date",
                    self.id,
                    &commit[..8]
                ));
                self.pin_cached(commit, reporter)
            }
            (Err(failure), _) => Err(self.explain(failure, &self.id, Some(client))),
        }
    }

    fn ask_hub(&self, client: &'static Client) -> Result<Pinned, Failure> {
        let commit = match is_commit(&self.name) {
            true => self.name.to_lowercase(),
            false => client.commit(&self.id, &self.name)?,
        };
        let listing = match self.cache.listing(&commit) {
            Some(listing) => listing,
            None => client.listing(&self.id, &commit)?,
        };
        Ok(Pinned {
            commit,
            listing,
            client: Some(client),
        })
    }

    /// With a saved listing, a file that was never downloaded fails when it is needed. Without
    /// one, it cannot be told from a file that the model lacks.
    fn pin_cached(&self, commit: String, reporter: &dyn Reporter) -> Result<Pinned> {
        let mut missing = Vec::new();
        let listing = if let Some(mut listing) = self.cache.listing(&commit) {
            // transformers never downloads the card, and it only describes the model.
            let card = listing.get(MODEL_CARD);
            if card.is_some_and(|entry| self.cache.find(&commit, MODEL_CARD, entry).is_none()) {
                listing.remove(MODEL_CARD);
                missing.push(MODEL_CARD);
            }
            listing
        } else {
            let snapshot = Folder::open(&self.cache.snapshot(&commit))?;
            let is_missing =
                |name: &&str| !snapshot.has(name) && !self.cache.is_known_absent(&commit, name);
            missing.extend(OPTIONAL_FILES.into_iter().filter(is_missing));
            let entry = |size| Entry {
                size,
                ..Entry::default()
            };
            let files = snapshot.files().iter();
            (files.map(|(name, &size)| (name.clone(), entry(size)))).collect()
        };
        if !missing.is_empty() {
            reporter.warn(&format!(
                "{}: the cache lacks {}; if the model has such files, what they say is left out. \
                 Run once with access to the Hub to be sure.",
                self.id,
                missing.join(", ")
            ));
        }
        Ok(Pinned {
            commit,
            listing,
            client: None,
        })
    }

    pub fn explain(&self, failure: Failure, subject: &str, client: Option<&Client>) -> Error {
        let token = client.and_then(Client::token_origin);
        failure.explain(subject, &self.id, &self.name, token)
    }

    pub fn not_cached(&self, subject: &str) -> Error {
        let (why, remedy) = match settings::offline() {
            true => ("HF_HUB_OFFLINE is set", "Run once without HF_HUB_OFFLINE."),
            false => (
                "the Hub cannot be reached",
                "Check the network, then run again.",
            ),
        };
        let (revision, folder) = (&self.name, settings::cache_folder());
        let cause = format!(
            "revision {revision} is not in the cache at {}, and {why}",
            folder.display()
        );
        Error::invalid(subject, cause, remedy)
    }
}
