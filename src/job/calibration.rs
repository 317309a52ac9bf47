//! The steps that `--calibrate` adds to a conversion.

use super::produce::{OutputOptions, Produced};
use crate::calibrate::Calibration;
use crate::error::{Error, Result};
use crate::gguf::TensorInfo;
use crate::model::ModelTensor;
use crate::plan::{Output, Plan};
use crate::report::Reporter;
use crate::source::Storage;

/// Calibration that could change nothing is a slip, such as a forgotten type.
pub(super) fn refuse_if_idle(plan: &Plan) -> Result<()> {
    let is_new = |(info, tensor): (&TensorInfo, &ModelTensor)| tensor.is_calibrated_as(info.ty);
    let mut written = (plan.files()).flat_map(|file| {
        file.tensors
            .iter()
            .zip(&plan.model.tensors[file.range.clone()])
    });
    let is_whole = plan.outputs.iter().all(Output::is_whole);
    if plan.chunks.is_none() || !is_whole || written.any(is_new) {
        return Ok(());
    }
    Err(Error::invalid(
        &plan.model.label,
        "there is nothing to calibrate: no tensor would get a type that calibration improves",
        "Ask for a quantized type such as Q4_K_M (the row length must be a multiple of 32), or \
         leave out --calibrate.",
    ))
}

/// Readies the model to run, if the plan calibrates.
pub(super) fn prepare<'a>(
    produced: &Produced,
    storage: &'a dyn Storage,
    output_options: &OutputOptions,
    reporter: &'a dyn Reporter,
) -> Result<Option<Calibration<'a>>> {
    let (plan, threads) = (&produced.plan, output_options.threads);
    let Some(chunks) = plan.chunks.clone() else {
        return Ok(None);
    };
    let calibration = Calibration::new(&plan.model, storage, chunks, threads, reporter)?;
    calibration.forecast(produced.candidates.is_some());
    Ok(Some(calibration))
}
