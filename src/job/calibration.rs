//! The steps that `--calibrate` and a target size add to a conversion.

use std::path::Path;

use super::naming::OutputName;
use super::produce::OutputOptions;
use crate::calibrate::{Budget, Calibration, Candidates};
use crate::error::{Error, Result};
use crate::gguf::TensorInfo;
use crate::model::{Model, ModelTensor};
use crate::plan::{Output, Plan, PlanOptions};
use crate::quant::TensorType;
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
    let label = bpw_label(budget.bits_per_weight(&model));
    let targets = name.targets(usual_name, &[budget.nearest_preset(&model)], Some(&label));
    let mut plan = Plan::new(model, &targets, options, reporter)?;
    plan.usual_name = usual_name.into();
    Candidates::new(budget, &plan, options)?;
    Ok(plan)
}

fn bpw_label(bits_per_weight: f64) -> String {
    format!("{bits_per_weight:.2}bpw")
}

/// A size in bytes also covers the header, so only the chosen types give the bits per weight.
fn name_after_types(plan: &mut Plan, types: &[TensorType], name: &OutputName) {
    let tensors = plan.model.tensors.iter().zip(types);
    let bytes: u64 = tensors.map(|(it, ty)| ty.bytes_for(it.data.len())).sum();
    let label = bpw_label(8.0 * bytes as f64 / plan.model.weight_count().max(1) as f64);
    let output = &mut plan.outputs[0];
    let mut targets = name.targets(&plan.usual_name, &[output.preset], Some(&label));
    output.path = targets.remove(0).path;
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
        "Ask for a quantized type such as Q4_K_M (the row length must be a multiple of 32), or \
         leave out --calibrate.",
    ))
}

/// Readies the model to run, if the plan calibrates. Within a budget, it also chooses the types.
pub(super) fn prepare<'a>(
    plan: &mut Plan,
    storage: &'a dyn Storage,
    output_options: &OutputOptions,
    reporter: &'a dyn Reporter,
) -> Result<Option<Calibration<'a>>> {
    let (budget, options, threads) = (
        output_options.budget,
        &output_options.plan_options,
        output_options.threads,
    );
    let Some(chunks) = plan.chunks.clone() else {
        return Ok(None);
    };
    let calibration = Calibration::new(&plan.model, storage, chunks, threads, reporter)?;
    calibration.forecast(budget.is_some());
    if let Some(budget) = budget {
        let types = Candidates::new(budget, plan, options)?.choose(&plan.model, &calibration)?;
        if let Budget::Bytes(_) = budget {
            name_after_types(plan, &types, &output_options.name);
        }
        plan.retype(&types, options)?;
    }
    Ok(Some(calibration))
}
