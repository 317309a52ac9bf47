//! A Hugging Face model: its checkpoint, and the components that are mapped from it.

use super::component::Component;
use super::mapped::Model;
use super::text::{TextSource, VocabularyOptions};
use crate::arch::{Converter, Library, Thoroughness};
use crate::error::Result;
use crate::report::Reporter;
use crate::source::{
    Changes, Checkpoint, Config, Factors, ModelFiles, OpenFiles, Repository, Streamed, save,
};
use crate::vocab::SourceTokenizer;

pub struct SourceOptions<'a> {
    pub library: &'a Library,
    /// Leave the weights alone.
    pub vocab_only: bool,
    /// `None` leaves the vocabulary's keys out.
    pub vocabulary: Option<VocabularyOptions<'a>>,
}

pub struct SourceModel<'a> {
    repository: &'a dyn Repository,
    reporter: &'a dyn Reporter,
    /// Absent if only the vocabulary is wanted.
    checkpoint: Option<Checkpoint<'a>>,
    /// What adapters did to it.
    changes: Changes,
    text: Component,
}

impl<'a> SourceModel<'a> {
    /// Reads the small files and the weights' headers, but no weights.
    pub fn open(
        files: &'a ModelFiles<'a>,
        options: &SourceOptions,
        reporter: &'a dyn Reporter,
    ) -> Result<(Self, SourceTokenizer)> {
        let (repository, vocab_only) = (files.repository(), options.vocab_only);
        if !vocab_only {
            save::refuse_ungathered_files(repository)?;
        }
        let config = Config::read(repository)?;
        let mut converter =
            Converter::new(options.library, repository, &config, vocab_only, reporter)?;
        let open = || Checkpoint::open(repository, &config, reporter);
        let mut checkpoint = (!vocab_only).then(open).transpose()?;
        let (mut changes, mut embedding_rows) = (Changes::default(), None);
        if let Some(checkpoint) = &mut checkpoint {
            save::unwrap(checkpoint, &converter.save_rules(), reporter)?;
            if let Some(adapters) = files.adapters() {
                changes = adapters.merge_into(checkpoint, &converter.base_model(), reporter)?;
            }
            embedding_rows = converter.fit(repository, checkpoint, reporter)?;
        }
        let tokenizer = SourceTokenizer::open(repository)?;
        let text = TextSource {
            repository,
            checkpoint: checkpoint.as_ref(),
            embedding_rows,
            tokenizer: &tokenizer,
            reporter,
        };
        let source = Self {
            text: text.component(converter, options.vocabulary)?,
            repository,
            reporter,
            checkpoint,
            changes,
        };
        Ok((source, tokenizer))
    }

    /// Until the weights have been fetched, streamed or sampled, it may hold a head that is tied.
    pub fn text(&self, reporter: &dyn Reporter) -> Result<Model> {
        self.text.model(self.repository, reporter)
    }

    /// Downloads the weights if need be, and makes the decisions that depend on their values.
    pub fn fetch_weights(&mut self) -> Result<OpenFiles> {
        let files = self
            .checkpoint
            .as_ref()
            .map(Checkpoint::fetch)
            .transpose()?;
        let files = files.unwrap_or_default();
        (self.text).check_values(&files, Thoroughness::Whole, self.reporter)?;
        Ok(files)
    }

    /// As `fetch_weights`, but weights on the Hub are read as they are needed, and never stored.
    pub fn stream_weights(&mut self) -> Result<Streamed<'a>> {
        let stream = self.stream(true);
        (self.text).check_values(&stream, Thoroughness::Whole, self.reporter)?;
        Ok(stream)
    }

    /// Makes those decisions from samples, without a download.
    pub fn sample_weights(&mut self) -> Result<()> {
        (self.checkpoint.iter()).try_for_each(|checkpoint| {
            (self.text).check_values(checkpoint, Thoroughness::Sampled, self.reporter)
        })
    }

    /// What the adapters change, as factors, and where their values are read from.
    pub fn into_factors(mut self) -> Result<(Factors, Streamed<'a>)> {
        let storage = self.stream(false);
        let factors = (self.changes).into_factors(&self.text.tensors, &storage, self.reporter)?;
        Ok((factors, storage))
    }

    fn stream(&mut self, keeps_samples: bool) -> Streamed<'a> {
        let checkpoint = self.checkpoint.take().expect("the weights are wanted");
        let sampled = self.text.tensors.values().filter(|_| keeps_samples);
        Streamed::new(self.repository, checkpoint, sampled)
    }
}
