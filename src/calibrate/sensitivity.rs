//! Measures what each type would cost in each tensor, as KL divergence of the whole model.
//!
//! A probe is a few sequences that go through the model with one tensor quantized. Probes branch
//! off from a clean copy at their tensor's layer, so all of them take one pass over the weights.
//! Other types are scaled from the probed one, by their errors on a sample of rows.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::Calibration;
use super::statistic::Statistic;
use crate::error::{Error, Result};
use crate::loader::forward::{Cost, EMBEDDING, MatrixName, Pass, Weights, softmax};
use crate::loader::tokenizer::TokenId;
use crate::matrix::{Matrix, add_scaled};
use crate::parallel;
use crate::pipeline::{GUIDED_ROWS, RowEncoder};
use crate::quant::{self, TensorType};

/// Moments are gathered on the first chunks, and probes are taken from the others.
const MOMENT_CHUNKS: usize = 8;
const PROBE_SEQUENCES: usize = 2;
const PROBE_SEQUENCE_LEN: usize = 128;
/// Probes that go through a layer together.
const BATCH_PROBES: usize = 32;
const SAMPLED_ROWS: usize = 32;

/// A tensor whose type is open.
pub struct Subject {
    pub types: Vec<TensorType>,
    /// One of `types`, by its index.
    pub probed: usize,
}

/// A tensor in its probed type. As `Weights`, it is the model with only that tensor changed.
struct Quantized<'a> {
    name: String,
    ty: TensorType,
    bytes: Vec<u8>,
    /// For each of the subject's types.
    losses: Vec<f64>,
    others: &'a dyn Weights,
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

/// For each subject, the divergence that each of its types causes.
pub fn measure(
    calibration: &Calibration,
    subjects: &BTreeMap<String, Subject>,
) -> Result<BTreeMap<String, Vec<f64>>> {
    let (chunks, pass) = (&calibration.chunks, calibration.pass());
    let quantized = Mutex::new(Vec::new());
    let quantize = |name: &MatrixName, statistic: &Statistic| {
        let mut quantized = quantized.lock().expect("no holder panics");
        subjects.get(&name.tensor).map_or(Ok(()), |subject| {
            Quantized::find_or_add(&mut quantized, pass, name, subject)
                .add_matrix(pass, name, subject, statistic)
        })
    };
    let observe = |inputs: &Matrix, users: &[MatrixName]| {
        let subjects = users.iter().filter_map(|name| subjects.get(&name.tensor));
        let types = Vec::from_iter(subjects.flat_map(|subject| subject.types.clone()));
        let statistic = Statistic::of(inputs, &types, pass.threads);
        users.iter().try_for_each(|name| quantize(name, &statistic))
    };
    let observed = Pass {
        observer: Some(&observe),
        ..pass
    };
    let take_quantized = || std::mem::take(&mut *quantized.lock().expect("no holder panics"));

    let moment_tokens = &chunks.tokens[..chunks.count().min(MOMENT_CHUNKS) * chunks.len];
    let (probe_tokens, len) = probe_tokens(calibration);
    let mut states = pass.embed(moment_tokens, chunks.len, 0)?;
    let mut clean = pass.embed(&probe_tokens, len, 0)?;
    let mut probes = Probes::default();
    quantize(
        &MatrixName::whole(EMBEDDING.into()),
        &Statistic::neutral(pass.decoder.width),
    )?;
    for weights in &take_quantized() {
        probes.add(
            weights,
            subjects,
            &Pass { weights, ..pass }.embed(&probe_tokens, len, 0)?,
        );
    }
    for layer in 0..pass.decoder.layer_count {
        observed.layer(layer, &mut states, chunks.len, None)?;
        for batch in &mut probes.batches {
            pass.layer(layer, batch, len, None)?;
        }
        for weights in &take_quantized() {
            let mut branch = clean.clone();
            Pass { weights, ..pass }.layer(layer, &mut branch, len, None)?;
            probes.add(weights, subjects, &branch);
        }
        pass.layer(layer, &mut clean, len, None)?;
        calibration.reporter.advance(1);
    }
    observed.finish(&states)?;
    drop(states);

    // The first tokens of a sequence have too little before them to be typical.
    let scored = || (0..probe_tokens.len()).filter(|token| token % len >= len / 4);
    let logits = |pass: Pass, states: &Matrix, first: usize| {
        pass.logits(&pass.finish(&states.select(scored().map(|token| first + token)))?)
    };
    let reference = Reference::new(logits(pass, &clean, 0)?);
    let mut divergences: BTreeMap<String, Vec<f64>> = BTreeMap::new();
    // A tied embedding has two probes, whose effects add.
    let mut add = |(name, ratios): &(String, Vec<f64>), logits: Matrix| {
        let divergence = reference.divergence(&logits);
        let sums = divergences
            .entry(name.clone())
            .or_insert(vec![0.0; ratios.len()]);
        (sums.iter_mut().zip(ratios)).for_each(|(sum, ratio)| *sum += divergence * ratio);
    };
    for (index, label) in probes.labels.iter().enumerate() {
        let (batch, place) = (&probes.batches[index / BATCH_PROBES], index % BATCH_PROBES);
        add(label, logits(pass, batch, place * probe_tokens.len())?);
    }
    for weights in &take_quantized() {
        add(
            &weights.label(subjects),
            logits(Pass { weights, ..pass }, &clean, 0)?,
        );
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

impl Probes {
    fn add(
        &mut self,
        quantized: &Quantized,
        subjects: &BTreeMap<String, Subject>,
        states: &Matrix,
    ) {
        let batch = self.labels.len() / BATCH_PROBES;
        self.batches.resize_with(batch + 1, Matrix::default);
        self.batches[batch].append(states);
        self.labels.push(quantized.label(subjects));
    }
}

impl<'a> Quantized<'a> {
    fn find_or_add<'b>(
        all: &'b mut Vec<Self>,
        pass: Pass<'a>,
        name: &MatrixName,
        subject: &Subject,
    ) -> &'b mut Self {
        let index = all
            .iter()
            .position(|quantized| quantized.name == name.tensor);
        let index = index.unwrap_or_else(|| {
            all.push(Self {
                name: name.tensor.clone(),
                ty: subject.types[subject.probed],
                bytes: Vec::new(),
                losses: vec![0.0; subject.types.len()],
                others: pass.weights,
            });
            all.len() - 1
        });
        &mut all[index]
    }

    /// Experts come in their order.
    fn add_matrix(
        &mut self,
        pass: Pass,
        name: &MatrixName,
        subject: &Subject,
        statistic: &Statistic,
    ) -> Result<()> {
        let Some(&[.., row_count, row_len]) = pass.weights.shape(&name.tensor) else {
            unreachable!("the pass has checked its shape")
        };
        let (row_count, len) = (row_count as usize, row_len as usize);
        let read = |row: usize, out: &mut [f32]| {
            let start = (name.expert.unwrap_or(0) * row_count + row) * len;
            pass.weights.read(&name.tensor, start as u64, out)
        };
        let encode = |ty, values: &[f32], out: &mut [u8]| {
            statistic.encode(ty, values, out).map_err(|_| {
                let cause =
                    format!("tensor {name} holds NaN, infinity or a value past the range of {ty}");
                Error::invalid(
                    &pass.decoder.label,
                    cause,
                    "Download the weights again, or use the type bf16.",
                )
            })
        };

        let (ty, done, row_bytes) = (
            self.ty,
            self.bytes.len(),
            self.ty.bytes_for(row_len) as usize,
        );
        self.bytes.resize(done + row_count * row_bytes, 0);
        let jobs = self.bytes[done..]
            .chunks_mut(GUIDED_ROWS * row_bytes)
            .enumerate();
        parallel::try_consume(pass.threads, jobs, Vec::new, |values, (job, out)| {
            values.resize(out.len() / row_bytes * len, 0.0);
            read(job * GUIDED_ROWS, values)?;
            encode(ty, values, out)
        })?;

        let sampled = SAMPLED_ROWS.min(row_count);
        let mut sample = Matrix::zeros(sampled, len);
        (0..sampled).try_for_each(|row| read(row * row_count / sampled, sample.row_mut(row)))?;
        let jobs = subject.types.iter().zip(&mut self.losses);
        parallel::try_consume(
            pass.threads,
            jobs,
            || sample.clone(),
            |errors, (&ty, loss)| {
                let mut bytes = vec![0; ty.bytes_for(sample.values.len() as u64) as usize];
                encode(ty, &sample.values, &mut bytes)?;
                quant::decode(ty, &bytes, &mut errors.values)
                    .expect("what is encoded can be decoded");
                add_scaled(&mut errors.values, &sample.values, -1.0);
                *loss += statistic.loss(errors);
                Ok(())
            },
        )
    }

    fn label(&self, subjects: &BTreeMap<String, Subject>) -> (String, Vec<f64>) {
        let probed = self.losses[subjects[&self.name].probed];
        let ratio = |loss: &f64| if probed > 0.0 { loss / probed } else { 0.0 };
        (self.name.clone(), self.losses.iter().map(ratio).collect())
    }
}

