//! Where a Hugging Face model and its adapter are read from.

use std::path::PathBuf;

use crate::error::Result;
use crate::report::Reporter;
use crate::source::{ModelFiles, Repository, open_repository, with_adapter};

/// A folder, or a Hub id.
pub struct Source {
    pub location: PathBuf,
    pub revision: Option<String>,
    /// A PEFT adapter's folder or Hub id.
    pub adapter: Option<PathBuf>,
}

impl Source {
    pub fn new(location: PathBuf, revision: Option<String>) -> Self {
        Self {
            location,
            revision,
            adapter: None,
        }
    }

    pub(super) fn open<'a>(&self, reporter: &'a dyn Reporter) -> Result<ModelFiles<'a>> {
        let model = open_repository(&self.location, self.revision.as_deref(), reporter)?;
        with_adapter(model, self.adapter.as_deref(), reporter)
    }
}

/// Whether the model or its adapter is.
pub(super) fn is_on_hub(repository: &dyn Repository) -> bool {
    with_its_adapter(repository).any(|part| part.folder().is_none())
}

fn with_its_adapter(repository: &dyn Repository) -> impl Iterator<Item = &dyn Repository> {
    std::iter::once(repository).chain(repository.overlaid())
}

/// The files of the folders that a conversion may read; none for what is on the Hub.
pub(super) fn local_files(repository: &dyn Repository) -> Vec<PathBuf> {
    const ENDINGS: [&str; 7] = [
        ".safetensors",
        ".bin",
        ".json",
        ".jinja",
        ".model",
        ".txt",
        ".md",
    ];
    let files = with_its_adapter(repository).flat_map(|part| {
        let names = part.files().keys();
        let read = names.filter(|name| ENDINGS.iter().any(|ending| name.ends_with(ending)));
        read.filter_map(move |name| Some(part.folder()?.join(name)))
    });
    files.collect()
}
