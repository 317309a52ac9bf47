//! The steps that `--calibrate` and a target size add to a production.

use std::num::NonZeroUsize;
use std::path::Path;

use super::naming::OutputName;
use crate::calibrate::{Budget, Calibration, Menu};
use crate::error::{Error, Result};
use crate::gguf::TensorInfo;
use crate::plan::{Model, ModelTensor, Output, Plan, PlanOptions};
use crate::report::Reporter;
use crate::source::Storage;

/// A plan in the nearest preset, until the types are measured. Refuses a budget that is too small.
pub(super) fn plan_within(
    budget: Budget,
    model: Model,
    name: &OutputName,
    usual_name: &Path,
    options: &PlanOptions,
    reporter: &dyn Reporter,
) -> Result<Plan> {
    let label = format!("{:.2}bpw", budget.bits_per_weight(&model));
    let targets = name.targets(usual_name, &[budget.nearest_preset(&model)], Some(&label));
    let plan = Plan::new(model, &targets, options, reporter)?;
    Menu::new(budget, &plan, options)?;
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
    let is_whole = plan.outputs.iter().all(Output::is_whole);
    if plan.chunks.is_none() || !is_whole || written.any(is_new) {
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
    budget: Option<Budget>,
    options: &PlanOptions,
    threads: NonZeroUsize,
    reporter: &'a dyn Reporter,
) -> Result<Option<Calibration<'a>>> {
    let Some(chunks) = plan.chunks.clone() else {
        return Ok(None);
    };
    let calibration = Calibration::new(&plan.model, storage, chunks, threads, reporter)?;
    calibration.forecast(budget.is_some());
    if let Some(budget) = budget {
        let types = Menu::new(budget, plan, options)?.choose(&plan.model, &calibration)?;
        plan.retype(&types, options)?;
    }
    Ok(Some(calibration))
}
