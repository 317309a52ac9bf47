//! Tells a folder from a Hub id, and opens it.

use std::path::Path;

use super::folder::Folder;
use super::{Repository, hub_id};
use crate::error::{Error, Result};
use crate::report::Reporter;
use crate::source::save::{mistral, with_transformer_at_top};

/// Opens `source` as a folder if it is one, and otherwise as a Hub id.
pub fn open_repository<'a>(
    source: &Path,
    revision: Option<&str>,
    reporter: &'a dyn Reporter,
) -> Result<Box<dyn Repository + 'a>> {
    let saved = open_as_saved(source, revision, reporter)?;
    mistral::if_no_other(with_transformer_at_top(saved)?)
}

fn open_as_saved<'a>(
    source: &Path,
    revision: Option<&str>,
    reporter: &'a dyn Reporter,
) -> Result<Box<dyn Repository + 'a>> {
    let refuse = |cause: &str, remedy: &str| Err(Error::invalid(source.display(), cause, remedy));
    if source.is_dir() {
        return match revision {
            None => Ok(Box::new(Folder::open(source)?)),
            Some(_) => refuse(
                "a folder has no revisions",
                "Leave out --revision, or give the model's address: \
                 https://huggingface.co/owner/name.",
            ),
        };
    }
    if source.exists() {
        let is_gguf = source
            .extension()
            .is_some_and(|ending| ending.eq_ignore_ascii_case("gguf"));
        let remedy = match is_gguf {
            true => "To quantize a GGUF file, run `convert quantize TYPE FILE`.",
            false => "Give the folder that holds config.json and the weights.",
        };
        return refuse("a file, not a model's folder", remedy);
    }
    match (hub_id::parse(source)?, revision) {
        ((_, Some(named)), Some(revision)) if named != revision => refuse(
            &format!("the address names revision {named}, but --revision names {revision}"),
            "Give only one of them.",
        ),
        ((id, named), _) => open_on_hub(id, revision.or(named), reporter),
    }
}

#[cfg(feature = "hub")]
fn open_on_hub<'a>(
    id: &str,
    revision: Option<&str>,
    reporter: &'a dyn Reporter,
) -> Result<Box<dyn Repository + 'a>> {
    let repository = crate::hub::Snapshot::open(id, revision, reporter)?;
    Ok(Box::new(repository))
}

#[cfg(not(feature = "hub"))]
fn open_on_hub<'a>(
    id: &str,
    _revision: Option<&str>,
    _reporter: &'a dyn Reporter,
) -> Result<Box<dyn Repository + 'a>> {
    Err(Error::invalid(
        id,
        "no such folder, and this build cannot reach the Hub",
        "Download the model and give its folder, or build with the `hub` feature.",
    ))
}
