//! Attention as Gemma 3n and Gemma 4 have it: values are normalized too, and the last layers use
//! the keys and values of earlier ones.

use super::{Attention, KeysValues, Layer, Window};
use crate::error::Result;
use crate::matrix::Matrix;

/// The names under which a batch keeps keys and values: for sliding layers, then for the others.
const KEPT: [[&str; 2]; 2] = [["sliding keys", "sliding values"], ["keys", "values"]];

impl Layer<'_> {
    /// Layers from `first_sharing` on have no keys and values. Sliding ones take those from two
    /// layers before it, and the others those from the layer before it.
    pub fn attention_with_shared_keys(
        &mut self,
        inputs: &Matrix,
        attention: &Attention,
        first_sharing: usize,
    ) -> Result<Matrix> {
        let heads = attention.product.heads;
        let (mut queries, own) = if self.index < first_sharing {
            self.own_queries_keys_values(inputs, attention)?
        } else {
            let queries = self.project("attn_q", inputs, heads.queries * heads.len)?;
            (queries, self.kept_keys_values(attention)?)
        };
        if first_sharing < self.layer_count()
            && let Some(names) = (self.index + 2)
                .checked_sub(first_sharing)
                .and_then(|at| KEPT.get(at))
        {
            let rows = [own.keys.clone(), own.values.clone()];
            self.batch
                .kept
                .extend(names.map(String::from).into_iter().zip(rows));
        }
        self.prepare_heads("attn_q_norm", &mut queries, attention)?;
        let mixed = self.attend(queries, own, &attention.product);
        self.project(attention.output, &mixed, self.width)
    }

    fn own_queries_keys_values(
        &self,
        inputs: &Matrix,
        attention: &Attention,
    ) -> Result<(Matrix, KeysValues)> {
        let heads = attention.product.heads;
        let [q, k, v] = [
            ("attn_q", heads.queries * heads.len),
            ("attn_k", heads.keys * heads.len),
            ("attn_v", heads.keys * heads.len),
        ];
        let [queries, mut keys, mut values] = if self.has("attn_v") {
            self.project_each([q, k, v], inputs)?
        } else {
            let [queries, keys] = self.project_each([q, k], inputs)?;
            [queries, keys.clone(), keys]
        };
        self.prepare_heads("attn_k_norm", &mut keys, attention)?;
        self.unweighted_norm(&mut values, heads.len);
        Ok((queries, KeysValues { keys, values }))
    }

    fn kept_keys_values(&self, attention: &Attention) -> Result<KeysValues> {
        // Files hold these even where nothing uses them.
        for unused in ["attn_k", "attn_v", "attn_k_norm"] {
            self.has(unused);
        }
        let (heads, window) = (attention.product.heads, attention.product.window);
        let kept = KEPT[usize::from(window == Window::All)].map(|name| self.batch.kept.get(name));
        match kept {
            [Some(keys), Some(values)] if keys.row_len == heads.keys * heads.len => {
                Ok(KeysValues {
                    keys: keys.clone(),
                    values: values.clone(),
                })
            }
            _ => Err(self.keys.bad("attention.shared_kv_layers")),
        }
    }
}
