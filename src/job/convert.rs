//! From a Hugging Face model to GGUF files.

use std::path::PathBuf;

use super::adapter_file::{self, AdapterOptions};
use super::checks::{accept, check_structure};
use super::produce::{OutputOptions, Produced};
use super::source::{Source, adapter_inputs, is_on_hub, local_files, with_adapter_names};
use super::{gguf_base, quantize, script_name};
use crate::arch::Library;
use crate::error::Result;
use crate::gguf::keys;
use crate::model::{
    Authorship, Model, ModelName, SourceModel, SourceOptions, VocabularyOptions, size_label,
};
use crate::plan::{Plan, Preset, apply_overrides};
use crate::report::{Reporter, Silent};
use crate::source::{Factors, ModelFiles, OpenFiles, Repository, Storage};
use crate::verify::{self, Finding};
use crate::vocab::SourceTokenizer;

pub struct Conversion {
    pub source: Source,
    pub library: Library,
    pub forced_pre: Option<String>,
    pub authorship: Authorship,
    /// Choose the usual name as convert_hf_to_gguf.py does.
    pub names_as_script: bool,
    pub vocab_only: bool,
    /// Write the adapter instead of the merged model.
    pub adapter_only: Option<AdapterOptions>,
    /// Store no weights from the Hub.
    pub remote: bool,
}

pub fn convert(
    conversion: &Conversion,
    output_options: &OutputOptions,
    reporter: &dyn Reporter,
) -> Result<Produced> {
    let source = &conversion.source;
    if let Some(options) = &conversion.adapter_only {
        adapter_file::export(conversion, options, output_options, reporter)
    } else if source.is_gguf() && !source.adapters.is_empty() {
        quantize(source, &conversion.library, output_options, reporter)
    } else {
        convert_files(
            &source.open(reporter)?,
            conversion,
            output_options,
            reporter,
        )
    }
}

/// Everything that can be refused without the weights is refused before they are downloaded.
pub(super) fn convert_files(
    files: &ModelFiles,
    conversion: &Conversion,
    output_options: &OutputOptions,
    reporter: &dyn Reporter,
) -> Result<Produced> {
    let options = SourceOptions {
        library: &conversion.library,
        vocab_only: conversion.vocab_only,
        vocabulary: Some(conversion.vocabulary_options(output_options)),
    };
    let (mut source, tokenizer) = SourceModel::open(files, &options, reporter)?;
    let job = Job {
        files,
        conversion,
        output_options,
        authorship: with_fitting_name(&conversion.authorship, &tokenizer, reporter),
    };
    let mut findings = job.check_tokenizer(&source, tokenizer, reporter)?;

    let mut inputs = local_files(files.repository());
    inputs.extend(files.adapters().into_iter().flat_map(adapter_inputs));
    let downloads =
        is_on_hub(files.repository()) && !output_options.dry_run && !conversion.vocab_only;
    if downloads {
        job.refuse_before_download(&source, &inputs, reporter)?;
    } else if conversion.remote && !is_on_hub(files.repository()) {
        reporter.note("--remote changes nothing for a folder");
    }
    let weights: Box<dyn Storage> = if output_options.dry_run {
        source.sample_weights()?;
        Box::new(OpenFiles::default())
    } else if downloads && conversion.remote {
        Box::new(source.stream_weights()?)
    } else {
        let fetched = source.fetch_weights()?;
        inputs.extend(fetched.paths().cloned());
        Box::new(fetched)
    };

    let mut plan = job.plan(&source, reporter)?;
    drop(source);
    output_options.check_destinations(&plan, &inputs, reporter)?;
    findings.extend(job.check_structure(&plan, reporter)?);
    if !output_options.dry_run {
        findings.extend(output_options.write(&mut plan, &*weights, &inputs, reporter)?);
    }
    Ok(Produced { plan, findings })
}

/// What the steps of a conversion share.
struct Job<'a> {
    files: &'a ModelFiles<'a>,
    conversion: &'a Conversion,
    output_options: &'a OutputOptions,
    authorship: Authorship,
}

