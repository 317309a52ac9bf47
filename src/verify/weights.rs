//! Decodes a file's rows, and compares them with the source's.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::Mutex;

use super::{Finding, Objections, Outcome, squeezed, tolerance};
use crate::arch::{OUTPUT, TOKEN_EMBEDDING};
use crate::error::Result;
use crate::gguf::keys;
use crate::parallel;
use crate::plan::Model;
use crate::quant::{self, TensorType};
use crate::report::Reporter;
use crate::source::{GgufModel, Reader, SAMPLED_ROWS, Storage, Tensor, sampled_rows};

const BATCH_LEN: u64 = 1 << 16;
const JOB_LEN: u64 = 1 << 22;

#[derive(Clone, Copy, PartialEq)]
pub enum Coverage {
    EveryRow,
    /// The first row of each tensor, its last, and a few between.
    Sampled,
}

/// What a file was made from.
#[derive(Clone, Copy)]
pub struct Original<'a> {
    pub model: &'a Model,
    pub storage: &'a dyn Storage,
}

pub struct TensorError {
    pub name: String,
    pub ty: TensorType,
    /// The norm of the difference over that of the source.
    pub relative: f64,
}

struct Subject<'a> {
    name: String,
    ty: TensorType,
    stored: Tensor,
    source: Option<&'a Tensor>,
    /// Multiplies the error that a row may have.
    slack: f64,
}

#[derive(Clone, Default)]
struct Tally {
    rows: u64,
    squared_error: f64,
    squared_norm: f64,
    /// The dot product of the file and the source.
    overlap: f64,
    not_finite: BadRows,
    zeroed: BadRows,
    too_far: BadRows,
}

#[derive(Clone, Copy, Default)]
struct BadRows {
    count: u64,
    first: u64,
}

pub fn check_weights(
    file: &GgufModel,
    original: Option<Original>,
    coverage: Coverage,
    threads: NonZeroUsize,
    reporter: &dyn Reporter,
) -> Result<(Vec<Finding>, Vec<TensorError>)> {
    let (subjects, undecodable): (Vec<Subject>, _) =
        subjects(file, original).partition(|subject| quant::can_decode(subject.ty));
    let jobs = subjects.iter().enumerate().flat_map(|(index, subject)| {
        row_ranges(&subject.stored, coverage)
            .into_iter()
            .map(move |rows| (index, rows))
    });
    let jobs: Vec<(usize, Range<u64>)> = jobs.collect();
    let bytes = |(index, rows): &(usize, Range<u64>)| {
        let Subject { ty, stored, .. } = &subjects[*index];
        ty.bytes_for((rows.end - rows.start) * stored.row_len())
    };
    let new_comparer = || Comparer::new(file, original);
    let results = Mutex::new(Vec::new());
    reporter.start("checking", jobs.iter().map(bytes).sum());
    let outcome = parallel::for_each(threads, &jobs, new_comparer, |comparer, job| {
        let (index, rows) = job;
        let subject = &subjects[*index];
        let tally = comparer.tally(subject, subject.source, rows.clone())?;
        results
            .lock()
            .expect("no holder panics")
            .push((*index, rows.start, tally));
        reporter.advance(bytes(job));
        Ok(())
    });
    reporter.finish();
    outcome?;

    // Summed in order, so that the figures do not depend on the threads.
    let mut results = results.into_inner().expect("no holder panics");
    results.sort_by_key(|&(index, start, _)| (index, start));
    let mut tallies = vec![Tally::default(); subjects.len()];
    results
        .into_iter()
        .for_each(|(index, _, tally)| tallies[index].add(&tally));

    let mut objections = judge(&subjects, &tallies, &mut new_comparer())?;
    let undecodable: Vec<String> = undecodable
        .iter()
        .map(|s| format!("{} ({})", s.name, s.ty))
        .collect();
    objections.add(Outcome::NotChecked, "no decoder for", &undecodable);
    let rows: u64 = tallies.iter().map(|tally| tally.rows).sum();
    let passed = match original {
        Some(_) => format!("{rows} rows match the source within the error of their types"),
        None => format!("{rows} rows are finite"),
    };
    let compared = subjects
        .into_iter()
        .zip(tallies)
        .filter(|(subject, _)| subject.source.is_some());
    let errors = compared.map(|(Subject { name, ty, .. }, tally)| TensorError {
        name,
        ty,
        relative: tally.relative_error(),
    });
    Ok((
        objections.into_findings("weights", passed),
        errors.collect(),
    ))
}

