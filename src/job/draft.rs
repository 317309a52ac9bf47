//! A Hugging Face model on its way to GGUF names, as far as its small files and headers decide.

use indexmap::IndexMap;

use crate::arch::{Guards, Library, Recipe, Thoroughness};
use crate::error::Result;
use crate::gguf::{Metadata, Value, keys};
use crate::plan::{self, Model, ModelName};
use crate::report::Reporter;
use crate::source::{
    Changes, Checkpoint, Config, Factors, ModelFiles, OpenFiles, Repository, Streamed, Tensor, save,
};
use crate::vocab::{self, SourceTokenizer};

pub(super) struct Draft<'a> {
    repository: &'a dyn Repository,
    reporter: &'a dyn Reporter,
    recipe: Recipe,
    /// Absent if only the vocabulary is wanted.
    checkpoint: Option<Checkpoint<'a>>,
    /// What an adapter did to it.
    changes: Changes,
    embedding_rows: Option<u64>,
    vocabulary: Metadata,
    // What `apply_rules` gives.
    keys: Metadata,
    tensors: IndexMap<String, Tensor>,
    guards: Guards,
}

impl<'a> Draft<'a> {
    pub fn open(
        files: &'a ModelFiles<'a>,
        library: &Library,
        vocab_only: bool,
        reporter: &'a dyn Reporter,
    ) -> Result<Self> {
        let repository = files.repository();
        if !vocab_only {
            save::refuse_ungathered_files(repository)?;
        }
        let config = Config::read(repository)?;
        let mut recipe = Recipe::new(library, repository, &config, vocab_only, reporter)?;
        let open = || Checkpoint::open(repository, &config, reporter);
        let mut checkpoint = (!vocab_only).then(open).transpose()?;
        if let Some(checkpoint) = &mut checkpoint {
            save::unwrap(checkpoint, &recipe.save_rules(), reporter)?;
        }
        let changes = match (files.adapters(), &mut checkpoint) {
            (Some(adapters), Some(checkpoint)) => {
                adapters.merge_into(checkpoint, &recipe.base_model(), reporter)?
            }
            _ => Changes::default(),
        };
        let embedding_rows = match &mut checkpoint {
            Some(checkpoint) => recipe.fit(repository, checkpoint, reporter)?,
            None => None,
        };
        Ok(Self {
            repository,
            reporter,
            recipe,
            checkpoint,
            changes,
            embedding_rows,
            vocabulary: Metadata::default(),
            keys: Metadata::default(),
            tensors: IndexMap::new(),
            guards: Guards::default(),
        })
    }

    pub fn add_vocabulary(
        &mut self,
        tokenizer: &SourceTokenizer,
        forced_pre: Option<&str>,
    ) -> Result<()> {
        let request = vocab::Request {
            embedding_rows: self.embedding_rows,
            forced_pre,
            architectures_pre: self.recipe.pre_tokenizer(),
        };
        self.vocabulary = vocab::metadata(tokenizer, &request, self.reporter)?;
        let name = tokenizer.fit_model_name(&ModelName::of(self.repository).title());
        self.vocabulary.set(keys::NAME, name);
        if let Some(Value::Array(tokens)) = self.vocabulary.get(keys::tokenizer::TOKENS) {
            self.recipe.set_vocabulary_size(tokens.len() as u64);
        }
        Ok(())
    }

    pub fn apply_rules(&mut self, tokenizer: &SourceTokenizer) -> Result<()> {
        self.recipe
            .find_tokens(|text| tokenizer.encoder.encode(text))?;
        self.keys = self.recipe.metadata()?;
        let (keys, template) = (&mut self.keys, tokenizer.chat_template());
        let (repository, reporter) = (self.repository, self.reporter);
        super::rerank_prompt::add(keys, &self.vocabulary, template, repository, reporter)?;
        self.recipe
            .warn_of_missing_rope_base(&self.keys, self.reporter);
        if let Some(checkpoint) = &self.checkpoint {
            (self.tensors, self.guards) =
                self.recipe.tensors(checkpoint, &self.keys, self.reporter)?;
        }
        Ok(())
    }

    /// Takes an appended end token away from a generating model. The user's keys may make it
    /// an embedder, which keeps the token.
    pub fn leave_prompts_open(&mut self, tokenizer: &SourceTokenizer, overrides: &Metadata) {
        let mut keys = self.keys.clone();
        keys.extend(overrides.clone());
        tokenizer.leave_prompts_open(&keys, &mut self.vocabulary, self.reporter);
    }

    /// Downloads the weights if need be, and makes the decisions that depend on their values.
    pub fn fetch_weights(&mut self) -> Result<OpenFiles> {
        let files = self
            .checkpoint
            .as_ref()
            .map(Checkpoint::fetch)
            .transpose()?
            .unwrap_or_default();
        self.guards.settle(
            &mut self.tensors,
            &files,
            Thoroughness::Whole,
            self.reporter,
        )?;
        Ok(files)
    }

    /// As `fetch_weights`, but weights on the Hub are read as they are needed, and never stored.
    pub fn stream_weights(&mut self) -> Result<Streamed<'a>> {
        let stream = self.stream(true);
        let (tensors, whole) = (&mut self.tensors, Thoroughness::Whole);
        self.guards.settle(tensors, &stream, whole, self.reporter)?;
        Ok(stream)
    }

    fn stream(&mut self, keeps_samples: bool) -> Streamed<'a> {
        let checkpoint = self.checkpoint.take().expect("the weights are wanted");
        let sampled = self.tensors.values().filter(|_| keeps_samples);
        Streamed::new(self.repository, checkpoint, sampled)
    }

    /// What the adapters change, as factors, and where their values are read from.
    pub fn into_factors(mut self) -> Result<(Factors, Streamed<'a>)> {
        let storage = self.stream(false);
        let factors = (self.changes).into_factors(&self.tensors, &storage, self.reporter)?;
        Ok((factors, storage))
    }

    /// Makes those decisions from samples, without a download.
    pub fn sample_weights(&mut self) -> Result<()> {
        self.checkpoint.iter().try_for_each(|checkpoint| {
            self.guards.settle(
                &mut self.tensors,
                checkpoint,
                Thoroughness::Sampled,
                self.reporter,
            )
        })
    }

    /// It falls if the weights show that a stored head is tied.
    pub fn tensor_count(&self) -> usize {
        self.tensors.len()
    }

    pub fn model(&self, reporter: &dyn Reporter) -> Result<Model> {
        let weight_count = self.tensors.values().map(Tensor::len).sum();
        let mut metadata = Metadata::default();
        metadata.set(
            keys::ARCHITECTURE,
            self.keys.architecture().unwrap_or_default(),
        );
        metadata.extend(plan::general_keys(self.repository, weight_count, reporter)?);
        metadata.extend(self.vocabulary.clone());
        // Last, so that an architecture file can correct any of the others.
        metadata.extend(self.keys.clone());
        Ok(Model::from_checkpoint(
            self.repository.label(),
            metadata,
            self.tensors.clone(),
        ))
    }
}
