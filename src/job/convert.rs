//! From a Hugging Face model to GGUF files.

use std::path::PathBuf;

use indexmap::IndexMap;

use super::produce::{Produced, Production, accept, check_structure};
use crate::arch::{Guards, Library, Recipe, Thoroughness};
use crate::error::{Problems, Result};
use crate::gguf::{Metadata, Value, keys};
use crate::plan::{self, Model, ModelName, Plan, Preset};
use crate::report::{Reporter, Silent};
use crate::source::{Checkpoint, Config, Repository, Tensor, open_repository};
use crate::verify::{self, Finding};
use crate::vocab::{self, SourceTokenizer};

/// A folder, or a Hub id.
pub struct Source {
    pub location: PathBuf,
    pub revision: Option<String>,
}

pub struct Conversion {
    pub source: Source,
    pub library: Library,
    pub forced_pre: Option<String>,
    pub vocab_only: bool,
}

/// A model under its GGUF names, as far as small files and headers decide it.
pub(super) struct Draft {
    pub metadata: Metadata,
    pub tensors: IndexMap<String, Tensor>,
    pub guards: Guards,
}

impl Draft {
    pub fn new(
        recipe: &Recipe,
        checkpoint: Option<&Checkpoint>,
        reporter: &dyn Reporter,
    ) -> Result<Self> {
        let metadata = recipe.metadata()?;
        let tensors = checkpoint.map(|checkpoint| recipe.tensors(checkpoint, &metadata, reporter));
        let (tensors, guards) = tensors.transpose()?.unwrap_or_default();
        Ok(Self {
            metadata,
            tensors,
            guards,
        })
    }
}

/// Everything that can be refused without the weights is refused before they are downloaded.
pub fn convert(
    conversion: &Conversion,
    production: &Production,
    reporter: &dyn Reporter,
) -> Result<Produced> {
    let (Source { location, revision }, library) = (&conversion.source, &conversion.library);
    let repository = &*open_repository(location, revision.as_deref(), reporter)?;
    let config = Config::read(repository)?;
    let recipe = Recipe::new(library, repository, &config, reporter)?;
    let checkpoint = match conversion.vocab_only {
        true => None,
        false => Some(Checkpoint::open(repository, &config, reporter)?),
    };
    let (mut draft, vocabulary, mut findings) = draft(
        conversion,
        production,
        repository,
        &config,
        recipe,
        checkpoint.as_ref(),
        reporter,
    )?;

    let plan = |draft: &Draft, inputs: &[PathBuf], reporter: &dyn Reporter| -> Result<Plan> {
        let weight_count = draft.tensors.values().map(Tensor::len).sum();
        let mut metadata = Metadata::default();
        metadata.set(
            keys::ARCHITECTURE,
            draft.metadata.architecture().unwrap_or_default(),
        );
        metadata.extend(plan::general_keys(repository, weight_count, reporter)?);
        metadata.extend(vocabulary.clone());
        metadata.extend(draft.metadata.clone());
        let model = Model::from_checkpoint(repository.label(), metadata, draft.tensors.clone());
        let stem = ModelName::of(repository).file_stem(weight_count);
        let ending = if conversion.vocab_only {
            "-vocab.gguf"
        } else {
            ".gguf"
        };
        let presets = presets_for(&model, &production.presets);
        production.plan(model, &presets, (stem + ending).as_ref(), inputs, reporter)
    };
    let inputs = local_files(repository);
    let files = match &checkpoint {
        Some(checkpoint) if production.dry_run => {
            draft.guards.settle(
                &mut draft.tensors,
                checkpoint,
                Thoroughness::Sampled,
                reporter,
            )?;
            None
        }
        Some(checkpoint) => {
            if repository.folder().is_none() {
                // A trial, since the final plan needs values that are yet to be downloaded.
                plan(&draft, &inputs, &Silent)?;
            }
            let files = checkpoint.fetch()?;
            draft
                .guards
                .settle(&mut draft.tensors, &files, Thoroughness::Whole, reporter)?;
            Some(files)
        }
        None => None,
    };
    let files = files.unwrap_or_default();
    let inputs = Vec::from_iter(inputs.iter().chain(files.paths()).cloned());
    let plan = plan(&draft, &inputs, reporter)?;
    drop(vocabulary);

    if production.verify {
        let structure = check_structure(&plan, library)?;
        findings.extend(accept(structure, &repository.label(), reporter)?);
    }
    if !production.dry_run {
        findings.extend(production.write(&plan, &files, reporter)?);
    }
    Ok(Produced { plan, findings })
}

/// The tensors, the vocabulary's keys, and what the check of those found.
fn draft(
    conversion: &Conversion,
    production: &Production,
    repository: &dyn Repository,
    config: &Config,
    mut recipe: Recipe,
    checkpoint: Option<&Checkpoint>,
    reporter: &dyn Reporter,
) -> Result<(Draft, Metadata, Vec<Finding>)> {
    let request = vocab::Request {
        config: &config.settings,
        embedding_rows: checkpoint
            .and_then(|checkpoint| recipe.fit_vocabulary(checkpoint, reporter)),
        forced_pre: conversion.forced_pre.as_deref(),
        architectures_pre: recipe.pre_tokenizer(),
    };
    let vocabulary = SourceTokenizer::open(repository).and_then(|tokenizer| {
        recipe.find_tokens(|text| tokenizer.encode(text))?;
        let keys = vocab::metadata(&tokenizer, &request, reporter)?;
        let check = || verify::check_tokenizer(&keys, Some(&tokenizer), None);
        let findings = production.verify.then(check).unwrap_or_default();
        Ok((accept(findings, &repository.label(), reporter)?, keys))
    });
    if let (None, Ok((_, keys))) = (checkpoint, &vocabulary)
        && let Some(Value::Array(tokens)) = keys.get(keys::tokenizer::TOKENS)
    {
        recipe.set_vocabulary_size(tokens.len() as u64);
    }
    let mut problems = Problems::default();
    let draft = problems.keep(Draft::new(&recipe, checkpoint, reporter));
    match (draft, problems.keep(vocabulary)) {
        (Some(draft), Some((findings, keys))) => Ok((draft, keys, findings)),
        _ => Err(problems.into_error()),
    }
}

/// A checkpoint has no GGUF types to copy, so COPY also means its own 16-bit type.
fn presets_for(model: &Model, asked: &[&'static Preset]) -> Vec<&'static Preset> {
    let own = model.own_preset();
    let mut presets = Vec::new();
    for &preset in asked.iter().chain(asked.is_empty().then_some(&own)) {
        let preset = if preset.id.is_some() { preset } else { own };
        if !presets
            .iter()
            .any(|earlier: &&Preset| earlier.id == preset.id)
        {
            presets.push(preset);
        }
    }
    presets
}

/// The files of a folder that a conversion may read; none for a model on the Hub.
fn local_files(repository: &dyn Repository) -> Vec<PathBuf> {
    const ENDINGS: [&str; 6] = [".safetensors", ".json", ".jinja", ".model", ".txt", ".md"];
    let names = repository.files().keys();
    let read = names.filter(|name| ENDINGS.iter().any(|ending| name.ends_with(ending)));
    read.filter_map(|name| Some(repository.folder()?.join(name)))
        .collect()
}
