//! The checks that need a tensor's values, and so cannot be made from the headers.

use indexmap::IndexMap;

use super::schema::WhenTied;
use crate::error::{Error, Result};
use crate::report::Reporter;
use crate::source::{Reader, Storage, Tensor};

const SAMPLED_BATCHES: usize = 8;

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

    pub fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// Reads the guarded tensors, and removes from `tensors` a head that the runtime can share.
    pub fn check(
        &self,
        tensors: &mut IndexMap<String, Tensor>,
        storage: &dyn Storage,
        thoroughness: Thoroughness,
        reporter: &dyn Reporter,
    ) -> Result<()> {
        let mut reader = Reader::new(storage);
        for guard in &self.0 {
            match guard {
                Guard::Zero(dropped) => {
                    if !equal(&mut reader, [dropped, &dropped.zeroed()], thoroughness)? {
                        return Err(refusal(&reader, dropped, "is not zero"));
                    }
                }
                Guard::Equal(dropped, kept) => {
                    if !equal(&mut reader, [dropped, kept], thoroughness)? {
                        let fault = format!("differs from {}", name_of(kept));
                        return Err(refusal(&reader, dropped, &fault));
                    }
                }
                Guard::TiedHead {
                    name,
                    head,
                    embedding,
                    when_tied,
                } => {
                    if !equal(&mut reader, [head, embedding], thoroughness)? {
                        reporter.warn(&format!(
                            "config.json ties {} to the embedding, but they differ; keeping both",
                            name_of(head)
                        ));
                    } else if *when_tied == WhenTied::Omit {
                        tensors.shift_remove(name);
                    }
                }
            }
        }
        Ok(())
    }
}

fn refusal(reader: &Reader, dropped: &Tensor, fault: &str) -> Error {
    let subject = dropped.origin().map(|stored| reader.describe(stored));
    Error::invalid(
        subject.unwrap_or_default(),
        format!("it {fault}, and llama.cpp has no place for it in this architecture"),
        "No GGUF file can compute this model. Use a variant without that weight.",
    )
}

fn name_of(tensor: &Tensor) -> &str {
    tensor
        .origin()
        .map_or("a generated tensor", |stored| &stored.name)
}

fn equal(reader: &mut Reader, pair: [&Tensor; 2], thoroughness: Thoroughness) -> Result<bool> {
    // From the end, where the rows of added tokens are.
    let batches = pair[0].batches().rev();
    let step = match thoroughness {
        Thoroughness::Whole => 1,
        Thoroughness::Sampled => batches.len().div_ceil(SAMPLED_BATCHES),
    };
    reader.are_equal(pair, batches.step_by(step))
}
