//! One decoder for every covered family, in f32 on the CPU.
//!
//! A whole batch goes through one matrix at a time, and weights are decoded in strips as they are
//! needed. So memory holds the batch's activations, and nothing of the model's size.

mod attention;
mod cost;
mod decoder;
mod experts;
mod family;
mod feed_forward;
mod inventory;
mod keys;
mod names;
mod operations;
mod refusals;
mod rope;
#[cfg(test)]
mod tests;
mod weights;

use std::num::NonZeroUsize;

pub use attention::Past;
pub use cost::Cost;
pub use decoder::Decoder;
pub use names::{EMBEDDING, MatrixName};
pub use weights::{StoredWeights, Weights};

use crate::error::{Error, Result};
use crate::matrix::Matrix;
use crate::quant;
use crate::tokenizer::TokenId;
use crate::vector::add_scaled;
use names::{POSITIONS, layer_weight};

/// Is shown each input, a row for each token, with the matrices that are about to multiply it.
pub type Observer<'a> = &'a (dyn Fn(&Matrix, &[MatrixName]) -> Result<()> + Sync);

/// A batch's states have a row for each token. Its sequences are of one length, and follow each other.
#[derive(Clone, Copy)]
pub struct Pass<'a> {
    pub decoder: &'a Decoder,
    pub weights: &'a dyn Weights,
    pub threads: NonZeroUsize,
    pub observer: Option<Observer<'a>>,
}

impl Pass<'_> {
    /// The states that the head reads. `after_layer` is for showing progress.
    pub fn run(
        &self,
        tokens: &[TokenId],
        sequence_len: usize,
        after_layer: &dyn Fn(),
    ) -> Result<Matrix> {
        let mut states = self.embed(tokens, sequence_len, 0)?;
        for layer in 0..self.decoder.layer_count {
            self.layer(layer, &mut states, sequence_len, None)?;
            after_layer();
        }
        self.finish(&states)
    }

    /// As `run`, for more tokens of the one sequence that `past` remembers. It starts out empty.
    pub fn extend(&self, tokens: &[TokenId], past: &mut Vec<Past>) -> Result<Matrix> {
        self.extend_with_progress(tokens, past, &|| ())
    }

    pub fn extend_with_progress(
        &self,
        tokens: &[TokenId],
        past: &mut Vec<Past>,
        after_layer: &dyn Fn(),
    ) -> Result<Matrix> {
        let mut states = self.embed(tokens, tokens.len(), past.first().map_or(0, Past::len))?;
        for layer in 0..self.decoder.layer_count {
            past.resize_with(past.len().max(layer + 1), Past::default);
            self.layer(layer, &mut states, tokens.len(), Some(&mut past[layer]))?;
            after_layer();
        }
        self.finish(&states)
    }

    pub fn embed(
        &self,
        tokens: &[TokenId],
        sequence_len: usize,
        first_position: usize,
    ) -> Result<Matrix> {
        let (width, family) = (self.decoder.width, self.decoder.family);
        let look_up = |table: &str, index: usize, row: &mut [f32]| match self.weights.shape(table) {
            Some(&[rows, len]) if (index as u64) < rows && len == width as u64 => {
                self.weights.read(table, (index * width) as u64, row)
            }
            _ => Err(self.bad_tensor(table)),
        };
        let scale = if family.scales_embedding {
            (width as f32).sqrt()
        } else {
            1.0
        };
        let (mut states, mut entry) = (Matrix::zeros(tokens.len(), width), vec![0.0; width]);
        for (index, &token) in tokens.iter().enumerate() {
            look_up(EMBEDDING, token as usize, &mut entry)?;
            add_scaled(states.row_mut(index), &entry, scale);
            if family.pairing.is_none() {
                look_up(POSITIONS, first_position + index % sequence_len, &mut entry)?;
                add_scaled(states.row_mut(index), &entry, 1.0);
            }
        }
        self.require_finite(&states, "the embedding")?;
        Ok(states)
    }

    pub fn layer(
        &self,
        layer: usize,
        states: &mut Matrix,
        sequence_len: usize,
        past: Option<&mut Past>,
    ) -> Result<()> {
        let name = |stem: &str| layer_weight(layer, stem);
        let add = |states: &mut Matrix, mut change: Matrix, norm: &str| {
            self.normalize_if_present(&name(norm), &mut change, self.decoder.width)?;
            states.add(&change, self.threads);
            self.require_finite(states, &format!("layer {layer}"))
        };
        let mut inputs = self.normalized(&name("attn_norm"), states)?;
        let attended = self.attention(layer, &inputs, sequence_len, past)?;
        add(states, attended, "post_attention_norm")?;
        if !self.decoder.family.parallel_parts {
            inputs = self.normalized(&name("ffn_norm"), states)?;
        }
        add(states, self.feed_forward(layer, &inputs)?, "post_ffw_norm")
    }

    /// From the last layer's states to those that the head reads.
    pub fn finish(&self, states: &Matrix) -> Result<Matrix> {
        let states = self.normalized("output_norm.weight", states)?;
        self.announce(&states, &[MatrixName::whole(self.decoder.head.into())])?;
        Ok(states)
    }

    /// A row of logits for each row of finished states. Rows are long: take a few hundred at a time.
    pub fn logits(&self, states: &Matrix) -> Result<Matrix> {
        let Decoder {
            head,
            vocabulary_len,
            logit_scale,
            logit_cap,
            ..
        } = *self.decoder;
        let mut logits = self.project(&MatrixName::whole(head.into()), states, vocabulary_len)?;
        logits.change_rows(self.threads, |_, row| match logit_cap {
            Some(cap) => row
                .iter_mut()
                .for_each(|x| *x = cap * (*x * logit_scale / cap).tanh()),
            None => row.iter_mut().for_each(|x| *x *= logit_scale),
        });
        self.require_finite(&logits, "the head")?;
        Ok(logits)
    }

    fn require_finite(&self, states: &Matrix, place: &str) -> Result<()> {
        if quant::all_finite(&states.values) {
            return Ok(());
        }
        Err(Error::invalid(
            &self.decoder.label,
            format!("running it gives NaN or infinity in {place}"),
            "The weights are damaged. Download them again, or use an earlier checkpoint.",
        ))
    }
}
