//! Why a request failed, whether to try again, and what the user can do.

use std::time::Duration;
use std::{io, iter, thread};

use hf_hub::HFError;
use indicatif::HumanBytes;
use reqwest::StatusCode;
use reqwest::blocking::Response;

use crate::error::Error;

pub const ATTEMPTS: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub enum Failure {
    /// The network or the server is at fault, so that another attempt may succeed.
    Unreachable {
        cause: String,
        retry_after: Option<Duration>,
    },
    Gated,
    BadToken,
    /// The Hub gives one answer for a missing repository and for a private one.
    NoRepository,
    NoRevision,
    Refused(StatusCode),
    /// An answer came, but not one that the Hub would give.
    Unexpected(String),
    /// The cache could not be written.
    Disk(io::Error),
    /// The cache's disk has too little room, in bytes.
    NoRoom {
        needed: u64,
        free: u64,
    },
}

impl Failure {
    pub fn unreachable(cause: impl Into<String>) -> Self {
        Self::Unreachable {
            cause: cause.into(),
            retry_after: None,
        }
    }

    pub fn inconsistent() -> Self {
        Self::Unexpected("the server sent different bytes for the same part of the file".into())
    }

    /// Keeps the innermost cause alone: the outer ones repeat addresses, which may be signed.
    pub fn of_network(error: &(dyn std::error::Error + 'static)) -> Self {
        let causes = iter::successors(Some(error), |error| error.source());
        Self::unreachable(causes.last().unwrap_or(error).to_string())
    }

    pub fn of_response(response: &Response) -> Self {
        let header = |name| response.headers().get(name)?.to_str().ok();
        let retry_after = header("retry-after").and_then(|seconds| seconds.parse().ok());
        Self::of_status(
            response.status(),
            header("x-error-code"),
            header("x-error-message"),
            retry_after.map(Duration::from_secs),
        )
    }

    fn of_status(
        status: StatusCode,
        code: Option<&str>,
        message: Option<&str>,
        retry_after: Option<Duration>,
    ) -> Self {
        match (status.as_u16(), code, message) {
            (401, _, Some("Invalid credentials in Authorization header")) => Self::BadToken,
            (_, Some("GatedRepo"), _) => Self::Gated,
            (_, Some("RevisionNotFound"), _) => Self::NoRevision,
            (_, Some("RepoNotFound"), _) | (401, ..) => Self::NoRepository,
            (408 | 429 | 500.., ..) => Self::Unreachable {
                cause: format!("it answered {status}"),
                retry_after,
            },
            _ => Self::Refused(status),
        }
    }

    /// `token` says where the token came from, if one was sent.
    pub fn explain(self, subject: &str, id: &str, revision: &str, token: Option<&str>) -> Error {
        let page = format!("https://huggingface.co/{id}");
        let access = match token {
            Some(origin) => format!("check that the token in {origin} may read it"),
            None => "set HF_TOKEN to a token from https://huggingface.co/settings/tokens".into(),
        };
        let (subject, cause, remedy) = match self {
            Self::Unreachable { cause, .. } => (
                subject,
                format!("the Hub cannot be reached: {cause}"),
                "Check the network and HF_ENDPOINT, or wait a while, then run again.".into(),
            ),
            Self::Gated => (
                id,
                "the model is gated".into(),
                format!("Accept its terms at {page}, then {access}."),
            ),
            Self::BadToken => (
                token.unwrap_or(id),
                "the Hub rejects this token".into(),
                "Replace it with one from https://huggingface.co/settings/tokens, or remove it."
                    .into(),
            ),
            Self::NoRepository => (
                id,
                "no such folder, and no such model on the Hub".into(),
                format!("Check the spelling. If the model is private, {access}."),
            ),
            Self::NoRevision => (
                id,
                format!("the Hub has no revision {revision:?} of this model"),
                format!("Give --revision a branch, tag or commit that {page} lists."),
            ),
            Self::Refused(status) => (
                subject,
                format!("the Hub answered {status}"),
                format!(
                    "Check the id, --revision and HF_ENDPOINT. If access is limited, {access}."
                ),
            ),
            Self::Unexpected(cause) => (
                subject,
                cause,
                "Run again. If it stays so, check HF_ENDPOINT and any proxy, or \
                 download the model and give its folder."
                    .into(),
            ),
            Self::Disk(error) => (
                subject,
                format!("cannot write to the Hub cache: {error}"),
                "Free some space, or set HF_HUB_CACHE to a folder that can be written.".into(),
            ),
            Self::NoRoom { needed, free } => (
                subject,
                format!(
                    "the download needs {}, but the Hub cache has {} free",
                    HumanBytes(needed),
                    HumanBytes(free)
                ),
                "Free some space, set HF_HUB_CACHE to another disk, or pass --remote to \
                 store no weights."
                    .into(),
            ),
        };
        Error::invalid(subject, cause, remedy)
    }
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        match Self::of_network(&error) {
            Self::Unreachable { cause, .. } if error.is_redirect() => Self::Unexpected(cause),
            failure => failure,
        }
    }
}

impl From<HFError> for Failure {
    fn from(error: HFError) -> Self {
        use HFError::*;
        let (context, retry_after) = match error {
            Request { source, .. } => return source.into(),
            Io(error) => return Self::Disk(error),
            RateLimited {
                context,
                retry_after,
            } => (context, retry_after),
            Http { context }
            | AuthRequired { context }
            | Forbidden { context }
            | RevisionNotFound {
                context: Some(context),
                ..
            }
            | EntryNotFound {
                context: Some(context),
                ..
            } => (context, None),
            other => return Self::of_network(&other),
        };
        let (code, message) = (context.error_code, context.server_message);
        Self::of_status(
            context.status,
            code.as_deref(),
            message.as_deref(),
            retry_after,
        )
    }
}

/// Repeats `request` while the Hub is unreachable, with growing pauses.
pub fn retry<T>(
    attempts: u32,
    mut request: impl FnMut() -> Result<T, Failure>,
) -> Result<T, Failure> {
    for attempt in 1..attempts {
        match request() {
            Err(Failure::Unreachable { retry_after, .. }) if retry_after <= Some(LONGEST_PAUSE) => {
                thread::sleep(retry_after.unwrap_or(FIRST_PAUSE * (1 << (attempt - 1))));
            }
            result => return result,
        }
    }
    request()
}
