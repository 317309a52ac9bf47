//! Finds the channels whose activations are far larger than the rest, and scales them down.
//!
//! llama.cpp rounds activations to 8 bits before it multiplies them by quantized weights, with one
//! scale for up to 256 channels. One large channel makes that coarse for all of its neighbours.

use std::collections::{BTreeSet, HashMap};
use std::sync::Mutex;

use crate::chunks::Chunks;
use crate::error::{Error, Result};
use crate::graph::{MatrixName, Pass, Slice, States, StoredWeights};
use crate::matrix::Matrix;
use crate::model::Model;
use crate::model::rescaling::{MOST_HALVINGS, Site, measured_rows};
use crate::source::{Reader, Storage, Tensor};
use crate::vector::{median, sum_of};

/// The same channels are large in any text, so the starts of a few chunks find them.
const SAMPLED_CHUNKS: usize = 16;
const SAMPLED_LEN: usize = 128;
/// The tokens on which a rescaled layer must give the same bits.
const TRIED_LEN: usize = 16;
/// A channel is halved once for each of these that its energy exceeds, in medians.
const HALVING_ENERGIES: [f32; MOST_HALVINGS as usize] = [100.0, 1500.0, 24_000.0];
/// Of the median column's size. A larger column would coarsen the other weights of its group.
const LARGEST_COLUMN: f32 = 3.0;
/// In a smaller one, the check could not tell how often it was doubled.
const SMALLEST_COLUMN: f32 = 0.1;

pub struct Rescaled {
    /// One for each of the model's.
    pub tensors: Vec<Tensor>,
    /// The indices of those that differ from the model's.
    pub changed: BTreeSet<usize>,
    pub channel_count: usize,
}

impl Rescaled {
    pub fn nothing(model: &Model) -> Self {
        Self {
            tensors: Vec::from_iter(model.tensors.iter().map(|it| it.data.clone())),
            changed: BTreeSet::new(),
            channel_count: 0,
        }
    }

    /// `pass` is of `model`.
    pub fn find(model: &Model, storage: &dyn Storage, pass: Pass, chunks: &Chunks) -> Result<Self> {
        let (mut rescaled, mut sites) = (Self::nothing(model), Site::all(model));
        // Blocks that were packed by their publisher may be copied as they are.
        let is_plain = |index: usize| !model.tensors[index].own_type.is_quantized();
        sites.retain(|site| site.layer < pass.network.layer_count && site.tensors().all(is_plain));
        let Some(last) = sites.last() else {
            return Ok(rescaled);
        };
        let len = SAMPLED_LEN.min(chunks.len);
        let step = chunks.count().div_ceil(SAMPLED_CHUNKS);
        let starts = (chunks.by_text(0).into_iter().step_by(step)).map(|chunk| &chunk[..len]);
        let tokens = Vec::from_iter(starts).concat();
        let tried = &tokens[..TRIED_LEN.min(len)];
        let (mut sample, mut trial) = (pass.embed(&tokens, len)?, pass.embed(tried, tried.len())?);
        for layer in 0..=last.layer {
            let energies = match input_energies(pass.rounded(), layer, &mut sample) {
                // Calibration meets the same fault, and can name the tensor.
                Err(Error::Invalid { .. }) => break,
                outcome => outcome?,
            };
            let before = trial.clone();
            pass.layer(layer, &mut trial)?;
            for site in sites.iter().filter(|site| site.layer == layer) {
                let measured = |&index: &usize| energies.get(&model.tensors[index].name);
                let Some(energies) = site.readers.iter().find_map(measured) else {
                    continue;
                };
                let halvings = halvings(site, energies, &rescaled.tensors, storage)?;
                let count = halvings.iter().filter(|&&count| count > 0).count();
                if count == 0 {
                    continue;
                }
                let (mut tensors, mut after) = (rescaled.tensors.clone(), before.clone());
                site.rescale(&with_every_other(&halvings), &mut tensors);
                let weights = weights_of(model, &tensors, storage);
                if pass.with_weights(&weights).layer(layer, &mut after).is_ok() && after == trial {
                    site.rescale(&halvings, &mut rescaled.tensors);
                    rescaled.changed.extend(site.tensors());
                    rescaled.channel_count += count;
                }
            }
        }
        Ok(rescaled)
    }
}

/// The chosen channels may all be zero on the tried tokens, as most are after a squared ReLU, and
/// would then pass any trial. So half of the others are tried with them.
fn with_every_other(halvings: &[u8]) -> Vec<u8> {
    let at_least = [0, 1].into_iter().cycle();
    (halvings
        .iter()
        .zip(at_least)
        .map(|(&count, least)| count.max(least)))
    .collect()
}

pub fn weights_of<'a>(
    model: &Model,
    tensors: &[Tensor],
    storage: &'a dyn Storage,
) -> StoredWeights<'a> {
    let names = model.tensors.iter().map(|tensor| tensor.name.clone());
    StoredWeights::new(names.zip(tensors.iter().cloned()), storage)
}

/// Takes `states` through the layer. Gives each column's share of the inputs' squares, by tensor.
fn input_energies(
    pass: Pass,
    layer: usize,
    states: &mut States,
) -> Result<HashMap<String, Vec<f32>>> {
    let (by_tensor, sequence_len) = (Mutex::new(HashMap::new()), states.sequence_len());
    let observe = |inputs: &Matrix, users: &[MatrixName], _| {
        if users[0].slice != Slice::Whole {
            return Ok(());
        }
        let mut energies = vec![0.0; inputs.row_len];
        // A sequence's first token has large channels of its own, which other tokens do not share.
        for (_, row) in (inputs.rows().enumerate()).filter(|(token, _)| token % sequence_len > 0) {
            let total = (sum_of(row, |x| x * x) as f32).max(f32::MIN_POSITIVE);
            (energies.iter_mut().zip(row)).for_each(|(energy, x)| *energy += x * x / total);
        }
        let mut by_tensor = by_tensor.lock().expect("no holder panics");
        by_tensor.extend((users.iter()).map(|name| (name.tensor.clone(), energies.clone())));
        Ok(())
    };
    pass.observed_by(&observe).layer(layer, states)?;
    Ok(by_tensor.into_inner().expect("no holder panics"))
}

fn halvings(
    site: &Site,
    energies: &[f32],
    tensors: &[Tensor],
    storage: &dyn Storage,
) -> Result<Vec<u8>> {
    let usual = median(energies);
    let count = |&energy: &f32| {
        let exceeded = HALVING_ENERGIES.iter().filter(|&&it| energy > it * usual);
        exceeded.count() as u8 * u8::from(usual > 0.0)
    };
    let mut halvings = Vec::from_iter(energies.iter().map(count));
    // A vector, such as a shared expert's gate, is not quantized.
    let matrices = site.readers.iter().map(|&index| &tensors[index]);
    for (place, matrix) in matrices.filter(|it| it.len() > it.row_len()).enumerate() {
        let rows = Matrix {
            row_len: site.channels,
            values: measured_rows(&mut Reader::new(storage), matrix)?,
        };
        let squares: Vec<f32> = rows.column_squares();
        let usual = median(&squares);
        for (count, square) in halvings.iter_mut().zip(&squares) {
            let size = (square / usual).sqrt();
            let fits = |&count: &u8| size * f32::from(1u8 << count) <= LARGEST_COLUMN;
            let is_visible = place > 0 || size >= SMALLEST_COLUMN;
            *count = (1..=*count).rfind(fits).filter(|_| is_visible).unwrap_or(0);
        }
    }
    Ok(halvings)
}
