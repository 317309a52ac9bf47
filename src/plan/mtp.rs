//! Types for multi-token prediction layers, which no importance matrix or calibration reaches.

use super::Plan;
use super::importance::needs_matrix;
use super::options::PlanOptions;
use super::preset::Preset;
use super::types::Choice;
use crate::quant::{self, TensorType};
use crate::report::Reporter;

/// Its blocks are as long as those of the types that it stands in for.
const STAND_IN: TensorType = TensorType::Q4_K;

/// Replaces the types that the preset chose for them, if those depend on importance.
pub fn spare_unmeasured(
    plan: &Plan,
    choices: &mut [Choice],
    preset: &Preset,
    options: &PlanOptions,
    reporter: &dyn Reporter,
) {
    let model = &plan.model;
    if model.metadata.mtp_layers().is_empty() {
        return;
    }
    let (open, mut count) = (plan.open_types(&options.types), 0);
    for (index, (tensor, choice)) in model.tensors.iter().zip(choices).enumerate() {
        let is_codebook = tensor.is_calibrated_as(choice.ty) && quant::has_codebook(choice.ty);
        let needs_importance = choice.ty != tensor.own_type
            && (needs_matrix(choice.ty, preset) || is_codebook && plan.chunks.is_some());
        let is_unmeasured =
            plan.entries[index].is_none() && model.metadata.is_in_mtp_layer(&tensor.name);
        if open[index] && needs_importance && is_unmeasured {
            choice.ty = STAND_IN;
            count += 1;
        }
    }
    if count > 0 {
        reporter.note(&format!(
            "in {}, {count} tensors of the MTP layers get {STAND_IN}, since their importance is \
             not measured",
            preset.name
        ));
    }
}
