//! Latent attention that makes whole keys and values from each token's latent vector, by `attn_kv_b`.

use super::{Attention, KeysValues, Layer, Rope};
use crate::error::Result;
use crate::matrix::Matrix;

impl Layer<'_> {
    pub fn expanded_latent_attention(&mut self, inputs: &Matrix, rope: &Rope) -> Result<Matrix> {
        let (keys, mut product) = (self.keys, Attention::new(self, None)?.product);
        let (heads, key_len) = (product.heads.queries, product.heads.len);
        product.heads.keys = heads;
        let rotary_len = rope.len.filter(|&len| len < key_len);
        let rotary_len = rotary_len.ok_or_else(|| keys.bad("rope.dimension_count"))?;
        let plain_len = key_len - rotary_len;
        let value_len = keys.count("attention.value_length");
        let expanded_len = plain_len + value_len.unwrap_or(self.width.div_ceil(heads));
        let latent_len = keys.required("attention.kv_lora_rank")?;

        let compresses_queries = !self.has("attn_q");
        let first = match compresses_queries {
            true => ("attn_q_a", keys.required("attention.q_lora_rank")?),
            false => ("attn_q", heads * key_len),
        };
        let matrices = [first, ("attn_kv_a_mqa", latent_len + rotary_len)];
        let [mut queries, compressed] = self.project_each(matrices, inputs)?;
        if compresses_queries {
            let short = self.norm("attn_q_a_norm", &queries)?;
            queries = self.project("attn_q_b", &short, heads * key_len)?;
        }
        self.rotate(rope, &mut queries, key_len, plain_len)?;
        let [latent, mut rotary] = compressed.split([latent_len, rotary_len]);
        self.rotate(rope, &mut rotary, rotary_len, 0)?;
        let latent = self.norm("attn_kv_a_norm", &latent)?;
        let expanded = self.project("attn_kv_b", &latent, heads * expanded_len)?;

        // All heads share the part of a key that turns.
        let mut whole_keys = Matrix::zeros(inputs.row_count(), heads * key_len);
        whole_keys.change_rows(self.threads, |token, row| {
            let own = expanded.row(token).chunks(expanded_len);
            for (key, own) in row.chunks_mut(key_len).zip(own) {
                key[..plain_len].copy_from_slice(&own[..plain_len]);
                key[plain_len..].copy_from_slice(rotary.row(token));
            }
        });
        let own = KeysValues {
            keys: whole_keys,
            values: expanded.head_columns(expanded_len, plain_len..expanded_len),
        };
        let mixed = self.attend(queries, own, &product);
        self.project("attn_output", &mixed, self.width)
    }
}