impl Job<'_> {
    fn plan(&self, source: &SourceModel, reporter: &dyn Reporter) -> Result<Plan> {
        let mut model = source.text(reporter)?;
        self.authorship.apply(&mut model.metadata);
        let mut usual_name = (self.conversion).usual_name(self.files.repository(), &model);
        if let Some(adapters) = (self.files.adapters()).filter(|_| !self.conversion.vocab_only) {
            gguf_base::add_factors(&mut model, Factors::default(), adapters, reporter)?;
            usual_name = with_adapter_names(&usual_name, adapters.paths());
        }
        let presets = presets_for(&model, &self.output_options.presets);
        self.output_options
            .plan(model, &presets, &usual_name, reporter)
    }

    /// Tries the later steps on the headers alone, so that a slip does not cost a download. Only the
    /// weights show whether a stored head is tied, so this plan is not the one that is written.
    fn refuse_before_download(
        &self,
        source: &SourceModel,
        inputs: &[PathBuf],
        reporter: &dyn Reporter,
    ) -> Result<()> {
        let plan = self.plan(source, &Silent)?;
        (self.output_options).check_destinations(&plan, inputs, reporter)?;
        self.check_structure(&plan, &Silent).map(drop)
    }

    fn check_tokenizer(
        &self,
        source: &SourceModel,
        tokenizer: SourceTokenizer,
        reporter: &dyn Reporter,
    ) -> Result<Vec<Finding>> {
        if !self.output_options.verify {
            return Ok(Vec::new());
        }
        let mut keys = source.text(&Silent)?.metadata;
        self.authorship.apply(&mut keys);
        apply_overrides(
            &self.output_options.plan_options.key_overrides,
            &mut keys,
            &Silent,
        )?;
        let has_tensors = !self.conversion.vocab_only;
        let findings = verify::check_tokenizer(&keys, has_tensors, Some(&tokenizer), None);
        accept(findings, &self.files.repository().label(), reporter)
    }

    fn check_structure(&self, plan: &Plan, reporter: &dyn Reporter) -> Result<Vec<Finding>> {
        if !self.output_options.verify {
            return Ok(Vec::new());
        }
        let findings = check_structure(plan, &self.conversion.library)?;
        accept(findings, &self.files.repository().label(), reporter)
    }
}

impl Conversion {
    pub(super) fn vocabulary_options<'a>(
        &'a self,
        output_options: &'a OutputOptions,
    ) -> VocabularyOptions<'a> {
        VocabularyOptions {
            forced_pre: self.forced_pre.as_deref(),
            key_overrides: Some(&output_options.plan_options.key_overrides),
        }
    }

    /// The output's name without a type, should the user have given none.
    fn usual_name(&self, repository: &dyn Repository, model: &Model) -> PathBuf {
        let (name, weight_count) = (ModelName::of(repository), model.weight_count());
        let stem = if self.names_as_script {
            let size = (!self.vocab_only).then(|| size_label(weight_count));
            script_name::stem(&name.file_stem(0), &self.authorship.keys, size)
        } else {
            name.file_stem(weight_count)
        };
        let kind = if self.vocab_only { "-vocab" } else { "" };
        format!("{stem}{kind}.gguf").into()
    }
}

fn with_fitting_name(
    given: &Authorship,
    tokenizer: &SourceTokenizer,
    reporter: &dyn Reporter,
) -> Authorship {
    let mut authorship = given.clone();
    if let Some(name) = given.keys.text(keys::NAME) {
        let fitting = tokenizer.fit_model_name(name);
        if fitting != name {
            reporter.note(&format!(
                "the model is named {fitting:?}, since llama.cpp tokenizes differently if the name contains Phi-3"
            ));
        }
        authorship.keys.set(keys::NAME, fitting);
    }
    authorship
}

/// A checkpoint has no GGUF types to copy, so COPY also means its own 16-bit type.
fn presets_for(model: &Model, asked: &[&'static Preset]) -> Vec<&'static Preset> {
    let own = Preset::own(model);
    if asked.is_empty() {
        return vec![own];
    }
    let mut presets: Vec<&Preset> = Vec::new();
    for &preset in asked {
        let preset = if preset.id.is_some() { preset } else { own };
        if presets.iter().all(|earlier| earlier.id != preset.id) {
            presets.push(preset);
        }
    }
    presets
}
