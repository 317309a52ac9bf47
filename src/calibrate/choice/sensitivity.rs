//! Measures what each type would cost in each tensor, as KL divergence of the whole model.
//!
//! A probe is a few sequences that go through the model with one tensor quantized. Probes branch
//! off from a clean copy at their tensor's layer, so all of them take one pass over the weights.
//! Other types are scaled from the probed one, by their errors on a sample of rows.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::Mutex;

use super::quantized::{Quantized, TypeChoice};
use super::reference::Reference;
use crate::calibrate::Calibration;
use crate::calibrate::cost;
use crate::calibrate::encoder::{MatrixEncoder, MatrixReader};
use crate::calibrate::hessian::Hessian;
use crate::calibrate::statistics::InputStatistics;
use crate::chunks::Chunks;
use crate::error::Result;
use crate::graph::{Cost, EMBEDDING, MatrixName, Pass, States};
use crate::matrix::Matrix;
use crate::tokenizer::TokenId;

/// Hessians are made on about so many tokens at the start, and probes are taken from the others.
const HESSIAN_TOKENS: usize = 4096;
const PROBE_SEQUENCES: usize = 2;
const PROBE_SEQUENCE_LEN: usize = 128;
/// Probes that go through a layer together.
const BATCH_PROBES: usize = 32;

/// For each tensor, the divergence that each of its types causes.
type Divergences = BTreeMap<String, Vec<f64>>;

/// Quantizes tensors as their inputs arrive, and keeps them until they are probed.
struct ProbeQuantizer<'a> {
    pass: Pass<'a>,
    choices: &'a BTreeMap<String, TypeChoice>,
    waiting: Mutex<BTreeMap<String, Quantized<'a>>>,
}

/// The states of probes, and what each of them measures.
#[derive(Default)]
struct Probes {
    batches: Vec<States>,
    /// The tensor, and each type's loss over that of the probed one.
    labels: Vec<(String, Vec<f64>)>,
}

pub fn cost(calibration: &Calibration) -> Cost {
    let Calibration {
        network, chunks, ..
    } = calibration;
    let probe_len = PROBE_SEQUENCES * PROBE_SEQUENCE_LEN;
    let tokens = probe_len * network.matrix_sizes().len();
    let hessians = cost::of_whole_batch(
        network,
        hessian_chunks(chunks) * chunks.len,
        calibration.threads,
    );
    // On average a probe goes through half of the layers.
    let probes = network.cost(tokens / 2, probe_len * BATCH_PROBES, tokens);
    let held = tokens * network.state_len() + 2 * probe_len * network.vocabulary_len;
    Cost {
        products: hessians.products + probes.products,
        bytes: hessians.bytes.max(probes.bytes) + 4.0 * held as f64,
    }
}

pub fn measure(
    calibration: &Calibration,
    choices: &BTreeMap<String, TypeChoice>,
) -> Result<Divergences> {
    let (chunks, pass) = (&calibration.chunks, calibration.pass());
    let quantizer = ProbeQuantizer {
        pass,
        choices,
        waiting: Mutex::default(),
    };
    let observe =
        |inputs: &Matrix, users: &[MatrixName], threads| quantizer.observe(inputs, users, threads);
    let observed = pass.rounded().observed_by(&observe);

    let hessian_tokens = &chunks.tokens[..hessian_chunks(chunks) * chunks.len];
    let (probe_tokens, len) = probe_tokens(calibration);
    let mut states = pass.embed(hessian_tokens, chunks.len)?;
    let mut clean = pass.embed(&probe_tokens, len)?;
    let mut probes = Probes::default();
    let neutral = InputStatistics::neutral(pass.network.width);
    quantizer.quantize(&MatrixName::whole(EMBEDDING), &neutral, pass.threads)?;
    for weights in &quantizer.take() {
        let branch = pass.with_weights(weights).embed(&probe_tokens, len)?;
        probes.add(weights, &branch);
    }
    for layer in 0..pass.network.layer_count {
        observed.layer(layer, &mut states)?;
        for batch in &mut probes.batches {
            pass.layer(layer, batch)?;
        }
        for weights in &quantizer.take() {
            let mut branch = clean.clone();
            pass.with_weights(weights).layer(layer, &mut branch)?;
            probes.add(weights, &branch);
        }
        pass.layer(layer, &mut clean)?;
        calibration.reporter.advance(1);
    }
    observed.finish(&states.hidden)?;
    drop(states);
    score(pass, &probes, &quantizer.take(), &clean)
}

