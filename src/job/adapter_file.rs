//! From adapters to one GGUF adapter, which llama.cpp applies to the base model as it runs.

use std::path::{Path, PathBuf};

use super::convert::{Conversion, convert_files};
use super::modelfile::{self, OllamaBase};
use super::naming::OutputName;
use super::produce::{OutputOptions, Produced};
use super::projector::ProjectorChoice;
use super::source::{Opened, adapter_inputs, local_files, with_adapter_names};
use super::{gguf_base, naming};
use crate::arch::Library;
use crate::error::{Error, Result};
use crate::gguf::keys;
use crate::model::{
    DraftOptions, Model, ModelName, ModelTensor, SourceModel, SourceOptions, VocabularyOptions,
};
use crate::plan::{Plan, Preset};
use crate::quant::TensorType;
use crate::report::{Reporter, Silent};
use crate::source::{OpenFiles, Storage, adapter_keys};

/// What goes with an adapter file.
#[derive(Default)]
pub struct AdapterOptions {
    /// Replaces `OutputOptions::modelfile`, since this one also names a base model.
    pub modelfile: bool,
    /// The name that Ollama already has the base model under.
    pub ollama_base: Option<String>,
}

/// The adapters in llama.cpp's form.
pub(super) struct Exported<'a> {
    pub model: Model,
    pub storage: Box<dyn Storage + 'a>,
    /// Its values cannot be read.
    base: Model,
}

/// The base model gives its settings and headers, and is downloaded only if Ollama needs it.
pub(super) fn export(
    conversion: &Conversion,
    options: &AdapterOptions,
    output_options: &OutputOptions,
    reporter: &dyn Reporter,
) -> Result<Produced> {
    let opened = conversion.source.open_any(reporter)?;
    let Some(adapters) = opened.adapters() else {
        let (subject, cause) = (conversion.source.location.display(), "it is not an adapter");
        let remedy = "Give the adapter too: --model BASE --lora ADAPTER --lora-only.";
        return Err(Error::invalid(subject, cause, remedy));
    };
    let (preset, ty) = float_preset(&output_options.presets)?;
    let (mut inputs, name) = match &opened {
        Opened::Gguf(base, _) => {
            let name = naming::without_type(&conversion.source.location);
            let name = with_adapter_names(&name, conversion.source.adapter_locations());
            let name = name
                .file_stem()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned();
            (base.paths().collect(), name)
        }
        Opened::Files(files) => {
            let repository = files.repository();
            (
                local_files(repository),
                ModelName::of(repository).file_stem(0),
            )
        }
    };
    inputs.extend(adapter_inputs(adapters));
    if !output_options.dry_run {
        inputs.extend(adapters.fetch()?);
    }
    let vocabulary = options
        .modelfile
        .then_some(conversion.vocabulary_options(output_options));
    let mut exported = Exported::of(&opened, &conversion.library, ty, vocabulary, reporter)?;
    conversion.authorship.apply(&mut exported.model.metadata);
    let name = PathBuf::from(name + "-LoRA.gguf");
    let plan = output_options.plan(exported.model, &[preset], &name, reporter)?;
    let mut produced = Produced::of(plan);
    output_options.check_destinations(&produced, &inputs, reporter)?;
    let plan = &produced.plan;
    if plan.outputs.iter().any(|output| output.part_count > 1) {
        let cause = "llama.cpp reads an adapter from one file";
        return Err(Error::invalid("--lora-only", cause, "Do not split it."));
    }
    let mut text = None;
    if options.modelfile {
        modelfile::refuse_unfit_base(plan, &exported.base)?;
        if !output_options.dry_run {
            modelfile::check_destinations(plan, &inputs)?;
        }
        let from = match (&options.ollama_base, &opened) {
            (Some(name), _) => OllamaBase::Named(name.clone()),
            (None, Opened::Gguf(base, _)) => OllamaBase::Files(base.paths().collect()),
            (None, Opened::Files(_)) => write_base(conversion, plan, output_options, reporter)?,
        };
        text = Some(modelfile::for_adapter(
            plan,
            &exported.base,
            &from,
            reporter,
        )?);
    }
    if !output_options.dry_run {
        output_options.write(&mut produced, &*exported.storage, &inputs, reporter)?;
        if let Some(text) = text {
            modelfile::write(&produced.plan.outputs[0], &text)?;
        }
    }
    Ok(produced)
}

