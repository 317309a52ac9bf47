//! The steps that `--calibrate` adds to a conversion.

use super::produce::{OutputOptions, Produced};
use crate::calibrate::Calibration;
use crate::error::{Error, Result};
use crate::gguf::TensorInfo;
use crate::model::ModelTensor;
use crate::plan::{Output, Plan};
use crate::report::{Reporter, Silent};
use crate::source::{OpenFiles, Storage};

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

/// Refuses a lack of memory or disk space, or an output that is in use, from the headers alone, so that
/// it comes before a download. A dry run tells what the real one would take.
pub(super) fn check_needs(
    produced: &Produced,
    options: &OutputOptions,
    reporter: &dyn Reporter,
) -> Result<()> {
    let (plan, chooses_types) = (&produced.plan, produced.candidates.is_some());
    let no_files = OpenFiles::default();
    let Some(calibration) = open(plan, &no_files, options, reporter)? else {
        return Ok(());
    };
    calibration.require_memory(plan, chooses_types)?;
    if options.dry_run {
        calibration.forecast(plan, chooses_types);
        return Ok(());
    }
    // The output's name may depend on the types that are chosen.
    if !chooses_types {
        Calibration::refuse_second_run(plan)?;
    }
    calibration.require_disk_space(plan)
}

/// For a release, which counts the disk space of all its files together.
pub(super) fn refuse_lack_of_memory(produced: &Produced, options: &OutputOptions) -> Result<()> {
    let (no_files, chooses_types) = (OpenFiles::default(), produced.candidates.is_some());
    let calibration = open(&produced.plan, &no_files, options, &Silent)?;
    calibration.map_or(Ok(()), |it| {
        it.require_memory(&produced.plan, chooses_types)
    })
}

/// Readies the model to run, if the plan calibrates, and tells what that will take.
pub(super) fn prepare<'a>(
    produced: &mut Produced,
    storage: &'a dyn Storage,
    options: &OutputOptions,
    reporter: &'a dyn Reporter,
) -> Result<Option<Calibration<'a>>> {
    let Some(mut calibration) = open(&produced.plan, storage, options, reporter)? else {
        return Ok(None);
    };
    calibration.forecast(&produced.plan, produced.candidates.is_some());
    let (plan, options) = (&mut produced.plan, &options.plan_options);
    if options.calibration.as_ref().is_some_and(|it| it.rescales)
        && calibration.rescale(&plan.model)?
    {
        plan.mark_rescaled(options)?;
    }
    Ok(Some(calibration))
}

fn open<'a>(
    plan: &Plan,
    storage: &'a dyn Storage,
    options: &OutputOptions,
    reporter: &'a dyn Reporter,
) -> Result<Option<Calibration<'a>>> {
    let (threads, max_memory) = (options.threads, options.max_memory);
    let new = |chunks| Calibration::new(plan, storage, chunks, threads, max_memory, reporter);
    plan.chunks.clone().map(new).transpose()
}
