//! Measures what each type would cost in each tensor, as KL divergence of the whole model.
//!
//! A probe is a few sequences that go through the model with one tensor quantized. Probes branch
//! off from a clean copy at their tensor's layer, so all of them take one pass over the weights.
//! Other types are scaled from the probed one, by their errors on a sample of rows.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::Calibration;
use super::quantized::{Quantized, Subject};
use super::reference::Reference;
use super::statistic::Statistic;
use crate::error::Result;
use crate::graph::{Cost, EMBEDDING, MatrixName, Pass};
use crate::matrix::Matrix;
use crate::tokenizer::TokenId;

/// Moments are gathered on the first chunks, and probes are taken from the others.
const MOMENT_CHUNKS: usize = 8;
const PROBE_SEQUENCES: usize = 2;
const PROBE_SEQUENCE_LEN: usize = 128;
/// Probes that go through a layer together.
const BATCH_PROBES: usize = 32;

/// For each subject, the divergence that each of its types causes.
type Divergences = BTreeMap<String, Vec<f64>>;

/// Quantizes subjects as their inputs arrive, and keeps them until they are probed.
struct Quantizer<'a> {
    pass: Pass<'a>,
    subjects: &'a BTreeMap<String, Subject>,
    waiting: Mutex<Vec<Quantized<'a>>>,
}

/// The states of probes, and what each of them measures.
#[derive(Default)]
struct Probes {
    batches: Vec<Matrix>,
    /// The tensor, and each type's loss over that of the probed one.
    labels: Vec<(String, Vec<f64>)>,
}

pub fn cost(calibration: &Calibration) -> Cost {
    let Calibration {
        decoder,
        weights,
        chunks,
        ..
    } = calibration;
    let probe_len = PROBE_SEQUENCES * PROBE_SEQUENCE_LEN;
    let tokens = probe_len * decoder.matrix_sizes(weights).len();
    let moments = calibration.cost(chunks.tokens.len().min(MOMENT_CHUNKS * chunks.len));
    // On average a probe goes through half of the layers.
    let probes = decoder.cost(weights, tokens / 2, probe_len * BATCH_PROBES, tokens);
    let held = tokens * decoder.width + 2 * probe_len * decoder.vocabulary_len;
    Cost {
        products: moments.products + probes.products,
        bytes: moments.bytes.max(probes.bytes) + 4.0 * held as f64,
    }
}

pub fn measure(
    calibration: &Calibration,
    subjects: &BTreeMap<String, Subject>,
) -> Result<Divergences> {
    let (chunks, pass) = (&calibration.chunks, calibration.pass());
    let quantizer = Quantizer {
        pass,
        subjects,
        waiting: Mutex::default(),
    };
    let observe = |inputs: &Matrix, users: &[MatrixName]| quantizer.observe(inputs, users);
    let observed = Pass {
        observer: Some(&observe),
        ..pass
    };

    let moment_tokens = &chunks.tokens[..chunks.count().min(MOMENT_CHUNKS) * chunks.len];
    let (probe_tokens, len) = probe_tokens(calibration);
    let mut states = pass.embed(moment_tokens, chunks.len, 0)?;
    let mut clean = pass.embed(&probe_tokens, len, 0)?;
    let mut probes = Probes::default();
    let neutral = Statistic::neutral(pass.decoder.width);
    quantizer.quantize(&MatrixName::whole(EMBEDDING.into()), &neutral)?;
    for weights in &quantizer.take() {
        let branch = Pass { weights, ..pass }.embed(&probe_tokens, len, 0)?;
        probes.add(weights, &branch);
    }
    for layer in 0..pass.decoder.layer_count {
        observed.layer(layer, &mut states, chunks.len, None)?;
        for batch in &mut probes.batches {
            pass.layer(layer, batch, len, None)?;
        }
        for weights in &quantizer.take() {
            let mut branch = clean.clone();
            Pass { weights, ..pass }.layer(layer, &mut branch, len, None)?;
            probes.add(weights, &branch);
        }
        pass.layer(layer, &mut clean, len, None)?;
        calibration.reporter.advance(1);
    }
    observed.finish(&states)?;
    drop(states);
    score(pass, &probes, &quantizer.take(), &clean, len)
}

/// Compares with `clean` each probe, and each quantized head, in sequences of `len` tokens.
fn score(
    pass: Pass,
    probes: &Probes,
    heads: &[Quantized],
    clean: &Matrix,
    len: usize,
) -> Result<Divergences> {
    let probe_len = clean.row_count();
    // The first tokens of a sequence have too little before them to be typical.
    let scored = || (0..probe_len).filter(|token| token % len >= len / 4);
    let logits = |pass: Pass, states: &Matrix, first: usize| {
        pass.logits(&pass.finish(&states.select(scored().map(|token| first + token)))?)
    };
    let reference = Reference::new(logits(pass, clean, 0)?);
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
        let logits = logits(Pass { weights, ..pass }, clean, 0)?;
        add(&weights.name, &weights.ratios(), logits);
    }
    Ok(divergences)
}

/// The beginnings of chunks, spread over those that the moments have not seen if there are any.
fn probe_tokens(Calibration { chunks, .. }: &Calibration) -> (Vec<TokenId>, usize) {
    let len = PROBE_SEQUENCE_LEN.min(chunks.len);
    let count = PROBE_SEQUENCES;
    let first = MOMENT_CHUNKS.min(chunks.count().saturating_sub(count));
    let chunk = |sequence| first + sequence * (chunks.count() - first) / count;
    let sequences =
        (0..count).map(|sequence| &chunks.tokens[chunk(sequence) * chunks.len..][..len]);
    (Vec::from_iter(sequences).concat(), len)
}

impl<'a> Quantizer<'a> {
    fn observe(&self, inputs: &Matrix, users: &[MatrixName]) -> Result<()> {
        let subjects = (users.iter()).filter_map(|name| self.subjects.get(&name.tensor));
        let types = Vec::from_iter(subjects.flat_map(|subject| subject.types.clone()));
        let statistic = Statistic::of(inputs, &types, self.pass.threads);
        (users.iter()).try_for_each(|name| self.quantize(name, &statistic))
    }

    fn quantize(&self, name: &MatrixName, statistic: &Statistic) -> Result<()> {
        let Some(subject) = self.subjects.get(&name.tensor) else {
            return Ok(());
        };
        let mut waiting = self.waiting.lock().expect("no holder panics");
        let begun = waiting.iter().position(|one| one.name == name.tensor);
        let index = begun.unwrap_or_else(|| {
            waiting.push(Quantized::new(&name.tensor, subject, self.pass.weights));
            waiting.len() - 1
        });
        waiting[index].add_matrix(self.pass, name, statistic)
    }

    fn take(&self) -> Vec<Quantized<'a>> {
        std::mem::take(&mut *self.waiting.lock().expect("no holder panics"))
    }
}

impl Probes {
    fn add(&mut self, quantized: &Quantized, states: &Matrix) {
        let batch = self.labels.len() / BATCH_PROBES;
        self.batches.resize_with(batch + 1, Matrix::default);
        self.batches[batch].append(states);
        (self.labels).push((quantized.name.clone(), quantized.ratios()));
    }
}
