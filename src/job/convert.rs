//! From a Hugging Face model to GGUF files.

use std::path::PathBuf;

use super::adapter_file::{self, AdapterOptions};
use super::checks::{accept, check_structure};
use super::draft::Draft;
use super::produce::{Produced, Production};
use super::source::{Source, adapter_inputs, is_on_hub, local_files, with_adapter_names};
use super::{gguf_base, quantize, script_name};
use crate::arch::Library;
use crate::error::{Problems, Result};
use crate::gguf::keys;
use crate::plan::{Authorship, Model, ModelName, Preset, size_label};
use crate::report::{Recorder, Reporter};
use crate::source::{Factors, ModelFiles, OpenFiles, Repository, Storage};
use crate::verify;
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
    production: &Production,
    reporter: &dyn Reporter,
) -> Result<Produced> {
    let source = &conversion.source;
    if let Some(options) = &conversion.adapter_only {
        adapter_file::export(conversion, options, production, reporter)
    } else if source.is_gguf() && !source.adapters.is_empty() {
        quantize(source, &conversion.library, production, reporter)
    } else {
        convert_files(&source.open(reporter)?, conversion, production, reporter)
    }
}

/// Everything that can be refused without the weights is refused before they are downloaded.
pub(super) fn convert_files(
    files: &ModelFiles,
    conversion: &Conversion,
    production: &Production,
    reporter: &dyn Reporter,
) -> Result<Produced> {
    let (library, adapters) = (&conversion.library, files.adapters());
    let repository = files.repository();
    let mut draft = Draft::open(files, library, conversion.vocab_only, reporter)?;
    let tokenizer = SourceTokenizer::open(repository)?;
    let mut problems = Problems::default();
    problems.keep(draft.add_vocabulary(&tokenizer, conversion.forced_pre.as_deref()));
    problems.keep(draft.apply_rules(&tokenizer));
    problems.into_result()?;
    draft.leave_prompts_open(&tokenizer, &production.options.key_overrides);
    let authorship = with_fitting_name(&conversion.authorship, &tokenizer, reporter);

    let make_plan = |draft: &Draft, reporter: &dyn Reporter| {
        let mut model = draft.model(reporter)?;
        authorship.apply(&mut model.metadata);
        let mut usual_name = conversion.usual_name(repository, &model);
        if let Some(adapters) = adapters.filter(|_| !conversion.vocab_only) {
            gguf_base::add_factors(&mut model, Factors::default(), adapters, reporter)?;
            usual_name = with_adapter_names(&usual_name, adapters.paths());
        }
        let presets = presets_for(&model, &production.presets);
        production.plan(model, &presets, &usual_name, reporter)
    };
    // Its messages wait until the weights have shown that this plan stands.
    let (messages, tensor_count) = (Recorder::default(), draft.tensor_count());
    let mut plan = make_plan(&draft, &messages)?;
    let mut inputs = local_files(repository);
    inputs.extend(adapters.into_iter().flat_map(adapter_inputs));
    production.check_destinations(&plan, &inputs, reporter)?;
    let mut findings = Vec::new();
    if production.verify {
        let (keys, has_tensors) = (&plan.model.metadata, !conversion.vocab_only);
        findings = verify::check_tokenizer(keys, has_tensors, Some(&tokenizer), None);
        findings.extend(check_structure(&plan, library)?);
        findings = accept(findings, &repository.label(), reporter)?;
    }
    drop(tokenizer);

    let is_on_hub = is_on_hub(repository);
    if conversion.remote && !is_on_hub {
        reporter.note("--remote changes nothing for a folder");
    }
    let weights: Box<dyn Storage> = if production.dry_run {
        draft.sample_weights()?;
        Box::new(OpenFiles::default())
    } else if conversion.remote && is_on_hub && !conversion.vocab_only {
        Box::new(draft.stream_weights()?)
    } else {
        let fetched = draft.fetch_weights()?;
        inputs.extend(fetched.paths().cloned());
        Box::new(fetched)
    };
    if draft.tensor_count() == tensor_count {
        messages.replay(reporter);
    } else {
        drop(plan);
        plan = make_plan(&draft, reporter)?;
    }
    drop(draft);
    // The download has taken space, and has added inputs.
    production.check_destinations(&plan, &inputs, reporter)?;
    if !production.dry_run {
        findings.extend(production.write(&mut plan, &*weights, &inputs, reporter)?);
    }
    Ok(Produced { plan, findings })
}

impl Conversion {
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
                "the model is named {fitting:?}, since llama.cpp tokenizes otherwise when a name says Phi-3"
            ));
        }
        authorship.keys.set(keys::NAME, fitting);
    }
    authorship
}

/// A checkpoint has no GGUF types to copy, so COPY also means its own 16-bit type.
fn presets_for(model: &Model, asked: &[&'static Preset]) -> Vec<&'static Preset> {
    let own = model.own_preset();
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
