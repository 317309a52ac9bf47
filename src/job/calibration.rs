//! The steps that `--calibrate` and a target size add to a production.

use std::path::{Path, PathBuf};

use super::Production;
use crate::calibrate::{Budget, Calibration, Menu};
use crate::error::{Error, Result};
use crate::gguf::TensorInfo;
use crate::pipeline;
use crate::plan::{Model, ModelTensor, Plan, is_quantizable};
use crate::report::{Reporter, Silent};
use crate::source::Storage;

/// A plan in the nearest preset, until the types are measured. Refuses a budget that is too small.
pub(super) fn plan_within(
    budget: Budget,
    model: Model,
    production: &Production,
    usual_name: &Path,
) -> Result<Plan> {
    let label = format!("{:.2}bpw", budget.bits_per_weight(&model));
    let targets =
        (production.name).targets(usual_name, &[budget.nearest_preset(&model)], Some(&label));
    let plan = Plan::new(model, &targets, &production.options, &Silent)?;
    Menu::new(budget, &plan, &production.options)?;
    Ok(plan)
}

/// Calibration that could change nothing is a slip, such as a forgotten type.
pub(super) fn refuse_if_idle(plan: &Plan) -> Result<()> {
    let is_new = |(info, tensor): (&TensorInfo, &ModelTensor)| {
        info.ty.is_quantized() && info.ty != tensor.own_type
    };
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
        "no tensor would be quantized, so there is nothing to calibrate",
        "Ask for a quantized type such as Q4_K_M, or leave out --calibrate.",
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
pub(super) fn types_path(plan: &Plan) -> PathBuf {
    plan.outputs[0].path.with_extension("types.txt")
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
