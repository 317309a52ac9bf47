//! Chooses each tensor's type, for the least divergence within a size.

use std::collections::BTreeMap;

use indicatif::DecimalBytes;

use super::allocation::{Candidate, allocate};
use super::budget::Budget;
use super::quantized::TypeChoice;
use super::{Calibration, sensitivity};
use crate::error::{Error, Result};
use crate::gguf::DEFAULT_ALIGNMENT;
use crate::graph::EMBEDDING;
use crate::model::{Model, ModelTensor, Role};
use crate::plan::{Plan, PlanOptions, Preset, Splitting};
use crate::quant;
use crate::quant::TensorType::{self, *};

/// From the smallest up.
const TYPES: [TensorType; 19] = [
    IQ1_S, IQ1_M, IQ2_XXS, IQ2_XS, IQ2_S, Q2_K, IQ3_XXS, Q3_K, IQ3_S, IQ4_XS, Q4_K, IQ4_NL, Q4_0,
    Q4_1, Q5_K, Q5_0, Q5_1, Q6_K, Q8_0,
];
/// Errors are scaled from one probe, which understates what very coarse types do. So no tensor
/// goes further than this below the mean, in bits per weight.
const MOST_BITS_BELOW: f64 = 1.6;
/// More than the keys that mark a part.
const PART_HEADER_BYTES: u64 = 192;

/// The types that each tensor may take, of which the smallest fit the budget.
pub struct Candidates {
    /// For each of the model's tensors, from its smallest type up.
    types: Vec<Vec<TensorType>>,
    /// For all tensors, with their padding.
    room: u64,
    /// Of the tensors whose type is open.
    mean_bits: f64,
}

impl Candidates {
    /// `plan` has one output, whose types hold for the tensors that the options leave no choice in.
    pub fn new(budget: Budget, plan: &Plan, options: &PlanOptions) -> Result<Self> {
        let (model, headers) = (&plan.model, header_bytes(plan, options));
        let room = match budget {
            Budget::Bytes(bytes) => bytes.saturating_sub(headers),
            Budget::BitsPerWeight(bits) => (bits * model.weight_count() as f64 / 8.0) as u64,
        };
        let fixed = fixed_types(plan, options);
        let tensors = || model.tensors.iter().zip(&fixed);
        let (mut open_weights, mut open_room) = (0, room as f64);
        for (tensor, fixed) in tensors() {
            match *fixed {
                None => open_weights += tensor.data.len(),
                Some(ty) => open_room -= bytes(tensor, ty) as f64,
            }
        }
        let mean_bits = 8.0 * open_room / open_weights.max(1) as f64;

        let (unquantized, mut least) = (Preset::own(model), 0);
        for floor in [
            (mean_bits - MOST_BITS_BELOW).min(Q8_0.bits_per_weight()),
            0.0,
        ] {
            let types = Vec::from_iter(tensors().map(|(tensor, fixed)| match *fixed {
                None => {
                    let is_mtp = model.metadata.is_in_mtp_layer(&tensor.name);
                    candidate_types(tensor, is_mtp, floor, unquantized)
                }
                Some(ty) => vec![ty],
            }));
            least = total_bytes(model, types.iter().map(|types| types[0]));
            if least <= room {
                return Ok(Self {
                    types,
                    room,
                    mean_bits,
                });
            }
        }
        Err(too_small(model, least, headers))
    }

    /// Runs the model to measure each choice. Gives a type for each of its tensors.
    pub fn choose(&self, model: &Model, calibration: &Calibration) -> Result<Vec<TensorType>> {
        let tensors = || model.tensors.iter().zip(&self.types);
        let choices: BTreeMap<String, TypeChoice> = tensors()
            .filter_map(|(tensor, types)| Some((tensor.name.clone(), self.choice(tensor, types)?)))
            .collect();
        let reporter = calibration.reporter;
        reporter.start_steps("measuring tensors", calibration.network.layer_count as u64);
        let divergences = sensitivity::measure(calibration, &choices);
        reporter.finish();
        let divergences = divergences?;

        let lists = tensors()
            .map(|(tensor, types)| scored_candidates(tensor, types, divergences.get(&tensor.name)));
        let indices = allocate(&Vec::from_iter(lists), self.room);
        let chosen = Vec::from_iter(
            tensors()
                .zip(indices)
                .map(|((_, types), index)| types[index]),
        );
        let used = total_bytes(model, chosen.iter().copied());
        if used < self.room / 100 * 99 {
            let unused = DecimalBytes(self.room - used);
            reporter.note(&format!(
                "{unused} of the target stay unused: no better type fits"
            ));
        }
        Ok(chosen)
    }

