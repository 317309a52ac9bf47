//! From a Hugging Face model to GGUF files.

use std::path::PathBuf;

use super::draft::{Draft, Source};
use super::produce::{Produced, Production, accept, check_structure};
use super::{adapter_file, script_name};
use crate::arch::Library;
use crate::error::{Problems, Result};
use crate::gguf::keys;
use crate::plan::{Authorship, Model, ModelName, Preset, size_label};
use crate::report::{Reporter, Silent};
use crate::source::{OpenFiles, Repository, Storage};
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
    pub adapter_only: bool,
    /// Store no weights from the Hub.
    pub remote: bool,
}

/// Everything that can be refused without the weights is refused before they are downloaded.
pub fn convert(
    conversion: &Conversion,
    production: &Production,
    reporter: &dyn Reporter,
) -> Result<Produced> {
    let (repository, library) = (&*conversion.source.open(reporter)?, &conversion.library);
    if conversion.adapter_only {
        return adapter_file::export(repository, conversion, production, reporter);
    }
    let mut draft = Draft::open(repository, library, conversion.vocab_only, reporter)?;
    let tokenizer = SourceTokenizer::open(repository)?;
    let mut problems = Problems::default();
    problems.keep(draft.add_vocabulary(&tokenizer, conversion.forced_pre.as_deref()));
    problems.keep(draft.apply_rules(&tokenizer));
    problems.into_result()?;
    let authorship = with_fitting_name(&conversion.authorship, &tokenizer, reporter);

    let plan = |draft: &Draft, inputs: &[PathBuf], reporter: &dyn Reporter| {
        let mut model = draft.model(reporter)?;
        authorship.apply(&mut model.metadata);
        let (name, weight_count) = (ModelName::of(repository), model.weight_count());
        let stem = if conversion.names_as_script {
            let size = (!conversion.vocab_only).then(|| size_label(weight_count));
            script_name::stem(&name.file_stem(0), &conversion.authorship.keys, size)
        } else {
            name.file_stem(weight_count)
        };
        let ending = if conversion.vocab_only {
            "-vocab.gguf"
        } else {
            ".gguf"
        };
        let presets = presets_for(&model, &production.presets);
        production.plan(model, &presets, (stem + ending).as_ref(), inputs, reporter)
    };
    // The final plan differs from this one at most by a head that proves to be tied.
    let mut inputs = local_files(repository);
    let trial = plan(&draft, &inputs, &Silent)?;
    let mut findings = Vec::new();
    if production.verify {
        let (keys, has_tensors) = (&trial.model.metadata, !conversion.vocab_only);
        findings = verify::check_tokenizer(keys, has_tensors, Some(&tokenizer), None);
        findings.extend(check_structure(&trial, library)?);
        findings = accept(findings, &repository.label(), reporter)?;
    }
    drop((trial, tokenizer));

    let is_on_hub = with_its_adapter(repository).any(|part| part.folder().is_none());
    if conversion.remote && !is_on_hub {
        reporter.note("--remote changes nothing for a folder");
    }
    let files: Box<dyn Storage> = if production.dry_run {
        draft.sample_weights()?;
        Box::new(OpenFiles::default())
    } else if conversion.remote && is_on_hub && !conversion.vocab_only {
        Box::new(draft.stream_weights()?)
    } else {
        let files = draft.fetch_weights()?;
        inputs.extend(files.paths().cloned());
        Box::new(files)
    };
    let mut plan = plan(&draft, &inputs, reporter)?;
    drop(draft);
    if !production.dry_run {
        findings.extend(production.write(&mut plan, &*files, &inputs, reporter)?);
    }
    Ok(Produced { plan, findings })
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

fn with_its_adapter(repository: &dyn Repository) -> impl Iterator<Item = &dyn Repository> {
    let adapter = repository.adapter().map(|adapter| adapter.repository());
    std::iter::once(repository).chain(adapter)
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