fn subjects<'a>(
    file: &'a GgufModel,
    original: Option<Original<'a>>,
) -> impl Iterator<Item = Subject<'a>> {
    let sources = original.iter().flat_map(|original| &original.model.tensors);
    let mut sources: HashMap<&str, &Tensor> = sources.map(|t| (&*t.name, &t.data)).collect();
    if let Some(&embedding) = sources.get(TOKEN_EMBEDDING) {
        sources.entry(OUTPUT).or_insert(embedding);
    }
    let is_calibrated = file.metadata().get(keys::CALIBRATION_METHOD).is_some();
    file.tensors()
        .zip(file.tensor_infos())
        .map(move |((name, stored), info)| {
            let source = sources.get(name.as_str()).copied();
            let source =
                source.filter(|source| squeezed(source.shape()) == squeezed(stored.shape()));
            Subject {
                name,
                ty: info.ty,
                stored,
                source,
                slack: if is_calibrated && info.ty.is_quantized() {
                    tolerance::CALIBRATED_SLACK
                } else {
                    1.0
                },
            }
        })
}

fn row_ranges(tensor: &Tensor, coverage: Coverage) -> Vec<Range<u64>> {
    let Some(rows @ 1..) = tensor.len().checked_div(tensor.row_len()) else {
        return Vec::new();
    };
    if coverage == Coverage::Sampled {
        return sampled_rows(rows).map(|row| row..row + 1).collect();
    }
    let step = JOB_LEN.div_ceil(tensor.row_len());
    (0..rows)
        .step_by(step as usize)
        .map(|start| start..rows.min(start + step))
        .collect()
}

fn judge(subjects: &[Subject], tallies: &[Tally], comparer: &mut Comparer) -> Result<Objections> {
    let [
        mut not_finite,
        mut zeroed,
        mut blank,
        mut unpermuted,
        mut wrong,
    ] = Default::default();
    for (subject, tally) in subjects.iter().zip(tallies) {
        let name = &subject.name;
        let rows = |bad: BadRows| format!("{name} ({} rows, from row {})", bad.count, bad.first);
        let (list, instance): (&mut Vec<String>, _) = if tally.not_finite.count > 0 {
            (&mut not_finite, rows(tally.not_finite))
        } else if tally.zeroed.count > 0 && subject.source.is_some() {
            (&mut zeroed, rows(tally.zeroed))
        } else if tally.zeroed.count > 0 {
            (&mut blank, rows(tally.zeroed))
        } else if tally.is_close(subject.ty) {
            continue;
        } else if comparer.matches_before_reordering(subject)? {
            (&mut unpermuted, name.clone())
        } else {
            let (percent, ty) = (100.0 * tally.relative_error(), subject.ty);
            (&mut wrong, format!("{name} ({percent:.1}% off in {ty})"))
        };
        list.push(instance);
    }
    let mut objections = Objections::default();
    objections.add(Outcome::Failed, "NaN or infinity in", &not_finite);
    objections.add(Outcome::Failed, "zeroed rows in", &zeroed);
    objections.add(
        Outcome::Warned,
        "zeroed rows, which only --model can judge, in",
        &blank,
    );
    objections.add(
        Outcome::Failed,
        "rows left unpermuted, in the source's order, in",
        &unpermuted,
    );
    objections.add(
        Outcome::Failed,
        "further from the source than the type allows:",
        &wrong,
    );
    Ok(objections)
}

/// One thread's readers and buffers.
struct Comparer<'a> {
    file: Reader<'a>,
    original: Option<Reader<'a>>,
    found: Vec<f32>,
    wanted: Vec<f32>,
}

impl<'a> Comparer<'a> {
    fn new(file: &'a GgufModel, original: Option<Original<'a>>) -> Self {
        Self {
            file: Reader::new(file),
            original: original.map(|original| Reader::new(original.storage)),
            found: Vec::new(),
            wanted: Vec::new(),
        }
    }

