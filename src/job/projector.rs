//! The types and the names of a projector's files.

use std::path::{Path, PathBuf};

use super::naming::{OutputName, without_type};
use super::produce::OutputOptions;
use crate::error::{Error, Result};
use crate::gguf::{GgufFile, keys};
use crate::model::Model;
use crate::plan::{Plan, PlanOptions, Preset};
use crate::quant::TensorType;
use crate::report::Reporter;

const PREFIX: &str = "mmproj-";

/// Which files to write of a model that takes pictures or sound.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum ProjectorChoice {
    /// The text model, and its projector in the same folder.
    #[default]
    Beside,
    Alone,
    LeftOut,
}

/// A projector is small, and loses much below 8 bits, so it stays in 16 for any such preset.
pub(super) fn presets_for(projector: &Model, asked: &[&'static Preset]) -> Vec<&'static Preset> {
    Preset::or_own(projector, asked, suits)
}

fn suits(preset: &Preset) -> bool {
    (preset.base()).is_some_and(|ty| !ty.is_quantized() || ty == TensorType::Q8_0)
}

/// The first of `asked` that would take a projector below 8 bits.
pub(super) fn too_coarse(asked: &[&'static Preset]) -> Option<&'static str> {
    let coarse = (asked.iter()).find(|preset| preset.id.is_some() && !suits(preset));
    coarse.map(|preset| preset.name.as_str())
}

/// `mmproj-NAME.gguf` for `NAME.gguf`.
pub(super) fn named_after(model: &Path) -> PathBuf {
    let mut name = std::ffi::OsString::from(PREFIX);
    name.push(model.file_name().unwrap_or_default());
    model.with_file_name(name)
}

/// The options for the text model, such as a matrix or splits, do not apply to its projector.
/// `usual_name` is for a text file that the user did not name.
pub(super) fn plan_beside(
    text: &Plan,
    projector: Model,
    usual_name: &Path,
    output_options: &OutputOptions,
    reporter: &dyn Reporter,
) -> Result<Plan> {
    let presets = presets_for(&projector, &output_options.presets);
    let with_type = |name: PathBuf| OutputName::Usual.targets(&name, &presets, None);
    let targets = match &output_options.name {
        OutputName::Given(path) if !path.is_dir() => with_type(named_after(&without_type(path))),
        OutputName::Pattern(path) => {
            OutputName::Pattern(named_after(path)).targets(usual_name, &presets, None)
        }
        _ => with_type(text.outputs[0].path.with_file_name(usual_name)),
    };
    Plan::new(projector, &targets, &PlanOptions::default(), reporter)
}

/// For a run that writes only a projector.
pub(super) fn refuse_unloadable(plan: &Plan) -> Result<()> {
    match plan.outputs.iter().find(|output| output.part_count > 1) {
        Some(split) if plan.model.metadata.is_projector() => Err(Error::invalid(
            split.path.display(),
            "llama.cpp reads a projector from one file",
            "Do not split it.",
        )),
        _ => Ok(()),
    }
}

/// The one of the projector's files that goes with the text model in `preset`.
pub fn projector_path<'a>(projector: &'a Plan, preset: &'static Preset) -> &'a Path {
    let wanted = presets_for(&projector.model, &[preset])[0];
    let fitting = (projector.outputs.iter()).find(|output| output.preset.id == wanted.id);
    &fitting.unwrap_or(&projector.outputs[0]).path
}

/// A projector in the folder of the GGUF file `path`, if it has the name of that file's model.
pub(super) fn find_beside(path: &Path, model: &Model) -> Option<PathBuf> {
    let name = model.metadata.get(keys::NAME)?;
    let belongs = |file: GgufFile| {
        file.metadata.is_projector() && file.metadata.get(keys::NAME) == Some(name)
    };
    let entries = path.with_file_name(".").read_dir().ok()?.flatten();
    (entries.map(|entry| entry.file_name()))
        .filter(|file| file.as_encoded_bytes().starts_with(PREFIX.as_bytes()))
        .map(|file| path.with_file_name(file))
        .filter(|file| file.is_file() && GgufFile::open(file).is_ok_and(belongs))
        .min()
}
