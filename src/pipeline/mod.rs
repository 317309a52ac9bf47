//! Runs a plan: workers read ranges of rows, encode them and write them at their offsets.

mod destination;
mod guided;
mod lock;
mod output;
mod partial;
mod rewrite;
mod worker;

use std::num::NonZeroUsize;

pub use destination::{
    make_room, note_stale_files, occupied, refuse_unsafe_destination, refuse_unusable_destination,
};
pub use guided::{GUIDED_ROWS, GuidedWriter};
pub use lock::lock_split_outputs;
pub use output::{PendingFile, write_whole};
pub use partial::discard_unfinished;
pub use rewrite::{Rewrite, rewrite};
pub use worker::RowEncoder;

use crate::error::Result;
use crate::parallel;
use crate::plan::Plan;
use crate::report::Reporter;
use crate::source::Storage;
use worker::{Destination, Job, Worker, row_ranges};

/// Weights in one job: enough that a write is large, few enough that threads finish together.
const JOB_LEN: u64 = 1 << 20;
const SMALLEST_JOB_LEN: u64 = 1 << 16;

/// Writes every file of the plan under a temporary name, in the order of `Plan::files`. `guide` goes
/// first, and writes what it wishes.
pub fn write(
    plan: &Plan,
    storage: &dyn Storage,
    guide: impl FnOnce(&GuidedWriter) -> Result<()>,
    threads: NonZeroUsize,
    reporter: &dyn Reporter,
) -> Result<Vec<PendingFile>> {
    let files: Vec<PendingFile> = plan
        .files()
        .map(|file| PendingFile::with_header(&file.path, &file.layout))
        .collect::<Result<_>>()?;
    let mut destinations: Vec<Vec<Destination>> = Vec::new();
    destinations.resize_with(plan.model.tensors.len(), Vec::new);
    for (planned, file) in plan.files().zip(&files) {
        for (tensor, info) in planned.range.clone().zip(&planned.tensors) {
            destinations[tensor].push(Destination { file, info });
        }
    }

    let guided = GuidedWriter {
        plan,
        storage,
        threads,
        destinations: &destinations,
        written: Default::default(),
    };
    guide(&guided)?;
    let written = guided.written.into_inner().expect("no holder panics");
    let mut jobs = jobs(plan, &destinations);
    jobs.retain(|job| !written.contains(&(job.tensor, job.expert)));

    reporter.start("writing", jobs.iter().map(Job::byte_len).sum());
    let new_worker = || Worker::new(plan, storage, reporter);
    let result = output::while_flushing(&files, || {
        parallel::for_each(threads, &jobs, new_worker, Worker::run)?;
        storage.finish_reading()
    });
    reporter.finish();
    result.map(|()| files)
}

/// In the order of the source's bytes, so that a stream need not go back. A job stays within one
/// matrix, since each expert has its own importance and its own place in the source.
fn jobs<'a>(plan: &Plan, destinations: &'a [Vec<Destination>]) -> Vec<Job<'a>> {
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
                tensor: index,
                expert,
                weights,
                destinations,
                encoder: None,
            }));
        }
    }
    jobs.sort_by_cached_key(|job| {
        (plan.model.tensors[job.tensor].data).source_order(job.weights.start)
    });
    jobs
}
