//! Evaluates an architecture file for one model, from its config and headers alone.

use indexmap::IndexMap;
use minijinja::value::Value;

use super::guards::Guards;
use super::mapping::Mapping;
use super::names::SourceNames;
use super::repeats::{Repeats, block_count};
use super::schema::Architecture;
use super::scope::Scope;
use super::target::{self, Target};
use super::value::Failure;
use super::{Library, OUTPUT, TOKEN_EMBEDDING, choice, defaults, keys, labels, rope};
use crate::error::{Error, Problems, Result};
use crate::gguf::{self, Metadata};
use crate::report::{Reporter, Silent};
use crate::source::{Checkpoint, Config, Repository, Tensor};

const CLASSIFIER: &str = "cls.output.weight";

/// Converts one model: its architecture file, with its settings.
#[derive(Clone)]
pub struct Converter {
    pub(super) file: Architecture,
    pub(super) scope: Scope,
    config_label: String,
}

/// What is wanted of a text model.
#[derive(Default)]
pub struct Request {
    pub vocab_only: bool,
    /// Whether the projector is converted too, or else a warning says why not.
    pub with_projector: bool,
    /// The patterns of the projector's tensors.
    pub projector_tensors: Vec<String>,
    /// For a draft.
    pub target: Option<Target>,
}

impl Converter {
    /// Fails for an unknown architecture, and for settings that no runtime can follow.
    pub fn new(
        library: &Library,
        repository: &dyn Repository,
        config: &Config,
        request: &Request,
        reporter: &dyn Reporter,
    ) -> Result<Self> {
        let tensor_names = || {
            let open = || Checkpoint::open(repository, config, &Silent);
            let checkpoint = (!request.vocab_only).then(open)?.ok()?;
            Some(checkpoint.names().map(String::from).collect())
        };
        let mut scope = Scope::of(config);
        scope.set("is_text_only", !request.with_projector);
        let (mut file, mut scope) =
            choice::choose(library, config, scope, &tensor_names, reporter)?;
        for pattern in &request.projector_tensors {
            file.drop.entry(pattern.clone()).or_default();
        }
        scope.set("converts_mtp", file.converts_mtp());
        target::introduce(request.target.as_ref(), &mut file, &mut scope, repository)?;
        Self::start(file, scope, config.label.clone(), repository, reporter)
    }

    /// `scope` has the settings as the model's files state them.
    pub(super) fn start(
        file: Architecture,
        scope: Scope,
        config_label: String,
        repository: &dyn Repository,
        reporter: &dyn Reporter,
    ) -> Result<Self> {
        let mut converter = Self {
            file,
            scope,
            config_label,
        };
        converter.read_files(repository)?;
        if let Err(failure) = converter.complete_settings() {
            // A check may know why, as when a whole processor is missing.
            if converter.is_projector() {
                converter.run_checks(&Silent, false)?;
            }
            return Err(converter.bad_config(failure));
        }
        converter.run_checks(reporter, true)?;
        if let Some(reason) = &converter.file.unproven {
            let proof = match converter.is_projector() {
                true => "embeddings",
                false => "logits",
            };
            reporter.warn(&format!(
                "{} is not proven by its {proof}: {reason}",
                converter.file.label
            ));
        }
        Ok(converter)
    }

    fn is_projector(&self) -> bool {
        self.file.architecture.as_deref() == Some(gguf::keys::PROJECTOR_ARCHITECTURE)
    }

    /// Later failures mostly follow from the first, so only that is reported.
    fn complete_settings(&mut self) -> Result<(), Failure> {
        let first = |failures: Vec<Failure>| failures.into_iter().next().map_or(Ok(()), Err);
        self.scope.refuse_quoted_booleans(&self.file.defaults)?;
        labels::define(&mut self.scope);
        first(defaults::define(&mut self.scope, &self.file.defaults))?;
        if !self.is_projector() {
            rope::define(&mut self.scope)?;
        }
        first(self.scope.define(&self.file.values))
    }

    /// Unless the settings are complete, a check that cannot be evaluated is passed over.
    fn run_checks(&self, reporter: &dyn Reporter, are_complete: bool) -> Result<()> {
        let mut problems = Problems::default();
        for check in self.file.checks.values() {
            let condition = (check.refuse_if.as_ref()).or(check.warn_if.as_ref());
            let message = match self.scope.holds(condition.or(check.note_if.as_ref())) {
                Ok(false) => continue,
                holds => holds.and_then(|_| self.scope.render(&check.message)),
            };
            match message {
                Err(_) if !are_complete => {}
                Err(failure) => problems.push(self.bad_config(failure)),
                Ok(message) if check.note_if.is_some() => reporter.note(&message),
                Ok(message) if check.warn_if.is_some() => reporter.warn(&message),
                Ok(message) => problems.push(Error::invalid(
                    &self.config_label,
                    message,
                    check.remedy.as_deref().unwrap_or(
                        "The converted model would compute something else. If the setting is a \
                         mistake, correct it.",
                    ),
                )),
            }
        }
        problems.into_result()
    }