/// Compares with `clean` each probe, and each quantized head.
fn score(pass: Pass, probes: &Probes, heads: &[Quantized], clean: &States) -> Result<Divergences> {
    let (probe_len, len) = (clean.hidden.row_count(), clean.sequence_len());
    // The first tokens of a sequence have too little before them to be typical.
    let scored = || (0..probe_len).filter(|token| token % len >= len / 4);
    let generates = pass.network.generates();
    let logits = |pass: Pass, states: &States, first: usize| {
        let finished = pass.finish(&states.hidden.select(scored().map(|token| first + token)))?;
        match generates {
            true => pass.logits(&finished),
            false => Ok(finished),
        }
    };
    let reference = Reference::new(logits(pass, clean, 0)?, generates);
    let mut divergences = Divergences::new();
    // A tied embedding has two probes, whose effects add.
    let mut add = |name: &str, ratios: &[f64], logits: Matrix| {
        let divergence = reference.divergence(&logits);
        let sums = divergences
            .entry(name.into())
            .or_insert(vec![0.0; ratios.len()]);
        (sums.iter_mut().zip(ratios)).for_each(|(sum, ratio)| *sum += divergence * ratio);
    };
    for (index, (name, ratios)) in probes.labels.iter().enumerate() {
        let (batch, place) = (&probes.batches[index / BATCH_PROBES], index % BATCH_PROBES);
        add(name, ratios, logits(pass, batch, place * probe_len)?);
    }
    for weights in heads {
        let logits = logits(pass.with_weights(weights), clean, 0)?;
        add(&weights.name, &weights.ratios(), logits);
    }
    Ok(divergences)
}

fn hessian_chunks(chunks: &Chunks) -> usize {
    (HESSIAN_TOKENS / chunks.len).clamp(1, chunks.count())
}

/// The beginnings of chunks, spread over those that the Hessians have not seen if there are any.
fn probe_tokens(Calibration { chunks, .. }: &Calibration) -> (Vec<TokenId>, usize) {
    let len = PROBE_SEQUENCE_LEN.min(chunks.len);
    let count = PROBE_SEQUENCES;
    let first = hessian_chunks(chunks).min(chunks.count().saturating_sub(count));
    let unseen = chunks.by_text(first);
    let sequences = (0..count).map(|sequence| &unseen[sequence * unseen.len() / count][..len]);
    (Vec::from_iter(sequences).concat(), len)
}

impl<'a> ProbeQuantizer<'a> {
    fn observe(&self, inputs: &Matrix, users: &[MatrixName], threads: NonZeroUsize) -> Result<()> {
        if !(users.iter()).any(|name| self.choices.contains_key(&name.tensor)) {
            return Ok(());
        }
        let statistics = Hessian::of(inputs, threads).into_statistics(threads);
        (users.iter()).try_for_each(|name| self.quantize(name, &statistics, threads))
    }

    fn quantize(
        &self,
        name: &MatrixName,
        statistics: &InputStatistics,
        threads: NonZeroUsize,
    ) -> Result<()> {
        let Some(choice) = self.choices.get(&name.tensor) else {
            return Ok(());
        };
        let pass = self.pass.with_threads(threads);
        let matrix = choice.quantize(&MatrixEncoder {
            matrix: MatrixReader::new(pass, name),
            statistics,
            correction: None,
        })?;
        let mut waiting = self.waiting.lock().expect("no holder panics");
        let new = || Quantized::new(&name.tensor, choice, self.pass.weights);
        let quantized = waiting.entry(name.tensor.clone()).or_insert_with(new);
        quantized.matrices.insert(name.slice.index(), matrix);
        Ok(())
    }

    fn take(&self) -> Vec<Quantized<'a>> {
        let waiting = std::mem::take(&mut *self.waiting.lock().expect("no holder panics"));
        waiting.into_values().collect()
    }
}

impl Probes {
    fn add(&mut self, quantized: &Quantized, states: &States) {
        let batch = self.labels.len() / BATCH_PROBES;
        self.batches.resize_with(batch + 1, States::default);
        self.batches[batch].append(states);
        (self.labels).push((quantized.name.clone(), quantized.ratios()));
    }
}
