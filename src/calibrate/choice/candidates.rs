//! Chooses each tensor's type, for the least divergence within a size.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use super::allocation::{Candidate, allocate};
use super::prior;
use super::quantized::TypeChoice;
use super::sampled_errors;
use super::sensitivity;
use super::typical_errors::{TYPICAL_ERRORS, typical_error};
use crate::calibrate::Calibration;
use crate::error::Result;
use crate::gguf::DEFAULT_ALIGNMENT;
use crate::graph::EMBEDDING;
use crate::model::{Model, ModelTensor, Role};
use crate::plan::{Plan, PlanOptions};
use crate::quant;
use crate::quant::TensorType::{self, *};
use crate::report::Reporter;
use crate::source::Storage;

/// Divergence is taken to grow in proportion to the squared error, which understates what very
/// coarse types do. So no tensor goes further than this below the mean, in bits per weight.
const MOST_BITS_BELOW: f64 = 1.6;
/// If the budget cannot pay for that, the limit falls by this many bits at a time.
const BITS_STEP: f64 = 0.1;

/// The types that each tensor may take.
pub struct Candidates {
    /// For each of the model's tensors, from its smallest type up.
    types: Vec<Vec<TensorType>>,
    /// The bytes for all tensors, with their padding.
    pub room: u64,
    /// Of the tensors whose type is open.
    mean_bits: f64,
}

impl Candidates {
    /// `plan` has one output, which gives each tensor the largest type that it may take.
    pub fn all(plan: &Plan, options: &PlanOptions) -> Self {
        let planned = plan.files().flat_map(|file| &file.tensors);
        let tensors = plan.model.tensors.iter().zip(planned);
        let tensors = tensors.zip(plan.open_types(&options.types)).enumerate();
        let types = tensors.map(|(index, ((tensor, planned), is_open))| {
            let may_change = options.allow_requantize || !tensor.own_type.is_quantized();
            let has_importance = plan.has_importance(index)
                && Role::of(&tensor.name) != Role::TokenEmbd
                && !plan.model.metadata.is_in_mtp_layer(&tensor.name);
            let is_smaller = |ty: &TensorType| ty.bits_per_weight() < planned.ty.bits_per_weight();
            let smaller = (TYPICAL_ERRORS.into_iter().map(|(ty, _)| ty))
                .filter(|&ty| is_open && may_change && suits(tensor, ty, has_importance))
                .filter(is_smaller);
            smaller.chain([planned.ty]).collect()
        });
        Self {
            types: types.collect(),
            room: u64::MAX,
            mean_bits: F32.bits_per_weight(),
        }
    }

    pub fn smallest(&self) -> Vec<TensorType> {
        self.types.iter().map(|types| types[0]).collect()
    }

    /// Those that are worth trying in `room`, which must hold the smallest.
    pub fn within(&self, model: &Model, room: u64) -> Self {
        let tensors = || model.tensors.iter().zip(&self.types);
        let (mut open_weights, mut open_room) = (0, room as f64);
        for (tensor, types) in tensors() {
            match types[..] {
                [only] => open_room -= bytes(tensor, only) as f64,
                _ => open_weights += tensor.data.len(),
            }
        }
        let mean_bits = (8.0 * open_room / open_weights.max(1) as f64).min(self.mean_bits);
        let mut level = mean_bits;
        loop {
            let narrowed = tensors().map(|(tensor, types)| near_level(model, tensor, types, level));
            let candidates = Self {
                types: narrowed.collect(),
                room,
                mean_bits,
            };
            if level <= 0.0 || tensor_bytes(model, &candidates.smallest()) <= room {
                return candidates;
            }
            level -= BITS_STEP;
        }
    }

    /// From the tensors' names and shapes alone.
    pub fn choose_by_prior(&self, model: &Model) -> Vec<TensorType> {
        self.choose(model, |index| {
            let weight = prior::sensitivity(model, &model.tensors[index].name);
            let losses = (self.types[index].iter()).map(|&ty| weight * typical_error(ty));
            Some(losses.collect())
        })
    }

