//! Single requests to the Hub.
//!
//! hf-hub resolves revisions and downloads files. Listings and ranges go beside it, because its
//! listing drops the SHA-256 and it takes a whole file for the range that it asked for.

use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

use hf_hub::{HFClient, HFClientSync, HFError, HFRepositorySync, RepoTypeModel};
use reqwest::blocking::{RequestBuilder, Response};
use reqwest::redirect::Policy;
use reqwest::{StatusCode, Url, header};
use serde::Deserialize;

use super::cache::{Entry, Listing, is_commit};
use super::failure::Failure;
use super::settings::{self, Token};
use crate::error::{Error, Result};
use crate::text::MAX_FILE_BYTES;

const USER_AGENT: &str = concat!("hf2gguf/", env!("CARGO_PKG_VERSION"));
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MOST_REDIRECTS: usize = 10;
/// A page has 1000 entries.
const MOST_PAGES: usize = 200;

pub struct Client {
    hub: HFClientSync,
    http: reqwest::blocking::Client,
    endpoint: Url,
    token: Option<Token>,
}

pub struct RemoteFile<'a> {
    pub id: &'a str,
    pub commit: &'a str,
    pub name: &'a str,
    pub size: u64,
}

#[derive(Deserialize)]
struct TreeItem {
    r#type: String,
    path: String,
    oid: String,
    #[serde(default)]
    size: u64,
    lfs: Option<LfsItem>,
    #[serde(rename = "xetHash")]
    xet_hash: Option<String>,
}

#[derive(Deserialize)]
struct LfsItem {
    oid: String,
    size: u64,
}

