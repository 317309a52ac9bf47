//! From a GGUF model to GGUF files of other types.

use std::path::PathBuf;

use super::checks::{accept, check_structure};
use super::produce::{OutputOptions, Produced};
use super::source::{Source, adapter_inputs, with_adapter_names};
use super::{budget, gguf_base, naming, projector};
use crate::arch::Library;
use crate::calibrate::Budget;
use crate::error::Result;
use crate::gguf::keys;
use crate::model::{Authorship, Model};
use crate::plan::Preset;
use crate::report::Reporter;
use crate::source::{Adapters, GgufModel};
use crate::verify::Outcome;
use crate::vocab::fit_model_name_like;

/// `source` is a GGUF file, with any adapters to merge into it.
pub fn quantize(
    source: &Source,
    library: &Library,
    mut authorship: Authorship,
    output_options: &OutputOptions,
    reporter: &dyn Reporter,
) -> Result<Produced> {
    let (input, gguf) = (&source.location, GgufModel::open(&source.location)?);
    let adapters = Adapters::open(&source.adapters, reporter)?;
    let inputs: Vec<PathBuf> = gguf.paths().chain(adapter_inputs(&adapters)).collect();
    let mut model = gguf_base::merge(&gguf, &adapters, library, reporter)?;
    let usual_name = with_adapter_names(&naming::without_type(input), source.adapter_locations());
    let presets = match output_options.presets.is_empty() {
        true => vec![usual_preset(&model)],
        false => output_options.presets.clone(),
    };
    if let Some(name) = projector::too_coarse(&presets).filter(|_| model.metadata.is_projector()) {
        reporter.warn(&format!(
            "{} is a projector, which sees or hears much worse in {name}; Q8_0 is the smallest \
             type that suits it",
            input.display()
        ));
    }
    if output_options.modelfile
        && !model.metadata.is_projector()
        && let Some(projector) = projector::find_beside(input, &model)
    {
        reporter.warn(&format!(
            "the Modelfile does not name the projector {}, so Ollama will take only text; for \
             both, convert the model's folder or Hub id with --modelfile",
            projector.display()
        ));
    }
    if let Some(Budget::Memory(..)) = output_options.budget
        && let Some(projector) = projector::find_beside(input, &model)
    {
        reporter.warn(&format!(
            "--fit does not count the projector {}; to count it, convert the model's folder or \
             Hub id with --fit",
            projector.display()
        ));
    }
    if let Some(matrix) = &output_options.plan_options.importance
        && model.metadata.is_rescaled()
    {
        reporter.warn(&format!(
            "calibration has rescaled the weights of {}, so {} fits it only if it was gathered on \
             this file, and not on the original model",
            input.display(),
            matrix.path.display()
        ));
    }
    let earlier_name = model.metadata.text(keys::NAME).unwrap_or_default();
    authorship.fit_name(|name| fit_model_name_like(name, earlier_name), reporter);
    authorship.apply(&mut model.metadata);
    let mut produced = Produced::of(output_options.plan(model, &presets, &usual_name, reporter)?);
    budget::plan_within(&mut produced, output_options, reporter)?;
    output_options.check_destinations(&produced, &inputs, reporter)?;

    if output_options.verify {
        let mut findings = check_structure(&produced.plan, library)?;
        // The input's own faults are passed on, as llama-quantize would, but not in silence.
        for finding in findings.iter_mut().filter(|f| f.outcome == Outcome::Failed) {
            finding.outcome = Outcome::Warned;
        }
        produced.findings = accept(findings, &input.display(), reporter)?;
    }
    if !output_options.dry_run {
        output_options.write(&mut produced, &gguf, &inputs, reporter)?;
    }
    Ok(produced)
}

/// Its own 16-bit type, unless that would only widen tensors that are quantized already.
fn usual_preset(model: &Model) -> &'static Preset {
    match model
        .tensors
        .iter()
        .any(|tensor| tensor.own_type.is_quantized())
    {
        true => Preset::named("COPY").expect("it is a preset"),
        false => Preset::own(model),
    }
}