    /// From the errors of some rows of each tensor, weighed by the plan's importance matrix.
    pub fn choose_by_importance(
        &self,
        plan: &Plan,
        storage: &dyn Storage,
        threads: NonZeroUsize,
        reporter: &dyn Reporter,
    ) -> Result<Vec<TensorType>> {
        reporter.start_steps("sampling tensors", self.types.len() as u64);
        let losses = sampled_errors::divergences(plan, &self.types, storage, threads, reporter);
        reporter.finish();
        let losses = losses?;
        Ok(self.choose(&plan.model, |index| Some(losses[index].clone())))
    }

    /// Runs the model to measure each choice.
    pub fn choose_by_probes(
        &self,
        model: &Model,
        calibration: &Calibration,
    ) -> Result<Vec<TensorType>> {
        let choices: BTreeMap<String, TypeChoice> = (model.tensors.iter().zip(&self.types))
            .filter_map(|(tensor, types)| Some((tensor.name.clone(), self.choice(tensor, types)?)))
            .collect();
        let reporter = calibration.reporter;
        reporter.start_steps("measuring tensors", calibration.network.layer_count as u64);
        let divergences = sensitivity::measure(calibration, &choices);
        reporter.finish();
        let divergences = divergences?;
        Ok(self.choose(model, |index| {
            divergences.get(&model.tensors[index].name).cloned()
        }))
    }

    /// `losses` gives those of a tensor's types. One that is never used has none, in any type.
    fn choose(&self, model: &Model, losses: impl Fn(usize) -> Option<Vec<f64>>) -> Vec<TensorType> {
        let scored = |(index, tensor): (usize, &ModelTensor)| {
            let losses = losses(index);
            let candidate = |(place, &ty): (usize, _)| Candidate {
                bytes: bytes(tensor, ty),
                loss: (losses.as_ref().filter(|_| ty != tensor.own_type))
                    .map_or(0.0, |losses| losses[place]),
            };
            Vec::from_iter(self.types[index].iter().enumerate().map(candidate))
        };
        let lists = Vec::from_iter(model.tensors.iter().enumerate().map(scored));
        let chosen = self.types.iter().zip(allocate(&lists, self.room));
        chosen.map(|(types, place)| types[place]).collect()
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

fn suits(tensor: &ModelTensor, ty: TensorType, has_importance: bool) -> bool {
    let fits = |ty: TensorType| tensor.data.row_len().is_multiple_of(ty.block_len() as u64);
    // The forward pass does not reach any other, such as a classifier's head.
    let is_reached = tensor.name.contains("blk.") || Role::of(&tensor.name).is_embedding_or_head();
    let is_useful = match ty {
        _ if quant::has_codebook(ty) => has_importance,
        // A type with blocks of 256 loses as little in fewer bits. Q4_0 stays, since some models
        // are trained to lose nothing in it.
        IQ4_NL | Q4_1 | Q5_0 | Q5_1 => !fits(Q4_K),
        _ => true,
    };
    is_reached && fits(ty) && is_useful
}

/// Those of `types` that a tensor may take if the others have about `level` bits per weight.
fn near_level(
    model: &Model,
    tensor: &ModelTensor,
    types: &[TensorType],
    level: f64,
) -> Vec<TensorType> {
    let first_with = |bits: f64| {
        let first = types.iter().position(|ty| ty.bits_per_weight() >= bits);
        first.unwrap_or(types.len() - 1)
    };
    let name = &tensor.name;
    // Nothing measures MTP layers, which are not run, or per-layer embeddings, which feed every
    // layer. They take the mean.
    if model.metadata.is_in_mtp_layer(name)
        || Role::of(name) == Role::TokenEmbd && name != EMBEDDING
    {
        return vec![types[first_with(level.min(Q8_0.bits_per_weight()))]];
    }
    types[first_with((level - MOST_BITS_BELOW).min(Q8_0.bits_per_weight()))..].to_vec()
}

fn bytes(tensor: &ModelTensor, ty: TensorType) -> u64 {
    ty.bytes_for(tensor.data.len())
        .next_multiple_of(DEFAULT_ALIGNMENT)
}

/// Of the model's tensors in these types, with their padding.
pub fn tensor_bytes(model: &Model, types: &[TensorType]) -> u64 {
    let tensors = model.tensors.iter().zip(types);
    tensors.map(|(tensor, &ty)| bytes(tensor, ty)).sum()
}