impl Client {
    /// One for the process, since making it loads the system's certificates.
    pub fn shared() -> Result<&'static Self> {
        static SHARED: OnceLock<Client> = OnceLock::new();
        if let Some(client) = SHARED.get() {
            return Ok(client);
        }
        let endpoint = Url::parse(&settings::endpoint()).ok();
        let endpoint = endpoint.filter(|url| ["http", "https"].contains(&url.scheme()));
        let endpoint = endpoint.ok_or_else(|| {
            Error::invalid(
                "HF_ENDPOINT",
                "not an http or https address",
                "Set it to one such as https://huggingface.co, or remove it.",
            )
        })?;
        let client = Self::new(endpoint, settings::token()?).map_err(|error| {
            Error::invalid(
                "the Hub client",
                format!("cannot start: {error}"),
                "Check the system's certificates and proxy settings.",
            )
        })?;
        Ok(SHARED.get_or_init(|| client))
    }

    fn new(endpoint: Url, token: Option<Token>) -> Result<Self, HFError> {
        let timeout = settings::timeout();
        let transport = reqwest::Client::builder()
            .user_agent(USER_AGENT)
            .redirect(redirects(token.is_some()))
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(timeout);
        let mut hub = HFClient::builder()
            .endpoint(endpoint.as_str())
            .client(transport.build()?)
            // Its own retries miss a body that breaks off, and ignore Retry-After.
            .retry_max_attempts(0);
        if let Some(token) = &token {
            hub = hub.token(&token.secret);
        }
        let http = reqwest::blocking::Client::builder()
            .user_agent(USER_AGENT)
            .redirect(redirects(token.is_some()))
            .connect_timeout(CONNECT_TIMEOUT)
            // For a blocking client this limits each read, not the whole download.
            .timeout(timeout);
        Ok(Self {
            hub: hub.build_sync()?,
            http: http.build()?,
            endpoint,
            token,
        })
    }

    pub fn token_origin(&self) -> Option<&str> {
        self.token.as_ref().map(|token| token.origin.as_str())
    }

    /// The commit that a branch, tag or short hash names now.
    pub fn commit(&self, id: &str, revision: &str) -> Result<String, Failure> {
        let model = self.model(id);
        let info = model.info().revision(revision).expand(vec!["sha".into()]);
        (info.send()?.sha.filter(|sha| is_commit(sha)))
            .ok_or_else(|| Failure::Unexpected("the Hub's answer names no commit".into()))
    }

    pub fn listing(&self, id: &str, commit: &str) -> Result<Listing, Failure> {
        let mut url = self.url(&format!("api/models/{id}/tree/{commit}"));
        url.set_query(Some("recursive=true"));
        let mut listing = Listing::new();
        for _ in 0..MOST_PAGES {
            let response = send(self.get(url.clone()))?;
            let next_page = next_page(&response);
            let mut body = Vec::new();
            let read = response.take(MAX_FILE_BYTES).read_to_end(&mut body);
            read.map_err(|error| Failure::of_network(&error))?;
            let items: Vec<TreeItem> = serde_json::from_slice(&body).map_err(|error| {
                Failure::Unexpected(format!("the Hub's list of files cannot be read: {error}"))
            })?;
            for item in items.into_iter().filter(|item| item.r#type == "file") {
                let entry = Entry {
                    size: item.size,
                    blob_id: item.oid,
                    lfs_size: item.lfs.as_ref().map(|lfs| lfs.size),
                    lfs_sha256: item.lfs.map(|lfs| lfs.oid),
                    xet_hash: item.xet_hash,
                };
                // The Hub lists a gated model to anyone, with stars for its hashes.
                if entry.blob_name().starts_with('*') {
                    return Err(Failure::Gated);
                }
                listing.insert(item.path, entry);
            }
            match next_page {
                // Only the query is taken: a mirror's link may name another host.
                Some(next) => url.set_query(next.query()),
                None => return Ok(listing),
            }
        }
        Err(Failure::Unexpected(format!(
            "the Hub's list of files is longer than the limit of {MOST_PAGES} pages"
        )))
    }

    /// Writes `folder/name`, unchecked. What a failure leaves there is the start of the file.
    pub fn download(&self, file: &RemoteFile, folder: &Path) -> Result<(), Failure> {
        let model = self.model(file.id);
        let download = model
            .download_file()
            .filename(file.name)
            .revision(file.commit);
        match download.local_dir(folder).send() {
            Ok(_) => Ok(()),
            Err(error @ HFError::Request { .. }) => Err(error.into()),
            Err(error) => {
                // A Xet transfer may leave holes.
                std::fs::remove_file(folder.join(file.name)).ok();
                match error {
                    // A mirror may announce Xet without serving it. Plain ranges still work there.
                    HFError::RepoNotFound { .. } => Err(Failure::of_network(&error)),
                    error => Err(error.into()),
                }
            }
        }
    }

    /// The bytes of `range`, which is not empty. If the server sends the whole file instead, up to
    /// `most_skipped` bytes are read and dropped to reach it.
    pub fn range(
        &self,
        file: &RemoteFile,
        range: Range<u64>,
        most_skipped: u64,
    ) -> Result<impl Read + use<>, Failure> {
        let RemoteFile {
            id,
            commit,
            name,
            size,
        } = *file;
        let bytes = format!("{}-{}", range.start, range.end - 1);
        let request = self.get(self.url(&format!("{id}/resolve/{commit}/{name}")));
        let mut response = send(request.header(header::RANGE, format!("bytes={bytes}")))?;
        let unexpected = |cause: &str| Err(Failure::Unexpected(cause.into()));
        if response.status() == StatusCode::PARTIAL_CONTENT {
            let sent = response.headers().get(header::CONTENT_RANGE);
            if sent.is_none_or(|sent| *sent != format!("bytes {bytes}/{size}")) {
                return unexpected("the server sent another range than the one asked for");
            }
        } else if response.content_length().is_some_and(|sent| sent != size) {
            return unexpected("the server sent something of another size than the Hub lists");
        } else if range.start > most_skipped {
            return unexpected("the server does not send parts of files");
        } else {
            io::copy(&mut (&mut response).take(range.start), &mut io::sink())
                .map_err(|error| Failure::of_network(&error))?;
        }
        Ok(response.take(range.end - range.start))
    }

    fn model(&self, id: &str) -> HFRepositorySync<RepoTypeModel> {
        let (owner, name) = hf_hub::split_id(id);
        self.hub.model(owner, name)
    }

    fn url(&self, path: &str) -> Url {
        let mut url = self.endpoint.clone();
        (url.path_segments_mut().expect("an http address has a path"))
            .pop_if_empty()
            .extend(path.split('/'));
        url
    }

    fn get(&self, url: Url) -> RequestBuilder {
        match &self.token {
            Some(token) => self.http.get(url).bearer_auth(&token.secret),
            None => self.http.get(url),
        }
    }
}

fn send(request: RequestBuilder) -> Result<Response, Failure> {
    let response = request.send()?;
    if response.status().is_success() {
        Ok(response)
    } else {
        Err(Failure::of_response(&response))
    }
}

fn next_page(response: &Response) -> Option<Url> {
    let links = response.headers().get(header::LINK)?.to_str().ok()?;
    let link = links
        .split('<')
        .find(|link| link.contains("rel=\"next\""))?;
    response.url().join(link.split_once('>')?.0).ok()
}

/// reqwest leaves the token out when a redirect changes host, but puts it back if that host then
/// redirects to itself.
fn redirects(with_token: bool) -> Policy {
    Policy::custom(move |attempt| {
        let next = attempt.url().origin();
        let exposes_token = with_token
            && matches!(attempt.previous(), [first, .., last]
                if last.origin() == next && first.origin() != next);
        if exposes_token {
            attempt.error("a redirect would take the token to another host")
        } else {
            Policy::limited(MOST_REDIRECTS).redirect(attempt)
        }
    })
}
