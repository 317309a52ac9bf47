//! The environment variables that huggingface_hub defines, read as it reads them.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use crate::error::{Error, Result};
use crate::text;

const DEFAULT_TIMEOUT_SECONDS: u64 = 30;
const LONGEST_TIMEOUT_SECONDS: u64 = 3600;

/// Has no `Debug`, so that the secret cannot be printed by accident.
pub struct Token {
    pub secret: String,
    /// The variable or file that holds it.
    pub origin: String,
}

pub fn endpoint() -> String {
    variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into())
}

pub fn offline() -> bool {
    is_set("HF_HUB_OFFLINE")
}

/// How long a connection may stay silent.
pub fn timeout() -> Duration {
    let seconds = variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|text| text.parse().ok());
    let seconds = seconds.filter(|&seconds| seconds > 0);
    Duration::from_secs(LONGEST_TIMEOUT_SECONDS.min(seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS)))
}

pub fn cache_folder() -> PathBuf {
    (path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE")))
        .unwrap_or_else(|| home().join("hub"))
}

pub fn token() -> Result<Option<Token>> {
    if is_set("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
        return Ok(None);
    }
    let saved = path("HF_TOKEN_PATH").unwrap_or_else(|| home().join("token"));
    let (secret, origin) = match variable("HF_TOKEN") {
        Some(secret) => (secret, "HF_TOKEN".into()),
        None if saved.is_file() => (text::read_text(&saved)?, saved.display().to_string()),
        None => return Ok(None),
    };
    let secret = secret.trim().to_owned();
    if !secret.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(Error::invalid(
            origin,
            "the token has spaces or other characters that no token has",
            "Copy it again from https://huggingface.co/settings/tokens.",
        ));
    }
    Ok((!secret.is_empty()).then_some(Token { secret, origin }))
}

/// hf-hub has this too, but on Windows its answer is under /tmp.
fn home() -> PathBuf {
    path("HF_HOME").unwrap_or_else(|| {
        let caches = path("XDG_CACHE_HOME").unwrap_or_else(|| user_home().join(".cache"));
        caches.join("huggingface")
    })
}

fn user_home() -> PathBuf {
    dirs::home_dir().unwrap_or_else(env::temp_dir)
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.trim().is_empty())
}

fn is_set(name: &str) -> bool {
    variable(name).is_some_and(|value| ["1", "ON", "YES", "TRUE"].contains(&&*value.to_uppercase()))
}

fn path(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(env::var_os(name).filter(|value| !value.is_empty())?);
    Some(match path.strip_prefix("~") {
        Ok(rest) => user_home().join(rest),
        Err(_) => path,
    })
}
