//! Chooses each tensor's type, for the least divergence within a size.

use std::collections::BTreeMap;

use indicatif::DecimalBytes;

use super::Calibration;
use super::allocation::{Offer, allocate};
use super::sensitivity::{self, Subject};
use crate::error::{Error, Result};
use crate::gguf::DEFAULT_ALIGNMENT;
use crate::loader::forward::EMBEDDING;
use crate::plan::{Model, ModelTensor, Plan, PlanOptions, Preset, Role, Splitting};
use crate::quant::ScaledRows;
use crate::quant::TensorType::{self, *};

/// From the smallest up.
const TYPES: [TensorType; 19] = [
    IQ1_S, IQ1_M, IQ2_XXS, IQ2_XS, IQ2_S, Q2_K, IQ3_XXS, Q3_K, IQ3_S, IQ4_XS, Q4_K, IQ4_NL, Q4_0,
    Q4_1, Q5_K, Q5_0, Q5_1, Q6_K, Q8_0,
];
/// Errors are scaled from one probe, which understates what very coarse types do. So no tensor
/// goes further than this below the mean, in bits per weight.
const MOST_BITS_BELOW: f64 = 1.6;
/// The presets whose id the file may carry, by their usual bits per weight.
const LABELS: [(f64, &str); 11] = [
    (1.9, "IQ1_M"),
    (2.2, "IQ2_XXS"),
    (2.7, "IQ2_M"),
    (3.1, "Q2_K"),
    (3.6, "Q3_K_S"),
    (4.0, "Q3_K_M"),
    (4.6, "Q4_K_S"),
    (4.9, "Q4_K_M"),
    (5.7, "Q5_K_M"),
    (6.6, "Q6_K"),
    (8.5, "Q8_0"),
];
/// More than the keys that mark a part.
const PART_HEADER_BYTES: u64 = 192;

#[derive(Clone, Copy)]
pub enum Budget {
    /// Of all the output's files.
    Bytes(u64),
    /// Over all tensors.
    BitsPerWeight(f64),
}

impl Budget {
    pub fn bits_per_weight(self, model: &Model) -> f64 {
        match self {
            Self::Bytes(bytes) => {
                (8.0 * bytes as f64 / model.weight_count().max(1) as f64).min(bits(F16))
            }
            Self::BitsPerWeight(bits) => bits,
        }
    }

    /// GGUF has no file type for a mixture of one's own, so the file carries the nearest.
    pub fn nearest_preset(self, model: &Model) -> &'static Preset {
        if self.bits_per_weight(model) > (bits(Q8_0) + bits(F16)) / 2.0 {
            return model.own_preset();
        }
        let distance = |label: &(f64, _)| (label.0 - self.bits_per_weight(model)).abs();
        let nearest = LABELS
            .iter()
            .min_by(|a, b| distance(a).total_cmp(&distance(b)));
        nearest
            .and_then(|(_, name)| Preset::named(name))
            .expect("each label is a preset")
    }
}

/// The types that each tensor may take, of which the smallest fit the budget.
pub struct Menu {
    /// For each of the model's tensors, from its smallest type up.
    types: Vec<Vec<TensorType>>,
    /// For all tensors, with their padding.
    room: u64,
    /// Of the tensors whose type is open.
    mean_bits: f64,
}

impl Menu {
    /// `plan` has one output, whose types hold for the tensors that the options leave no choice in.
    pub fn new(budget: Budget, plan: &Plan, options: &PlanOptions) -> Result<Self> {
        let tensors = &plan.model.tensors;
        let planned = Vec::from_iter(
            plan.files()
                .flat_map(|file| &file.tensors)
                .map(|info| info.ty),
        );
        let parts = if options.splitting == Splitting::None {
            0
        } else {
            tensors.len() as u64
        };
        let headers = plan
            .files()
            .map(|file| file.layout.header.len() as u64)
            .sum::<u64>()
            + parts * PART_HEADER_BYTES;
        let weight_count = plan.model.weight_count() as f64;
        let room = match budget {
            Budget::Bytes(bytes) => bytes.saturating_sub(headers),
            Budget::BitsPerWeight(bits) => (bits * weight_count / 8.0) as u64,
        };

        let mut is_open = plan.open_types(&options.types);
        for (is_open, tensor) in is_open.iter_mut().zip(tensors) {
            *is_open &= options.allow_requantize || !tensor.own_type.is_quantized();
        }
        let (mut open_weights, mut open_room) = (0, room as f64);
        for ((tensor, &ty), &is_open) in tensors.iter().zip(&planned).zip(&is_open) {
            match is_open {
                true => open_weights += tensor.data.len(),
                false => open_room -= bytes(tensor, ty) as f64,
            }
        }
        let mean_bits = 8.0 * open_room / open_weights.max(1) as f64;
        let with_floor = |floor: f64| {
            let offered = |index: usize| match is_open[index] {
                true => offered_types(&tensors[index], floor, plan.model.own_preset()),
                false => vec![planned[index]],
            };
            let types = Vec::from_iter((0..tensors.len()).map(offered));
            let smallest = tensors
                .iter()
                .zip(&types)
                .map(|(tensor, types)| bytes(tensor, types[0]));
            (smallest.sum::<u64>(), types)
        };
        let menus = [
            with_floor((mean_bits - MOST_BITS_BELOW).min(bits(Q8_0))),
            with_floor(0.0),
        ];
        let least = menus[1].0;
        match menus.into_iter().find(|(smallest, _)| *smallest <= room) {
            Some((_, types)) => Ok(Self {
                types,
                room,
                mean_bits,
            }),
            None => Err(Error::invalid(
                &plan.model.label,
                format!(
                    "it cannot be made that small: the least is {} ({} bytes), or {:.2} bits per weight",
                    DecimalBytes(least + headers),
                    least + headers,
                    (800.0 * least as f64 / weight_count).ceil() / 100.0
                ),
                "Raise the target, or take a smaller model.",
            )),
        }
    }

