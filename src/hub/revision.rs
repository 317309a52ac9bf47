//! Chooses one commit for the whole run, and lists its files: from the Hub, or else the cache.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::cache::{Cache, Listing, is_commit, is_plain_name};
use super::client::Client;
use super::failure::{Failure, Login};
use super::retry::Patience;
use super::settings;
use crate::error::{Error, Result};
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
const WITH_A_COPY: Patience = Patience {
    retries: 1,
    ..Patience::FULL
};
/// Nor is the rate limit, if a saved listing lets later requests fetch what the copy lacks.
const WITH_A_LISTING: Patience = Patience {
    waits: 1,
    longest_wait: Duration::from_secs(10),
    ..WITH_A_COPY
};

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
            return Err(Failure::NoRevision.explain(id, id, name, Login::Anonymous));
        }
        Ok(Self {
            id: id.into(),
            name: name.into(),
            cache: Cache::new(&settings::cache_folder(), id),
        })
    }

    pub fn pin(&self, reporter: &dyn Reporter) -> Result<Pinned> {
        let cached = self.cache.commit(&self.name);
        if settings::offline().is_some() {
            let commit = cached.ok_or_else(|| self.not_cached(&self.id))?;
            return Ok(self.pin_cached(commit, None, reporter));
        }
        let client = Client::shared()?;
        let patience = match &cached {
            _ if HUB_IS_DOWN.load(Ordering::Relaxed) => Patience::NONE,
            Some(commit) if self.cache.listing(commit).is_some() => WITH_A_LISTING,
            Some(_) => WITH_A_COPY,
            None => Patience::FULL,
        };
        let failure = match patience.retry(reporter, || self.ask_hub(client)) {
            Ok(pinned) => {
                HUB_IS_DOWN.store(false, Ordering::Relaxed);
                return Ok(pinned);
            }
            Err(failure) => failure,
        };
        // With a copy, the rate limit was not waited for, so the next model still may wait.
        let is_spared = cached.is_some() && matches!(failure, Failure::RateLimited(_));
        HUB_IS_DOWN.store(failure.is_temporary() && !is_spared, Ordering::Relaxed);
        let (commit, why, client) = match (cached, failure) {
            (Some(commit), Failure::Unreachable { cause, .. }) => {
                (commit, format!("the Hub cannot be reached ({cause})"), None)
            }
            (Some(commit), Failure::RateLimited(_)) => (
                commit,
                "the Hub's rate limit is reached".into(),
                Some(client),
            ),
            (Some(commit), failure) if failure.is_lack_of_access() => (
                commit,
                "the Hub gives no access to this model".into(),
                Some(client),
            ),
            (_, failure) => return Err(self.explain(failure, &self.id, Some(client))),
        };
        reporter.warn(&format!(
            "{}: {why}, so the cached commit {} is used; it may be out of date",
            self.id,
            &commit[..8]
        ));
        Ok(self.pin_cached(commit, client, reporter))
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

    /// With a saved listing, a file that was never downloaded is asked of `client` when it is
    /// needed. Without one, it cannot be told from a file that the model lacks.
    fn pin_cached(
        &self,
        commit: String,
        client: Option<&'static Client>,
        reporter: &dyn Reporter,
    ) -> Pinned {
        let mut missing = Vec::new();
        let (listing, client) = if let Some(mut listing) = self.cache.listing(&commit) {
            // transformers never downloads the card, and it only describes the model.
            let card = listing.get(MODEL_CARD);
            if card.is_some_and(|entry| self.cache.find(&commit, MODEL_CARD, entry).is_none()) {
                listing.remove(MODEL_CARD);
                missing.push(MODEL_CARD);
            }
            (listing, client)
        } else {
            let present = self.cache.present(&commit);
            let is_missing = |name: &&str| {
                !present.contains_key(*name) && !self.cache.is_known_absent(&commit, name)
            };
            missing.extend(OPTIONAL_FILES.into_iter().filter(is_missing));
            (present, None)
        };
        if !missing.is_empty() {
            reporter.warn(&format!(
                "{}: the cache lacks {}; if the model has these files, their settings are left out. \
                 Run once with access to the Hub to be sure.",
                self.id,
                missing.join(", ")
            ));
        }
        Pinned {
            commit,
            listing,
            client,
        }
    }

    pub fn explain(&self, failure: Failure, subject: &str, client: Option<&Client>) -> Error {
        let login = client.map_or(Login::Anonymous, Client::login);
        failure.explain(subject, &self.id, &self.name, login)
    }

    pub fn not_cached(&self, subject: &str) -> Error {
        let (why, remedy) = match settings::offline() {
            Some(variable) => (
                format!("{variable} is set"),
                format!("Run once without {variable}."),
            ),
            None => (
                "it cannot be downloaded now".into(),
                "Check the network and your access to the model, then run again.".into(),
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
