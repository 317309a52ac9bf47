//! The types chosen for a target size, kept beside the output as `--tensor-type-file` reads them.

use std::path::PathBuf;

use crate::error::{Error, Result};
use crate::gguf::TensorInfo;
use crate::model::is_quantizable;
use crate::pipeline;
use crate::plan::Plan;
use crate::report::Reporter;
use crate::text;

const ENDING: &str = "types.txt";

/// The user did not name that file, so only an earlier choice of types is replaced.
pub(super) fn check_destination(plan: &Plan, inputs: &[PathBuf]) -> Result<()> {
    let path = plan.outputs[0].beside(ENDING);
    pipeline::refuse_unusable_destination(&path, inputs)?;
    let is_entry = |line: &str| line.starts_with('^') && line.contains("$=");
    if !path.exists() || text::read_text(&path).is_ok_and(|text| text.lines().all(is_entry)) {
        return Ok(());
    }
    let cause = "the list of chosen types would replace it, but it holds something else";
    Err(Error::invalid(
        path.display(),
        cause,
        "Move it, or choose another output name.",
    ))
}

pub(super) fn save(plan: &Plan, reporter: &dyn Reporter) -> Result<()> {
    let tensors = plan.files().flat_map(|file| &file.tensors);
    let matrices = tensors.filter(|info| is_quantizable(&info.name, &info.shape));
    let entry = |info: &TensorInfo| {
        format!(
            "^{}$={}\n",
            fancy_regex::escape(&info.name),
            info.ty.name().to_lowercase()
        )
    };
    let path = plan.outputs[0].beside(ENDING);
    pipeline::write_whole(&path, String::from_iter(matrices.map(entry)).as_bytes())?;
    reporter.note(&format!(
        "the chosen types are saved in {}; --tensor-type-file uses them again",
        path.display()
    ));
    Ok(())
}
