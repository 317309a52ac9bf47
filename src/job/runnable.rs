//! A model opened for the forward pass: a GGUF file, or a source model under its GGUF names.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use super::source::Source;
use crate::arch::Library;
use crate::error::{Error, Result};
use crate::gguf::split;
use crate::graph::{self, Network, Pass, StoredWeights};
use crate::model::{DraftOptions, Model, SourceModel, SourceOptions};
use crate::report::{Reporter, Silent};
use crate::source::{GgufModel, ModelFiles, Storage};

pub(super) struct Runnable {
    pub model: Model,
    /// Its files of weights.
    pub inputs: Vec<PathBuf>,
    storage: Box<dyn Storage>,
}

impl Runnable {
    pub fn from_file(path: &Path) -> Result<Self> {
        let file = GgufModel::open(path)?;
        let model = Model::from_gguf(&file);
        model.refuse_draft()?;
        Network::require_graph(&model.label, &model.metadata)?;
        Ok(Self {
            model,
            inputs: file.paths().collect(),
            storage: Box::new(file),
        })
    }

    /// `prepare` sees the model before any weights are downloaded, so that it can refuse early.
    pub fn open<T>(
        source: &Source,
        library: &Library,
        reporter: &dyn Reporter,
        prepare: impl FnOnce(&Model) -> Result<T>,
    ) -> Result<(Self, T)> {
        if let Some(file) = Self::if_file(source)? {
            return prepare(&file.model).map(|prepared| (file, prepared));
        }
        let files = source.open(reporter)?;
        let (mut source, outline) = open_folder(&files, library, reporter)?;
        let prepared = prepare(&outline)?;
        let files = source.fetch_weights()?;
        let runnable = Self {
            model: source.main(&Silent)?,
            inputs: files.paths().cloned().collect(),
            storage: Box::new(files),
        };
        Ok((runnable, prepared))
    }

    /// As `open`, for work that needs no weights.
    pub fn outline<T>(
        source: &Source,
        library: &Library,
        reporter: &dyn Reporter,
        work: impl FnOnce(&Model) -> Result<T>,
    ) -> Result<T> {
        match Self::if_file(source)? {
            Some(file) => work(&file.model),
            None => work(&open_folder(&source.open(reporter)?, library, reporter)?.1),
        }
    }

    fn if_file(source: &Source) -> Result<Option<Self>> {
        let path = &source.location;
        // A mistyped file name must not be looked up on the Hub.
        if path.is_dir() || !(path.exists() || split::has_gguf_ending(path)) {
            return Ok(None);
        } else if source.revision.is_some() {
            let (cause, remedy) = ("a file has no revisions", "Leave out --revision.");
            return Err(Error::invalid(path.display(), cause, remedy));
        }
        Self::from_file(path).map(Some)
    }

    pub fn byte_len(&self) -> Result<u64> {
        let len = |path: &PathBuf| Ok(path.metadata().map_err(Error::io(path, "read"))?.len());
        self.inputs.iter().map(len).sum()
    }

    /// For sequences of at most `longest` tokens.
    pub fn load(&self, longest: usize) -> Result<(Network, StoredWeights<'_>)> {
        graph::load(&self.model, &*self.storage, longest)
    }
}

/// The source, and its text model as the headers give it.
fn open_folder<'a>(
    files: &'a ModelFiles<'a>,
    library: &'a Library,
    reporter: &'a dyn Reporter,
) -> Result<(SourceModel<'a>, Model)> {
    let options = SourceOptions {
        library,
        vocab_only: false,
        vocabulary: Some(Default::default()),
        with_projector: false,
        drafts: &DraftOptions::NONE,
    };
    let (source, _) = SourceModel::open(files, &options, reporter)?;
    let outline = source.main(&Silent)?;
    outline.refuse_draft()?;
    Network::require_graph(&outline.label, &outline.metadata)?;
    Ok((source, outline))
}

/// A forward pass that nothing observes.
pub(super) fn pass<'a>(
    (network, weights): &'a (Network, StoredWeights),
    threads: NonZeroUsize,
) -> Pass<'a> {
    Pass::new(network, weights, threads)
}
