//! A model's files, wherever they are kept.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::adapter::Adapter;
use super::folder::Folder;
use super::hub_id;
use crate::error::{Error, Result};
use crate::report::Reporter;
use crate::text::{self, JsonObject};

/// A folder, or one commit of a Hub repository. File names are relative, with `/` between parts.
pub trait Repository: Sync {
    /// What messages call it: the folder's path or the Hub id.
    fn label(&self) -> &str;

    /// `owner/name`, if it is known to come from the Hub.
    fn hub_id(&self) -> Option<&str>;

    /// The name and size of each file.
    fn files(&self) -> &BTreeMap<String, u64>;

    /// The path of a listed file on this machine. It is downloaded first if need be.
    fn fetch(&self, name: &str) -> Result<PathBuf>;

    /// Fills `buffer` from a listed file, without downloading the rest of it.
    fn read_at(&self, name: &str, buffer: &mut [u8], offset: u64) -> Result<()>;

    /// The folder, unless the files are on the Hub.
    fn folder(&self) -> Option<&Path> {
        None
    }

    /// The adapter that is to be merged into the model.
    fn adapter(&self) -> Option<&Adapter<'_>> {
        None
    }

    /// From now on `read_at` expects files to be read through, and stores no large one.
    fn start_streaming(&self) {}

    /// Fails unless all that was read since `start_streaming` is what the files hold.
    fn check_streamed(&self) -> Result<()> {
        Ok(())
    }

    fn has(&self, name: &str) -> bool {
        self.files().contains_key(name)
    }

    /// What messages call one of the files.
    fn describe(&self, name: &str) -> String {
        format!("{}/{name}", self.label().trim_end_matches('/'))
    }

    /// `None` if there is no such file.
    fn text(&self, name: &str) -> Result<Option<String>> {
        let read = || text::read_text(&self.fetch(name)?);
        self.has(name).then(read).transpose()
    }

    /// `None` if there is no such file.
    fn json_object(&self, name: &str) -> Result<Option<JsonObject>> {
        let read = || text::read_json_object(&self.fetch(name)?);
        self.has(name).then(read).transpose()
    }
}

/// Opens `source` as a folder if it is one, and otherwise as a Hub id.
pub fn open_repository<'a>(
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
                "Leave out --revision, or give the model's address: https://huggingface.co/owner/name.",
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
    Ok(Box::new(super::hub::HubRepository::open(
        id, revision, reporter,
    )?))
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
