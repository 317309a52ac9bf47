//! The per-layer embeddings of Gemma 3n and Gemma 4.
//!
//! Each layer makes its own share when it needs it, since all of them together are many times the
//! size of the residual stream.

use std::f32::consts::FRAC_1_SQRT_2;

use super::{Activation, Layer};
use crate::error::Result;
use crate::matrix::Matrix;

/// The name under which a batch keeps its tokens' ordinary embeddings.
const EMBEDDED: &str = "embedded";

impl Layer<'_> {
    /// Must be called before the first layer.
    pub fn keep_for_per_layer_inputs(&mut self, embedded: &Matrix) {
        self.batch.kept.insert(EMBEDDED.into(), embedded.clone());
    }

    /// What this layer's embedding of each token adds to `states`, which gate it.
    pub fn per_layer_branch(&self, states: &Matrix) -> Result<Matrix> {
        let len = self.row_count("inp_gate")?;
        let gates = self.project("inp_gate", states, len)?;
        let gated = self.gated(&self.per_layer_inputs(len)?, gates, Activation::Gelu);
        self.norm("post_norm", &self.project("proj", &gated, self.width)?)
    }

    fn per_layer_inputs(&self, len: usize) -> Result<Matrix> {
        const PROJECTION: &str = "per_layer_model_proj.weight";
        let (shared, all_len) = (self.within(""), len.saturating_mul(self.layer_count()));
        shared.require_shape(PROJECTION, &[all_len, self.width])?;
        shared.require_shape(
            "per_layer_token_embd.weight",
            &[self.vocabulary_len(), all_len],
        )?;

        let own = self.index * len..(self.index + 1) * len;
        let mut projected =
            shared.multiply_rows(PROJECTION, &self.batch.kept[EMBEDDED], own.clone())?;
        self.scale(&mut projected, (self.width as f32).sqrt().recip());
        let mut inputs = shared.look_up("per_layer_token_embd", &self.batch.tokens, own)?;
        self.scale(&mut inputs, (len as f32).sqrt());
        self.add(&mut inputs, shared.norm("per_layer_proj_norm", &projected)?)?;
        self.scale(&mut inputs, FRAC_1_SQRT_2);
        Ok(inputs)
    }
}
