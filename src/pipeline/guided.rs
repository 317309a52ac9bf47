//! Writes matrices one at a time, in a caller's order and by a caller's encoder.

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::sync::Mutex;

use super::worker::{Destination, Job, RowEncoder, Worker, row_ranges};
use crate::error::Result;
use crate::parallel;
use crate::plan::Plan;
use crate::quant::TensorType;
use crate::report::Silent;
use crate::source::Storage;

/// The rows that a `RowEncoder` is given at a time.
pub const GUIDED_ROWS: usize = 128;

pub struct GuidedWriter<'a> {
    pub(super) plan: &'a Plan,
    pub(super) storage: &'a dyn Storage,
    pub(super) threads: NonZeroUsize,
    /// For each of the model's tensors.
    pub(super) destinations: &'a [Vec<Destination<'a>>],
    /// Tensor and expert.
    pub(super) written: Mutex<HashSet<(usize, u64)>>,
}

impl GuidedWriter<'_> {
    /// The types that a tensor is wanted in, as far as an encoder can improve them.
    pub fn new_types(&self, tensor: usize) -> impl Iterator<Item = TensorType> {
        let source = &self.plan.model.tensors[tensor];
        let types = self.destinations[tensor].iter().map(|to| to.info.ty);
        types.filter(move |&ty| source.is_calibrated_as(ty))
    }

    /// Does nothing for a tensor without new types. Whatever is not written here is written later.
    pub fn write(&self, tensor: usize, expert: usize, encoder: &dyn RowEncoder) -> Result<()> {
        if self.new_types(tensor).next().is_none() {
            return Ok(());
        }
        let (source, expert) = (&self.plan.model.tensors[tensor], expert as u64);
        let matrix_len = source.data.len() / source.matrix_count();
        let step = GUIDED_ROWS as u64 * source.data.row_len();
        let jobs = row_ranges(expert, matrix_len, step).map(|weights| Job {
            tensor,
            expert,
            weights,
            destinations: &self.destinations[tensor],
            encoder: Some(encoder),
        });
        let new_worker = || Worker::new(self.plan, self.storage, &Silent);
        parallel::for_each(self.threads, &Vec::from_iter(jobs), new_worker, Worker::run)?;
        (self.written.lock().expect("no holder panics")).insert((tensor, expert));
        Ok(())
    }
}
