//! Single requests to the Hub.
//!
//! hf-hub downloads the files that are stored with Xet. The other requests are made here, because
//! it hides the `RateLimit` header, cannot leave out a token that it finds in the environment,
//! drops the SHA-256 from listings, and takes a whole file for the range that it asked for.

use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

use hf_hub::{HFClient, HFClientSync, HFError};
use reqwest::blocking::{RequestBuilder, Response};
use reqwest::redirect::Policy;
use reqwest::{StatusCode, Url, header};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::cache::{Entry, Listing, is_commit};
use super::failure::{Failure, Login};
use super::settings::{self, Token};
use crate::error::{Error, Result};
use crate::text::MAX_FILE_BYTES;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MOST_REDIRECTS: usize = 10;
/// A page has 1000 entries.
const MOST_PAGES: usize = 200;

pub struct Client {
    hub: HFClientSync,
    http: reqwest::blocking::Client,
    endpoint: Url,
    token: Option<Token>,
    /// Why the Hub rejected the token, which is then sent no more.
    rejection: OnceLock<String>,
}

pub struct RemoteFile<'a> {
    pub id: &'a str,
    pub commit: &'a str,
    pub name: &'a str,
    pub size: u64,
}

#[derive(Deserialize)]
struct ModelInfo {
    sha: Option<String>,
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
                "Check the system's certificates, the proxy settings and HF_HUB_USER_AGENT_ORIGIN.",
            )
        })?;
        Ok(SHARED.get_or_init(|| client))
    }

    fn new(endpoint: Url, token: Option<Token>) -> Result<Self, HFError> {
        let timeout = settings::download_timeout();
        let transport = reqwest::Client::builder()
            .user_agent(settings::user_agent())
            .redirect(redirects(token.is_some()))
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(timeout);
        let mut hub = HFClient::builder()
            .endpoint(endpoint.as_str())
            .client(transport.build()?)
            // Its own retries miss a body that breaks off, and do not wait as the Hub asks.
            .retry_max_attempts(0);
        if let Some(token) = &token {
            hub = hub.token(&token.secret);
        }
        let http = reqwest::blocking::Client::builder()
            .user_agent(settings::user_agent())
            .redirect(redirects(token.is_some()))
            .connect_timeout(CONNECT_TIMEOUT)
            // For a blocking client this limits each read, not the whole download.
            .timeout(timeout);
        Ok(Self {
            hub: hub.build_sync()?,
            http: http.build()?,
            endpoint,
            token,
            rejection: OnceLock::new(),
        })
    }

    pub fn login(&self) -> Login<'_> {
        match (&self.token, self.rejection.get()) {
            (_, Some(why)) => Login::Rejected(why),
            (Some(token), None) => Login::Token(&token.origin),
            (None, None) => Login::Anonymous,
        }
    }

    /// The commit that a branch, tag or short hash names now.
    pub fn commit(&self, id: &str, revision: &str) -> Result<String, Failure> {
        let mut url = self.url(
            format!("api/models/{id}/revision")
                .split('/')
                .chain([revision]),
        );
        url.set_query(Some("expand=sha"));
        let request = self.http.get(url).timeout(settings::revision_timeout());
        let info: ModelInfo = read_json(self.send(request)?, "answer")?;
        (info.sha.filter(|sha| is_commit(sha)))
            .ok_or_else(|| Failure::Unexpected("the Hub's answer names no commit".into()))
    }

    pub fn listing(&self, id: &str, commit: &str) -> Result<Listing, Failure> {
        let mut url = self.url(format!("api/models/{id}/tree/{commit}").split('/'));
        url.set_query(Some("recursive=true"));
        let mut listing = Listing::new();
        for _ in 0..MOST_PAGES {
            let response = self.send(self.http.get(url.clone()))?;
            let next_page = next_page(&response);
            let items: Vec<TreeItem> = read_json(response, "list of files")?;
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

    /// Whether `download_with_xet` suits this file. hf-hub would send a rejected token again.
    pub fn can_use_xet(&self, entry: &Entry) -> bool {
        entry.xet_hash.is_some() && settings::may_use_xet() && self.rejection.get().is_none()
    }

    /// Writes `folder/name`, unchecked, with Xet if the server offers it. Returns whether it
    /// finished. If not, what it leaves there is the start of the file.
    pub fn download_with_xet(&self, file: &RemoteFile, folder: &Path) -> Result<bool, Failure> {
        let (owner, name) = hf_hub::split_id(file.id);
        let model = self.hub.model(owner, name);
        let download = model
            .download_file()
            .filename(file.name)
            .revision(file.commit);
        match download.local_dir(folder).send() {
            Ok(_) => Ok(true),
            Err(HFError::Request { source, .. }) if source.is_redirect() => Err(source.into()),
            Err(HFError::Request { .. }) => Ok(false),
            Err(_) => {
                // A Xet transfer may leave holes.
                std::fs::remove_file(folder.join(file.name)).ok();
                Ok(false)
            }
        }
    }

    /// The bytes of the file, unchecked. One more than the Hub lists shows that it is too long.
    pub fn whole(&self, file: &RemoteFile) -> Result<impl Read + use<>, Failure> {
        Ok(self
            .send(self.request_for(file))?
            .take(file.size.saturating_add(1)))
    }

    /// The bytes of `range`, which is not empty. If the server sends the whole file instead, up to
    /// `most_skipped` bytes are read and dropped to reach it.
    pub fn range(
        &self,
        file: &RemoteFile,
        range: Range<u64>,
        most_skipped: u64,
    ) -> Result<impl Read + use<>, Failure> {
        let size = file.size;
        let bytes = format!("{}-{}", range.start, range.end - 1);
        let request = self.request_for(file);
        let mut response = self.send(request.header(header::RANGE, format!("bytes={bytes}")))?;
        let unexpected = |cause: &str| Err(Failure::Unexpected(cause.into()));
        if response.status() == StatusCode::PARTIAL_CONTENT {
            let sent = response.headers().get(header::CONTENT_RANGE);
            if sent.is_none_or(|sent| *sent != format!("bytes {bytes}/{size}")) {
                return unexpected("the server sent another range instead of the requested one");
            }
        } else if response.content_length().is_some_and(|sent| sent != size) {
            return unexpected("the answer has another size, not the one that the Hub lists");
        } else if range.start > most_skipped {
            return unexpected("the server does not send parts of files");
        } else {
            io::copy(&mut (&mut response).take(range.start), &mut io::sink())
                .map_err(|error| Failure::of_network(&error))?;
        }
        Ok(response.take(range.end - range.start))
    }

    fn request_for(&self, file: &RemoteFile) -> RequestBuilder {
        let path = format!("{}/resolve/{}/{}", file.id, file.commit, file.name);
        self.http.get(self.url(path.split('/')))
    }

    fn url<'a>(&self, segments: impl Iterator<Item = &'a str>) -> Url {
        let mut url = self.endpoint.clone();
        (url.path_segments_mut().expect("an http address has a path"))
            .pop_if_empty()
            .extend(segments);
        url
    }

    fn send(&self, request: RequestBuilder) -> Result<Response, Failure> {
        let token = self
            .token
            .as_ref()
            .filter(|_| self.rejection.get().is_none());
        let response = match token {
            Some(token) => request.bearer_auth(&token.secret).send()?,
            None => request.send()?,
        };
        // A valid token that gives no access gets 403 or 404. Other hosts never see the token.
        let is_rejection = response.status() == StatusCode::UNAUTHORIZED
            && response.url().origin() == self.endpoint.origin();
        match token {
            _ if response.status().is_success() => Ok(response),
            Some(token) if is_rejection => {
                let why = self
                    .rejection
                    .get_or_init(|| why_rejected(token, &response));
                Err(Failure::TokenDropped(why.clone()))
            }
            _ => Err(Failure::of_response(&response)),
        }
    }
}

/// The Hub's own words are not repeated, since a mirror might quote the token in them.
fn why_rejected(token: &Token, response: &Response) -> String {
    let message = response.headers().get("x-error-message");
    let message = message.map(|message| String::from_utf8_lossy(message.as_bytes()));
    let origin = &token.origin;
    match message.is_some_and(|message| message.contains("expired")) {
        true => format!("the token in {origin} has expired"),
        false => format!("the Hub rejects the token in {origin} as invalid, revoked or expired"),
    }
}

fn read_json<T: DeserializeOwned>(response: Response, what: &str) -> Result<T, Failure> {
    let mut body = Vec::new();
    let read = response.take(MAX_FILE_BYTES).read_to_end(&mut body);
    read.map_err(|error| Failure::of_network(&error))?;
    serde_json::from_slice(&body)
        .map_err(|error| Failure::Unexpected(format!("the Hub's {what} cannot be read: {error}")))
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