impl Weights for Quantized<'_> {
    fn shape(&self, name: &str) -> Option<&[u64]> {
        self.others.shape(name)
    }

    fn read(&self, name: &str, start: u64, out: &mut [f32]) -> Result<()> {
        if name != self.name {
            return self.others.read(name, start, out);
        }
        let [start, len] = [start, out.len() as u64].map(|count| self.ty.bytes_for(count) as usize);
        quant::decode(self.ty, &self.bytes[start..][..len], out)
            .expect("what is encoded can be decoded");
        Ok(())
    }
}

/// The clean model's predictions.
struct Reference {
    logits: Matrix,
    probabilities: Matrix,
}

impl Reference {
    fn new(logits: Matrix) -> Self {
        let mut probabilities = logits.clone();
        (probabilities.values.chunks_exact_mut(logits.row_len)).for_each(softmax);
        Self {
            logits,
            probabilities,
        }
    }

    /// To second order: half the variance of the change in the logits. Unlike the exact figure, that
    /// grows as the squared error does, so it can be scaled to other types.
    fn divergence(&self, logits: &Matrix) -> f64 {
        let of_token = |token| {
            let changes = logits.row(token).iter().zip(self.logits.row(token));
            let (mut total, mut mean, mut square) = (0.0, 0.0, 0.0);
            for ((after, before), &probability) in changes.zip(self.probabilities.row(token)) {
                let (change, probability) = (f64::from(after - before), f64::from(probability));
                total += probability;
                mean += probability * change;
                square += probability * change * change;
            }
            ((square - mean * mean / total) / 2.0).max(0.0)
        };
        (0..logits.row_count()).map(of_token).sum::<f64>() / logits.row_count() as f64
    }
}
