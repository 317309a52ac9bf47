//! The decisions that headers cannot make: they depend on a tensor's values.

use indexmap::IndexMap;

use super::schema::WhenTied;
use crate::error::{Error, Result};
use crate::report::Reporter;
use crate::source::{Reader, Storage, Tensor};

const CHUNK_LEN: u64 = 1 << 16;
const SAMPLE_CHUNKS: u64 = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum Thoroughness {
    Whole,
    /// For when the weights have not been downloaded.
    Sampled,
}

pub(super) enum Guard {
    /// A dropped tensor must hold zeros.
    Zero(Tensor),
    /// A dropped tensor must equal a kept one.
    Equal(Tensor, Tensor),
    /// The config ties the head to the embedding, but the head is stored too.
    TiedHead {
        name: String,
        head: Tensor,
        embedding: Tensor,
        when_tied: WhenTied,
    },
}

#[derive(Default)]
pub struct Guards(Vec<Guard>);

impl Guards {
    pub(super) fn push(&mut self, guard: Guard) {
        self.0.push(guard);
    }

    /// Reads the guarded tensors, and removes from `tensors` a head that the runtime can share.
    pub fn settle(
        &self,
        tensors: &mut IndexMap<String, Tensor>,
        storage: &dyn Storage,
        thoroughness: Thoroughness,
        reporter: &dyn Reporter,
    ) -> Result<()> {
        let mut reader = Reader::new(storage);
        for guard in &self.0 {
            let (dropped, fault) = match guard {
                Guard::Zero(tensor) if !equal(&mut reader, tensor, None, thoroughness)? => {
                    (tensor, "is not zero".into())
                }
                Guard::Equal(tensor, kept)
                    if !equal(&mut reader, tensor, Some(kept), thoroughness)? =>
                {
                    (tensor, format!("differs from {}", name_of(kept)))
                }
                Guard::TiedHead {
                    name,
                    head,
                    embedding,
                    when_tied,
                } => {
                    if !equal(&mut reader, head, Some(embedding), thoroughness)? {
                        reporter.warn(&format!(
                            "config.json ties {} to the embedding, but they differ; keeping both",
                            name_of(head)
                        ));
                    } else if *when_tied == WhenTied::Omit {
                        tensors.shift_remove(name);
                    }
                    continue;
                }
                _ => continue,
            };
            return Err(Error::invalid(
                dropped
                    .origin()
                    .map(|stored| reader.describe(stored))
                    .unwrap_or_default(),
                format!("it {fault}, and llama.cpp has no place for it in this architecture"),
                "No GGUF file can compute this model. Use a variant without that weight.",
            ));
        }
        Ok(())
    }
}

fn name_of(tensor: &Tensor) -> &str {
    tensor
        .origin()
        .map_or("a generated tensor", |stored| &stored.name)
}

/// Compares with zeros if there is no `other`.
fn equal(
    reader: &mut Reader,
    tensor: &Tensor,
    other: Option<&Tensor>,
    thoroughness: Thoroughness,
) -> Result<bool> {
    if other.is_some_and(|other| other.shape() != tensor.shape()) {
        return Ok(false);
    }
    let chunks = tensor.len().div_ceil(CHUNK_LEN);
    let step = match thoroughness {
        Thoroughness::Whole => 1,
        Thoroughness::Sampled => chunks.div_ceil(SAMPLE_CHUNKS),
    };
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    // From the end, where the rows of added tokens are.
    for chunk in (0..chunks).rev().step_by(step as usize) {
        let start = chunk * CHUNK_LEN;
        let len = CHUNK_LEN.min(tensor.len() - start) as usize;
        ours.resize(len, 0.0);
        theirs.resize(len, 0.0);
        reader.read(tensor, start, &mut ours)?;
        if let Some(other) = other {
            reader.read(other, start, &mut theirs)?;
        }
        if ours != theirs {
            return Ok(false);
        }
    }
    Ok(true)
}
