//! From a PEFT adapter to a GGUF adapter, which llama.cpp applies to the base model as it runs.

use super::draft::Draft;
use super::produce::{Produced, Production};
use super::source::local_files;
use crate::arch::Library;
use crate::error::{Error, Result};
use crate::plan::{Authorship, ModelName, Preset};
use crate::quant::TensorType;
use crate::report::Reporter;
use crate::source::ModelFiles;
use crate::vocab::SourceTokenizer;

/// The base model gives its settings and headers, and is not downloaded.
pub(super) fn export(
    files: &ModelFiles,
    library: &Library,
    authorship: &Authorship,
    production: &Production,
    reporter: &dyn Reporter,
) -> Result<Produced> {
    let repository = files.repository();
    let Some(adapter) = files.adapter() else {
        let remedy = "Give the adapter too: --model BASE --lora ADAPTER --lora-only.";
        return Err(Error::invalid(repository.label(), "not an adapter", remedy));
    };
    let (preset, ty) = float_preset(&production.presets)?;
    let mut draft = Draft::open(files, library, false, reporter)?;
    draft.apply_rules(&SourceTokenizer::open(repository)?)?;
    let mut inputs = local_files(repository);
    if !production.dry_run {
        inputs.push(adapter.fetch()?);
    }
    let (mut model, storage) = draft.into_adapter(ty)?;
    authorship.apply(&mut model.metadata);
    let name = ModelName::of(repository).file_stem(0) + "-LoRA.gguf";
    let mut plan = production.plan(model, &[preset], name.as_ref(), reporter)?;
    production.check_destinations(&plan, &inputs, reporter)?;
    if plan.outputs.iter().any(|output| output.part_count > 1) {
        let cause = "llama.cpp reads an adapter from one file";
        return Err(Error::invalid("--lora-only", cause, "Do not split it."));
    }
    let findings = match production.dry_run {
        true => Vec::new(),
        false => production.write(&mut plan, &storage, &inputs, reporter)?,
    };
    Ok(Produced { plan, findings })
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
