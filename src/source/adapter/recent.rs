//! Keeps the factors that are in use in memory, since every range of a weight needs them whole.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use crate::error::Result;
use crate::source::tensor::{Computed, Reader, Stored, Tensor};

/// Threads work on neighbouring tensors, so only a few are in use at a time.
const KEPT_FACTORS: usize = 16;

/// The factors of one adapter that were used last, the latest first.
#[derive(Clone, Debug, Default)]
pub struct Recent(Arc<Mutex<VecDeque<Arc<Loaded>>>>);

#[derive(Debug)]
pub struct Loaded {
    of: Tensor,
    pub values: Vec<f32>,
}

impl Recent {
    pub fn load(&self, reader: &mut Reader, factor: &Tensor) -> Result<Arc<Loaded>> {
        let lock = || self.0.lock().expect("no holder panics");
        let mut recent = lock();
        if let Some(index) = recent.iter().position(|loaded| loaded.of.is(factor)) {
            recent.make_contiguous()[..=index].rotate_right(1);
            return Ok(recent[0].clone());
        }
        drop(recent);
        let mut values = vec![0.0; factor.len() as usize];
        reader.read(factor, 0, &mut values)?;
        let of = factor.clone();
        let loaded = Arc::new(Loaded { of, values });
        let mut recent = lock();
        recent.truncate(KEPT_FACTORS - 1);
        recent.push_front(loaded.clone());
        Ok(loaded)
    }

    /// The same values, read from the file at once. An expert's share of a factor may be scattered
    /// all over it, or end within a quantized block.
    pub fn read_whole(&self, factor: &Tensor) -> Tensor {
        factor.recomputed(ReadWhole {
            factor: factor.clone(),
            recent: self.clone(),
        })
    }
}

#[derive(Debug)]
struct ReadWhole {
    factor: Tensor,
    recent: Recent,
}

impl Computed for ReadWhole {
    fn read(&self, reader: &mut Reader, start: u64, out: &mut [f32]) -> Result<()> {
        let loaded = self.recent.load(reader, &self.factor)?;
        out.copy_from_slice(&loaded.values[start as usize..][..out.len()]);
        Ok(())
    }

    fn origin(&self) -> Option<&Stored> {
        self.factor.origin()
    }
}
