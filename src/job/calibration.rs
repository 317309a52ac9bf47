//! The steps that `--calibrate` and a target size add to a production.

use std::path::{Path, PathBuf};

use super::Production;
use crate::calibrate::{Budget, Calibration, Menu};
use crate::error::{Error, Result};
use crate::gguf::{TensorInfo, split};
use crate::pipeline;
use crate::plan::{Model, ModelTensor, Plan, is_quantizable};
use crate::report::Reporter;
use crate::source::Storage;
use crate::text;

const TYPES_ENDING: &str = "types.txt";

/// A plan in the nearest preset, until the types are measured. Refuses a budget that is too small.
pub(super) fn plan_within(
    budget: Budget,
    model: Model,
    production: &Production,
    usual_name: &Path,
    reporter: &dyn Reporter,
) -> Result<Plan> {
    let label = format!("{:.2}bpw", budget.bits_per_weight(&model));
    let targets =
        (production.name).targets(usual_name, &[budget.nearest_preset(&model)], Some(&label));
    let plan = Plan::new(model, &targets, &production.options, reporter)?;
    Menu::new(budget, &plan, &production.options)?;
    Ok(plan)
}

/// Calibration that could change nothing is a slip, such as a forgotten type.
pub(super) fn refuse_if_idle(plan: &Plan) -> Result<()> {
    let is_new = |(info, tensor): (&TensorInfo, &ModelTensor)| tensor.is_calibrated_as(info.ty);
    let mut written = (plan.files()).flat_map(|file| {
        file.tensors
            .iter()
            .zip(&plan.model.tensors[file.range.clone()])
    });
    if plan.chunks.is_none()
        || plan
            .outputs
            .iter()
            .any(|output| output.part_count > output.files.len())
        || written.any(is_new)
    {
        return Ok(());
    }
    Err(Error::invalid(
        &plan.model.label,
        "there is nothing to calibrate: no tensor would get a type that calibration improves",
        "Ask for a type such as Q4_K_M, which needs rows that divide by 32, or leave out --calibrate.",
    ))
}

/// Readies the model to run, if the plan calibrates. Within a budget, it also settles the types.
pub(super) fn prepare<'a>(
    plan: &mut Plan,
    storage: &'a dyn Storage,
    production: &Production,
    reporter: &'a dyn Reporter,
) -> Result<Option<Calibration<'a>>> {
    let Some(chunks) = plan.chunks.clone() else {
        return Ok(None);
    };
    let calibration = Calibration::new(&plan.model, storage, chunks, production.threads, reporter)?;
    calibration.forecast(production.budget.is_some());
    if let Some(budget) = production.budget {
        let types =
            Menu::new(budget, plan, &production.options)?.choose(&plan.model, &calibration)?;
        plan.retype(&types, &production.options)?;
    }
    Ok(Some(calibration))
}

/// Where the chosen types are kept, beside the output.
fn types_path(plan: &Plan) -> PathBuf {
    let output = &plan.outputs[0].path;
    match split::has_gguf_ending(output) {
        true => output.with_extension(TYPES_ENDING),
        false => output.with_added_extension(TYPES_ENDING),
    }
}

/// The user did not name that file, so only an earlier choice of types is replaced.
pub(super) fn refuse_unsafe_types_path(plan: &Plan, inputs: &[PathBuf]) -> Result<()> {
    let path = types_path(plan);
    pipeline::refuse_unusable_destination(&path, inputs)?;
    let is_entry = |line: &str| line.starts_with('^') && line.contains("$=");
    if !path.exists() || text::read_text(&path).is_ok_and(|text| text.lines().all(is_entry)) {
        return Ok(());
    }
    let cause = "the chosen types would replace it, and it holds something else";
    Err(Error::invalid(
        path.display(),
        cause,
        "Move it, or choose another output name.",
    ))
}

/// As `--tensor-type-file` reads them.
pub(super) fn save_types(plan: &Plan, reporter: &dyn Reporter) -> Result<()> {
    let tensors = plan.files().flat_map(|file| &file.tensors);
    let matrices = tensors.filter(|info| is_quantizable(&info.name, &info.shape));
    let entry = |info: &TensorInfo| {
        format!(
            "^{}$={}\n",
            fancy_regex::escape(&info.name),
            info.ty.name().to_lowercase()
        )
    };
    let path = types_path(plan);
    pipeline::write_whole(&path, String::from_iter(matrices.map(entry)).as_bytes())?;
    reporter.note(&format!(
        "the chosen types are in {}, for --tensor-type-file",
        path.display()
    ));
    Ok(())
}
