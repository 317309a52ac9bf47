//! A decoder's attention to its encoder's output.

use super::{Attention, ENCODED, KeysValues, Layer};
use crate::error::Result;
use crate::matrix::Matrix;

impl Layer<'_> {
    pub fn cross_attention(&mut self, inputs: &Matrix, attention: Attention) -> Result<Matrix> {
        let (scope, mut product) = (self.scope, attention.product);
        product.is_causal = false;
        let heads = product.heads;
        let mut uncached = KeysValues::default();
        let seen = (self.cache.as_mut()).map_or(&mut uncached, |cache| &mut cache.cross_attention);
        // A batch has the encoder's output only at first. After that the cache has its keys and values.
        if let Some(encoded) = self.batch.kept.get(ENCODED) {
            let matrices =
                ["cross_attn_k", "cross_attn_v"].map(|stem| (stem, heads.keys * heads.len));
            let [keys, values] = scope.project_each(matrices, encoded)?;
            *seen = KeysValues { keys, values };
        }
        let queries = scope.project("cross_attn_q", inputs, heads.queries * heads.len)?;
        let mixed = product.attend(&queries, seen, (self.batch.sequence_len, 0), scope.threads);
        scope.project("cross_attn_o", &mixed, scope.width)
    }
}
