//! Writes a plan's files: first any blocks that it is handed, then all the rest on threads.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::Mutex;

use super::output::{self, PendingFile};
use super::worker::{Destination, Job, Worker, distinct, row_ranges};
use crate::error::Result;
use crate::gguf::TensorInfo;
use crate::parallel;
use crate::plan::Plan;
use crate::quant::TensorType;
use crate::report::Reporter;
use crate::source::Storage;

/// Weights in one job: enough that a write is large, few enough that threads finish together.
const JOB_LEN: u64 = 1 << 20;
const SMALLEST_JOB_LEN: u64 = 1 << 16;

pub struct Writer<'a> {
    plan: &'a Plan,
    /// In the order of `Plan::files`.
    files: Vec<PendingFile>,
    /// For each of the model's tensors: the files that hold it, by their index, and how.
    places: Vec<Vec<(usize, &'a TensorInfo)>>,
    /// The bytes that it has been handed of each tensor in each type.
    received: Mutex<HashMap<(usize, TensorType), u64>>,
}

impl<'a> Writer<'a> {
    /// Starts every file under a temporary name.
    pub fn create(plan: &'a Plan) -> Result<Self> {
        let files = plan
            .files()
            .map(|file| PendingFile::with_header(&file.path, &file.layout));
        let mut places = vec![Vec::new(); plan.model.tensors.len()];
        for (file, planned) in plan.files().enumerate() {
            for (tensor, info) in planned.range.clone().zip(&planned.tensors) {
                places[tensor].push((file, info));
            }
        }
        Ok(Self {
            plan,
            files: files.collect::<Result<_>>()?,
            places,
            received: Mutex::default(),
        })
    }

    /// The types that one of the model's tensors is wanted in, each once.
    pub fn types(&self, tensor: usize) -> Vec<TensorType> {
        distinct(self.places[tensor].iter().map(|(_, info)| info.ty))
    }

    /// Takes the finished blocks of a tensor's weights from the flat position `start` on.
    pub fn put(&self, tensor: usize, ty: TensorType, start: u64, blocks: &[u8]) -> Result<()> {
        for (file, info) in self.places[tensor].iter().filter(|(_, info)| info.ty == ty) {
            self.files[*file].write_at(blocks, info.offset + ty.bytes_for(start))?;
        }
        let mut received = self.received.lock().expect("no holder panics");
        *received.entry((tensor, ty)).or_default() += blocks.len() as u64;
        Ok(())
    }

    /// Encodes and writes each tensor that the writers have not been handed whole. They share one
    /// pass over the source. Returns the files of all of them, in their order.
    pub fn finish_all(
        writers: Vec<Self>,
        storage: &dyn Storage,
        threads: NonZeroUsize,
        reporter: &dyn Reporter,
    ) -> Result<Vec<PendingFile>> {
        let destinations = Vec::from_iter(writers.iter().map(Self::remaining));
        let each = writers.iter().zip(&destinations);
        let mut jobs = Vec::from_iter(each.flat_map(|(writer, to)| jobs(writer.plan, to)));
        // In the order of the source's bytes, so that a stream need not go back.
        jobs.sort_by_cached_key(|job| job.source().data.source_order(job.weights.start));

        reporter.start("writing", jobs.iter().map(Job::byte_len).sum());
        let files = Vec::from_iter(writers.iter().flat_map(|writer| &writer.files));
        let result = output::while_flushing(&files, || {
            parallel::for_each(
                threads,
                &jobs,
                || Worker::new(storage, reporter),
                Worker::run,
            )?;
            storage.finish_reading()
        });
        reporter.finish();
        result?;
        Ok(writers.into_iter().flat_map(|it| it.files).collect())
    }

    /// For each of the model's tensors, the places that still lack it.
    fn remaining(&self) -> Vec<Vec<Destination<'_>>> {
        let received = self.received.lock().expect("no holder panics");
        let mut remaining = Vec::new();
        for (tensor, places) in self.places.iter().enumerate() {
            let len = self.plan.model.tensors[tensor].data.len();
            let is_open = |ty: TensorType| received.get(&(tensor, ty)) != Some(&ty.bytes_for(len));
            let places = places.iter().filter(|(_, info)| is_open(info.ty));
            remaining.push(Vec::from_iter(places.map(|&(file, info)| Destination {
                file: &self.files[file],
                info,
            })));
        }
        remaining
    }
}

/// A job stays within one matrix, since each expert has its own importance and its own place in the
/// source.
fn jobs<'a>(plan: &'a Plan, destinations: &'a [Vec<Destination>]) -> Vec<Job<'a>> {
    let mut jobs = Vec::new();
    for (index, (tensor, destinations)) in plan.model.tensors.iter().zip(destinations).enumerate() {
        if destinations.is_empty() || tensor.data.len() == 0 {
            continue;
        }
        let is_large = tensor.data.len() / tensor.matrix_count() >= SMALLEST_JOB_LEN;
        let matrices = if is_large || plan.has_importance(index) {
            tensor.matrix_count()
        } else {
            1
        };
        let matrix_len = tensor.data.len() / matrices;
        let step = JOB_LEN.next_multiple_of(tensor.data.row_len());
        for expert in 0..matrices {
            jobs.extend(row_ranges(expert, matrix_len, step).map(|weights| Job {
                plan,
                tensor: index,
                expert,
                weights,
                destinations,
            }));
        }
    }
    jobs
}