/// Converts the base model as it is, under its usual name, into the adapter's folder.
fn write_base(
    conversion: &Conversion,
    adapter: &Plan,
    output_options: &OutputOptions,
    reporter: &dyn Reporter,
) -> Result<OllamaBase> {
    let path = &adapter.outputs[0].path;
    let folder = path
        .parent()
        .filter(|folder| !folder.as_os_str().is_empty());
    let output_options = OutputOptions {
        presets: Vec::new(),
        name: OutputName::Given(folder.unwrap_or(Path::new(".")).into()),
        plan_options: Default::default(),
        budget: None,
        other_inputs: [&output_options.other_inputs[..], std::slice::from_ref(path)].concat(),
        modelfile: false,
        ..*output_options
    };
    let files = conversion.source.open(reporter)?.without_adapters();
    let plain = Conversion {
        source: conversion.source.clone(),
        library: conversion.library.clone(),
        forced_pre: conversion.forced_pre.clone(),
        authorship: Default::default(),
        names_as_script: false,
        adapter_only: None,
        projector: ProjectorChoice::LeftOut,
        drafts: DraftOptions::NONE,
        ..*conversion
    };
    reporter.note(
        "Ollama also needs the base model as a GGUF file. To use one that you have, give that file \
         as --model, or its name in Ollama as --ollama-base",
    );
    let base = convert_files(&files, &plain, &output_options, reporter)?;
    let base = &base.plan.outputs[0].path;
    let verb = if output_options.dry_run {
        "would write"
    } else {
        "wrote"
    };
    reporter.note(&format!("{verb} the base model to {}", base.display()));
    Ok(OllamaBase::Files(vec![base.clone()]))
}

impl<'a> Exported<'a> {
    /// With `vocabulary`, the base gets its tokenizer's keys.
    pub fn of(
        opened: &'a Opened<'a>,
        library: &Library,
        own_type: TensorType,
        vocabulary: Option<VocabularyOptions>,
        reporter: &'a dyn Reporter,
    ) -> Result<Self> {
        let adapters = opened.adapters().expect("the caller has found some");
        let (base, mut factors, storage): (_, _, Box<dyn Storage>) = match opened {
            Opened::Gguf(base, _) => {
                let base = Model::from_gguf(base);
                let factors = gguf_base::factors(&base, adapters, library, reporter)?;
                (base, factors, Box::new(OpenFiles::default()))
            }
            Opened::Files(files) => {
                let options = SourceOptions {
                    library,
                    vocab_only: false,
                    vocabulary,
                    with_projector: false,
                    drafts: &DraftOptions::NONE,
                };
                let (source, _) = SourceModel::open(files, &options, reporter)?;
                let base = source.main(&Silent)?;
                let (factors, storage) = source.into_factors()?;
                (base, factors, Box::new(storage))
            }
        };
        gguf_base::read_files(&base, adapters, &mut factors)?;
        let architecture = base.metadata.architecture().unwrap_or_default();
        let tensors = factors
            .into_adapter(architecture, &adapters.label())?
            .into_iter();
        let tensors = tensors.map(|(name, data)| ModelTensor {
            name,
            data,
            own_type,
        });
        let name = base.metadata.text(keys::NAME).unwrap_or("LoRA");
        let model = Model {
            has_added_mtp: false,
            label: base.label.clone(),
            metadata: adapter_keys(architecture, name),
            tensors: tensors.collect(),
        };
        Ok(Self {
            model,
            storage,
            base,
        })
    }
}

fn float_preset(asked: &[&'static Preset]) -> Result<(&'static Preset, TensorType)> {
    let preset = match *asked {
        [] => Preset::named("F32"),
        [one] => Some(one),
        _ => None,
    };
    let float = preset.and_then(|preset| Some((preset, preset.base()?)));
    float.filter(|(_, ty)| !ty.is_quantized()).ok_or_else(|| {
        let cause = "an adapter's rows are too short to quantize, and it is written in one type";
        Error::invalid("--outtype", cause, "Give one of f32, f16 and bf16.")
    })
}