    /// Runs the model to measure each choice. Gives a type for each of its tensors.
    pub fn choose(&self, model: &Model, calibration: &Calibration) -> Result<Vec<TensorType>> {
        let menu = || model.tensors.iter().zip(&self.types);
        let subject = |tensor: &ModelTensor, types: &[TensorType]| {
            let distance = |&index: &usize| (bits(types[index]) - self.mean_bits).abs();
            // A 16-bit type, or the one that it has, may give no error to scale the others from.
            let quantized = (0..types.len()).filter(|&index| tensor.is_calibrated_as(types[index]));
            let probed = quantized.min_by(|a, b| distance(a).total_cmp(&distance(b)))?;
            (types.len() > 1).then(|| Subject {
                types: types.to_vec(),
                probed,
            })
        };
        let subjects: BTreeMap<String, Subject> = menu()
            .filter_map(|(tensor, types)| Some((tensor.name.clone(), subject(tensor, types)?)))
            .collect();
        let reporter = calibration.reporter;
        reporter.start_steps("measuring tensors", calibration.decoder.layer_count as u64);
        let divergences = sensitivity::measure(calibration, &subjects);
        reporter.finish();
        let divergences = divergences?;
        let offers = |(tensor, types): (&ModelTensor, &Vec<TensorType>)| {
            // A layer that the model never runs costs nothing in any type.
            let measured = divergences.get(&tensor.name);
            let offer = |(index, &ty): (usize, _)| Offer {
                bytes: bytes(tensor, ty),
                loss: measured
                    .filter(|_| ty != tensor.own_type)
                    .map_or(0.0, |all| all[index]),
            };
            types.iter().enumerate().map(offer).collect()
        };
        let chosen = allocate(&Vec::from_iter(menu().map(offers)), self.room);
        let chosen = Vec::from_iter(
            self.types
                .iter()
                .zip(chosen)
                .map(|(types, index)| types[index]),
        );
        let used: u64 = model
            .tensors
            .iter()
            .zip(&chosen)
            .map(|(tensor, &ty)| bytes(tensor, ty))
            .sum();
        if used < self.room / 100 * 99 {
            let unused = DecimalBytes(self.room - used);
            reporter.note(&format!(
                "{unused} of the target stay unused: no better type fits"
            ));
        }
        Ok(chosen)
    }
}

/// Those that fit its rows and have at least `floor` bits, then the model's 16-bit type.
fn offered_types(tensor: &ModelTensor, floor: f64, unquantized: &Preset) -> Vec<TensorType> {
    // The forward pass does not reach any other, such as a classifier's head.
    let is_measured =
        tensor.name.starts_with("blk.") || Role::of(&tensor.name).is_embedding_or_head();
    let usable = |ty: &TensorType| {
        // The codebook types need an importance matrix, which an embedding does not have.
        let is_codebook = !ScaledRows::supports(*ty);
        is_measured
            && tensor.data.row_len().is_multiple_of(ty.block_len() as u64)
            && bits(*ty) >= floor
            && !(is_codebook && tensor.name == EMBEDDING)
    };
    TYPES
        .into_iter()
        .filter(usable)
        .chain(unquantized.base())
        .collect()
}

fn bits(ty: TensorType) -> f64 {
    8.0 * ty.block_bytes() as f64 / ty.block_len() as f64
}

fn bytes(tensor: &ModelTensor, ty: TensorType) -> u64 {
    ty.bytes_for(tensor.data.len())
        .next_multiple_of(DEFAULT_ALIGNMENT)
}