    fn tally(
        &mut self,
        subject: &Subject,
        source: Option<&Tensor>,
        rows: Range<u64>,
    ) -> Result<Tally> {
        let row_len = subject.stored.row_len();
        let step = BATCH_LEN.div_ceil(row_len);
        // Unused tokens have zero rows, and vectors such as biases may be zero throughout.
        let may_be_blank = [TOKEN_EMBEDDING, OUTPUT].contains(&subject.name.as_str())
            || subject.stored.len() == row_len;
        let mut tally = Tally::default();
        for first in rows.clone().step_by(step as usize) {
            let len = (step.min(rows.end - first) * row_len) as usize;
            self.found.resize(len, 0.0);
            self.file
                .read(&subject.stored, first * row_len, &mut self.found)?;
            self.wanted.resize(len, 0.0);
            if let (Some(reader), Some(source)) = (&mut self.original, source) {
                reader.read(source, first * row_len, &mut self.wanted)?;
            }
            let pairs = self
                .found
                .chunks(row_len as usize)
                .zip(self.wanted.chunks(row_len as usize));
            for (row, (found, wanted)) in (first..).zip(pairs) {
                tally.rows += 1;
                let is_zero = found.iter().all(|&value| value == 0.0);
                if !quant::all_finite(found) {
                    tally.not_finite.record(row);
                } else if source.is_some() {
                    tally.compare(row, subject, found, wanted);
                    if is_zero && tolerance::is_visible(subject.ty, wanted) {
                        tally.zeroed.record(row);
                    }
                } else if is_zero && !may_be_blank {
                    tally.zeroed.record(row);
                }
            }
        }
        Ok(tally)
    }

    /// The usual way to get rotary Q and K wrong is to copy them as they are.
    fn matches_before_reordering(&mut self, subject: &Subject) -> Result<bool> {
        let Some(source) = subject.source.and_then(Tensor::before_reordering) else {
            return Ok(false);
        };
        let rows = row_ranges(&subject.stored, Coverage::EveryRow).swap_remove(0);
        Ok(self
            .tally(subject, Some(source), rows)?
            .is_close(subject.ty))
    }
}

impl Tally {
    fn compare(&mut self, row: u64, subject: &Subject, found: &[f32], wanted: &[f32]) {
        let Subject { ty, slack, .. } = *subject;
        let (mut error, mut norm, mut overlap) = (0.0, 0.0, 0.0);
        for (&found, &wanted) in found.iter().zip(wanted) {
            error += (f64::from(found) - f64::from(wanted)).powi(2);
            norm += f64::from(wanted).powi(2);
            overlap += f64::from(found) * f64::from(wanted);
        }
        // The error is NaN if the source has one.
        if error.is_nan()
            || (error > 0.0 && error > slack * tolerance::allowed_squared_error(ty, wanted))
        {
            self.too_far.record(row);
        }
        // Rows too small for the type to hold say nothing about the tensor.
        if tolerance::is_visible(ty, wanted) {
            self.squared_error += error;
            self.squared_norm += norm;
            self.overlap += overlap;
        }
    }

    /// `later` is of later rows.
    fn add(&mut self, later: &Self) {
        self.rows += later.rows;
        self.squared_error += later.squared_error;
        self.squared_norm += later.squared_norm;
        self.overlap += later.overlap;
        self.not_finite.add(later.not_finite);
        self.zeroed.add(later.zeroed);
        self.too_far.add(later.too_far);
    }

    fn relative_error(&self) -> f64 {
        (self.squared_error / self.squared_norm.max(f64::MIN_POSITIVE)).sqrt()
    }

    fn is_close(&self, ty: TensorType) -> bool {
        let scale_error = (self.overlap - self.squared_norm).abs();
        let is_to_scale = self.rows <= SAMPLED_ROWS
            || scale_error <= tolerance::allowed_scale_error(ty) * self.squared_norm;
        self.too_far.count == 0
            && is_to_scale
            && self.relative_error() <= tolerance::MAX_TENSOR_ERROR
    }
}

impl BadRows {
    fn record(&mut self, row: u64) {
        self.add(Self {
            count: 1,
            first: row,
        });
    }

    fn add(&mut self, later: Self) {
        if self.count == 0 {
            self.first = later.first;
        }
        self.count += later.count;
    }
}