    /// Completes the checkpoint with the file's `[weights]`, and the settings with its sizes.
    /// Returns the number of rows in its embedding.
    pub fn fit<'a>(
        &mut self,
        repository: &'a dyn Repository,
        checkpoint: &mut Checkpoint<'a>,
        reporter: &dyn Reporter,
    ) -> Result<Option<u64>> {
        self.attach_weights(repository, checkpoint)?;
        if !self.file.prefixes.is_empty() {
            let names = SourceNames::new(checkpoint, None)?;
            self.file.spell_prefixes(&names);
        }
        self.count_rows(checkpoint)?;
        Ok(self.fit_sizes(checkpoint, reporter))
    }

    fn fit_sizes(&mut self, checkpoint: &Checkpoint, reporter: &dyn Reporter) -> Option<u64> {
        let names = SourceNames::new(checkpoint, self.file.base_prefix.as_deref()).ok()?;
        if let Some(count) = self.source_rows(CLASSIFIER, &names) {
            labels::fit(&mut self.scope, count);
        }
        let rows = self.source_rows(TOKEN_EMBEDDING, &names)?;
        if let Some(declared) = self
            .scope
            .get("vocab_size")
            .filter(|size| **size != rows.into())
        {
            reporter.note(&format!(
                "vocab_size is {declared}, but the embedding has {rows} rows, so the file gets {rows}"
            ));
        }
        self.set_vocabulary_size(rows);
        Some(rows)
    }

    /// The rows of the first source that the checkpoint has for a GGUF tensor.
    fn source_rows(&self, tensor: &str, names: &SourceNames) -> Option<u64> {
        let mut rules = self.file.tensors.get(tensor)?.0.iter();
        let source = rules.find_map(|rule| names.peek(rule.from.0.first()?))?;
        source.ok()?.shape().first().copied()
    }

    pub fn needs_tokens(&self) -> bool {
        !self.file.tokens.is_empty()
    }

    /// False if the file writes the tokenizer model `none`.
    pub fn has_vocabulary(&self) -> bool {
        let rule = self.file.keys.get(gguf::keys::tokenizer::MODEL);
        rule.is_none_or(|rule| rule.value.0.trim() != "'none'")
    }

    pub fn pre_tokenizer(&self) -> Option<String> {
        self.file.pre_tokenizer.clone()
    }

    pub fn set_vocabulary_size(&mut self, size: u64) {
        self.scope.set("vocab_size", size);
    }

    /// This looks at the keys, since a file may take the base from elsewhere, or say that there is no
    /// rope, as Granite does with `finetuned`.
    pub fn warn_of_missing_rope_base(&self, keys: &Metadata, reporter: &dyn Reporter) {
        const BASE: &str = "rope.freq_base";
        let is_null = self
            .scope
            .evaluate("rope.theta")
            .is_ok_and(|theta| theta.is_none());
        let has_rope = self.file.keys.contains_key(BASE)
            && keys.architecture_key("rope.scaling.finetuned") != Some(&false.into());
        if is_null && has_rope && keys.architecture_key(BASE).is_none() {
            reporter.warn(&format!(
                "{}: rope_theta is null, so llama.cpp will take 10000; set it to the model's real value",
                self.config_label
            ));
        }
    }

    /// `general.architecture`, and the keys that the file's rules give.
    pub fn metadata(&self) -> Result<Metadata> {
        let Some(architecture) = self.file.architecture.as_deref() else {
            return Err(self
                .file
                .error("it neither has nor inherits `architecture`".into()));
        };
        let mut metadata = Metadata::default();
        metadata.set(gguf::keys::ARCHITECTURE, architecture);
        let mut problems = Problems::default();
        for (key, rule) in &self.file.keys {
            let value = keys::evaluate(key, rule, &self.scope, block_count(&metadata))
                .map_err(|f| self.bad_config(f));
            if let Some(value) = problems.keep(value).flatten() {
                metadata.set(keys::full_name(architecture, key), value);
            }
        }
        problems.into_result().map(|()| metadata)
    }

    /// The GGUF tensors, and what must still be checked once their values can be read.
    pub fn tensors(
        &self,
        checkpoint: &Checkpoint,
        metadata: &Metadata,
        reporter: &dyn Reporter,
    ) -> Result<(IndexMap<String, Tensor>, Guards)> {
        let mut scope = self.scope.clone();
        keys::define_named(&self.file, metadata, &mut scope);
        let mut names = SourceNames::new(checkpoint, self.file.base_prefix.as_deref())?;
        if self.is_projector() {
            names.ignore_all_but(&self.file.projector_tensors());
        }
        // An embedder needs no head, but runtimes want one. The embedding stands in for it.
        let is_embedder = scope.get("is_embedder").is_some_and(Value::is_true);
        if is_embedder && self.source_rows(OUTPUT, &names).is_none() {
            scope.set("tie_word_embeddings", true);
        }
        let mut mapping = Mapping {
            file: &self.file,
            scope: &scope,
            repeats: Repeats::of(metadata).map_err(|failure| self.bad_config(failure))?,
            names,
            guards: Guards::default(),
        };
        let tensors = mapping.run()?;
        // A projector's names have other prefixes in each version of transformers.
        if let Some((actual, usual)) = mapping.names.renamed.filter(|_| !self.is_projector()) {
            reporter.note(&format!(
                "tensor names have another prefix: reading {actual} as {usual}"
            ));
        }
        Ok((tensors, mapping.guards))
    }

    pub(super) fn bad_config(&self, failure: Failure) -> Error {
        self.file.bad_setting(&self.config_label, failure)
    }
}