    /// `None` if there is nothing to choose.
    fn choice(&self, tensor: &ModelTensor, types: &[TensorType]) -> Option<TypeChoice> {
        let distance = |&index: &usize| (types[index].bits_per_weight() - self.mean_bits).abs();
        // A 16-bit type, or the one that it has, may give no error to scale the others from.
        let quantized = (0..types.len()).filter(|&index| tensor.is_calibrated_as(types[index]));
        let probed = quantized.min_by(|a, b| distance(a).total_cmp(&distance(b)))?;
        (types.len() > 1).then(|| TypeChoice {
            types: types.to_vec(),
            probed,
        })
    }
}

/// At most: other types may split the output into other parts.
fn header_bytes(plan: &Plan, options: &PlanOptions) -> u64 {
    let most_parts = match options.splitting {
        Splitting::None => 0,
        _ => plan.model.tensors.len() as u64,
    };
    let headers = plan.files().map(|file| file.layout.header.len() as u64);
    headers.sum::<u64>() + most_parts * PART_HEADER_BYTES
}

/// For each tensor, its planned type, unless the type is open.
fn fixed_types(plan: &Plan, options: &PlanOptions) -> Vec<Option<TensorType>> {
    let planned = plan.files().flat_map(|file| &file.tensors);
    let tensors = plan.model.tensors.iter().zip(planned);
    let fixed = tensors
        .zip(plan.open_types(&options.types))
        .map(|((tensor, planned), is_open)| {
            let may_change = options.allow_requantize || !tensor.own_type.is_quantized();
            (!(is_open && may_change)).then_some(planned.ty)
        });
    fixed.collect()
}

fn too_small(model: &Model, least: u64, headers: u64) -> Error {
    let bits = (800.0 * least as f64 / model.weight_count() as f64).ceil() / 100.0;
    let least = least + headers;
    let cause = format!(
        "it cannot be made that small: the least is {} ({least} bytes), or {bits:.2} bits per weight",
        DecimalBytes(least)
    );
    Error::invalid(
        &model.label,
        cause,
        "Raise the target, or take a smaller model.",
    )
}

/// A layer that the model never runs has no `divergences`, and costs nothing in any type.
fn scored_candidates(
    tensor: &ModelTensor,
    types: &[TensorType],
    divergences: Option<&Vec<f64>>,
) -> Vec<Candidate> {
    let candidate = |(index, &ty): (usize, _)| Candidate {
        bytes: bytes(tensor, ty),
        loss: divergences
            .filter(|_| ty != tensor.own_type)
            .map_or(0.0, |all| all[index]),
    };
    types.iter().enumerate().map(candidate).collect()
}

/// Those that fit its rows and have at least `floor` bits, then the model's 16-bit type.
fn candidate_types(
    tensor: &ModelTensor,
    is_mtp: bool,
    floor: f64,
    unquantized: &Preset,
) -> Vec<TensorType> {
    let role = Role::of(&tensor.name);
    // The forward pass does not reach any other, such as a classifier's head.
    let is_measured = tensor.name.contains("blk.") || role.is_embedding_or_head();
    let usable = |ty: &TensorType| {
        // The codebook types need an importance matrix, which embeddings and MTP layers lack.
        let is_codebook = quant::has_codebook(*ty);
        is_measured
            && tensor.data.row_len().is_multiple_of(ty.block_len() as u64)
            && ty.bits_per_weight() >= floor
            && !(is_codebook && (is_mtp || role == Role::TokenEmbd))
    };
    let types = TYPES.into_iter().filter(usable).chain(unquantized.base());
    if is_mtp || role == Role::TokenEmbd && tensor.name != EMBEDDING {
        // No probe measures MTP layers, which are not run, or per-layer embeddings, which feed
        // every layer. They take the mean.
        let mut types = Vec::from_iter(types);
        let enough = types
            .iter()
            .position(|ty| floor == 0.0 || ty.bits_per_weight() >= floor + MOST_BITS_BELOW);
        return vec![types.swap_remove(enough.unwrap_or(types.len() - 1))];
    }
    types.collect()
}

fn bytes(tensor: &ModelTensor, ty: TensorType) -> u64 {
    ty.bytes_for(tensor.data.len())
        .next_multiple_of(DEFAULT_ALIGNMENT)
}

fn total_bytes(model: &Model, types: impl Iterator<Item = TensorType>) -> u64 {
    let tensors = model.tensors.iter().zip(types);
    tensors.map(|(tensor, ty)| bytes(tensor, ty)).sum()
}
