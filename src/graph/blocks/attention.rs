//! Self-attention with grouped keys, from a layer's normalized inputs to its output.

use std::iter::repeat_n;

use super::dot_product::{DotProduct, Heads};
use super::{Activation, KeysValues, Layer, Rope, Scope, Window};
use crate::error::Result;
use crate::matrix::Matrix;

const PATTERN: &str = "attention.sliding_window_pattern";

/// A graph starts from `Attention::new`, and sets the fields in which its model differs.
pub struct Attention {
    pub product: DotProduct,
    pub rope: Option<Rope>,
    pub qk_norm: QkNorm,
    pub temperature: Option<Temperature>,
    pub gate: Gate,
    /// Queries, keys and values are held within this, as they leave their matrices.
    pub clamp: Option<f32>,
    /// The stem of a norm before the last matrix.
    pub output_norm: Option<&'static str>,
    /// Of a head's values.
    pub value_len: usize,
    /// Whether an indexer chooses the blocks of tokens that each group of heads sees.
    pub chooses_blocks: bool,
    /// The stem of the last matrix.
    pub output: &'static str,
}

#[derive(Clone, Copy, PartialEq)]
pub enum QkNorm {
    None,
    PerHead,
    /// Over all of a token's heads together.
    Whole,
    /// Of each head, after the rope.
    Unweighted,
    /// The same, with weights.
    AfterRope,
    /// A layer norm of each head, whatever the model's other norms are.
    CentredPerHead,
}

/// Queries grow with the logarithm of their position, counted in steps of `len`.
#[derive(Clone, Copy)]
pub struct Temperature {
    pub scale: f32,
    pub len: usize,
    pub offset: usize,
}

/// Where the gates on the heads' results come from. They are sigmoids unless stated.
#[derive(Clone, Copy, PartialEq)]
pub enum Gate {
    None,
    /// From `attn_gate`.
    Separate,
    /// Each head of `attn_q` is followed by its gate.
    WithQueries,
    /// From `attn_gate`, which has a row for each head or else for each value.
    ByHead(Activation),
}

impl Attention {
    pub fn new(scope: &Scope, rope: Option<Rope>) -> Result<Self> {
        let keys = scope.keys;
        let count = |key| keys.in_layer(key, scope.index).filter(|&count| count > 0);
        let queries = count("attention.head_count").unwrap_or(0);
        let key_heads = count("attention.head_count_kv").unwrap_or(queries);
        let len = (keys.count("attention.key_length")).or(scope.width.checked_div(queries));
        let fits = queries > 0 && queries.is_multiple_of(key_heads);
        let Some(len) = len.filter(|&len| fits && len > 0) else {
            return Err(keys.bad("attention.head_count"));
        };
        Ok(Self {
            product: DotProduct {
                heads: Heads {
                    queries,
                    keys: key_heads,
                    len,
                },
                scale: (len as f32).sqrt().recip(),
                is_causal: scope.is_causal(),
                window: Window::All,
                softcap: None,
                sinks: None,
                bias: None,
            },
            rope,
            qk_norm: QkNorm::None,
            temperature: None,
            gate: Gate::None,
            clamp: None,
            output_norm: None,
            value_len: len,
            chooses_blocks: false,
            output: "attn_output",
        })
    }

    /// For the architectures that read the key for a clamp.
    pub fn clamped(scope: &Scope, rope: Option<Rope>) -> Result<Self> {
        Ok(Self {
            clamp: scope.keys.positive("attention.clamp_kqv"),
            ..Self::new(scope, rope)?
        })
    }
}

impl Scope<'_> {
    /// Whether the layer has a window. Unless a key says otherwise, all but the last of each
    /// `period` layers do.
    pub fn is_sliding(&self, period: usize) -> bool {
        let listed = self.keys.item(PATTERN, self.index).map(|flag| flag != 0);
        listed.unwrap_or(!self.ends_period(self.keys.integer(PATTERN).unwrap_or(period)))
    }

    /// As `is_sliding`, where it is the first of each `period` layers that has no window.
    pub fn is_sliding_after_first(&self, period: usize) -> bool {
        let listed = self.keys.item(PATTERN, self.index).map(|flag| flag != 0);
        let period = self.keys.integer(PATTERN).unwrap_or(period);
        listed.unwrap_or(self.index.checked_rem(period) != Some(0))
    }

    /// The file's sliding window, if it has one and `is_sliding(period)`.
    pub fn sliding_window(&self, period: usize) -> Option<Window> {
        let len = self.keys.count("attention.sliding_window");
        len.filter(|_| self.is_sliding(period)).map(Window::Sliding)
    }
}

impl Layer<'_> {
    pub fn attention(&mut self, inputs: &Matrix, attention: &Attention) -> Result<Matrix> {
        let Heads { queries, len, .. } = attention.product.heads;
        let (mut all_queries, mut own) = self.queries_keys_values(inputs, attention)?;
        if let Some(limit) = attention.clamp {
            for matrix in [&mut all_queries, &mut own.keys, &mut own.values] {
                (matrix.values.iter_mut()).for_each(|x| *x = x.clamp(-limit, limit));
            }
        }
        let gates = match attention.gate {
            Gate::None => None,
            Gate::Separate => Some(self.project("attn_gate", inputs, queries * len)?),
            Gate::ByHead(_) => Some(self.gates_by_head(inputs, queries, len)?),
            Gate::WithQueries => {
                let gates = all_queries.head_columns(2 * len, len..2 * len);
                all_queries = all_queries.head_columns(2 * len, 0..len);
                Some(gates)
            }
        };
        self.prepare_heads("attn_q_norm", &mut all_queries, attention)?;
        self.prepare_heads("attn_k_norm", &mut own.keys, attention)?;
        self.apply_temperature(&mut all_queries, attention.temperature);
        let mut mixed = match attention.chooses_blocks {
            true => self.attend_to_blocks(inputs, &all_queries, &own, attention)?,
            false => self.attend(all_queries, own, &attention.product),
        };
        if let Some(gates) = gates {
            let activation = match attention.gate {
                Gate::ByHead(activation) => activation,
                _ => Activation::Sigmoid,
            };
            mixed = self.gated(&mixed, gates, activation);
        }
        if let Some(stem) = attention.output_norm {
            mixed = self.norm(stem, &mixed)?;
        }
        self.project(attention.output, &mixed, self.width)
    }

    /// A gate for each value of each head.
    fn gates_by_head(&self, inputs: &Matrix, heads: usize, len: usize) -> Result<Matrix> {
        if self.row_count("attn_gate")? != heads {
            return self.project("attn_gate", inputs, heads * len);
        }
        let gates = self.project("attn_gate", inputs, heads)?.values;
        let repeated = gates.into_iter().flat_map(|gate| repeat_n(gate, len));
        Ok(Matrix {
            row_len: heads * len,
            values: repeated.collect(),
        })
    }

    /// Over the batch's own keys and values, and those in the cache, to which they are added.
    pub(super) fn attend(
        &mut self,
        queries: Matrix,
        own: KeysValues,
        product: &DotProduct,
    ) -> Matrix {
        let (place, threads) = (
            (self.batch.sequence_len, self.batch.first_position),
            self.threads,
        );
        product.attend(&queries, self.with_cached(&own), place, threads)
    }

    pub(super) fn with_cached<'b>(&'b mut self, own: &'b KeysValues) -> &'b KeysValues {
        self.cache.as_mut().map_or(own, |cache| {
            cache.attention.append(own);
            &cache.attention
        })
    }

    /// The norm and rope of queries, or of keys.
    pub(super) fn prepare_heads(
        &self,
        norm: &str,
        heads: &mut Matrix,
        attention: &Attention,
    ) -> Result<()> {
        let len = attention.product.heads.len;
        match attention.qk_norm {
            QkNorm::PerHead => self.norm_heads(norm, heads, len)?,
            QkNorm::Whole => self.norm_heads(norm, heads, heads.row_len)?,
            QkNorm::CentredPerHead => self.layer_norm_heads(norm, heads, len)?,
            QkNorm::None | QkNorm::Unweighted | QkNorm::AfterRope => {}
        }
        if let Some(rope) = &attention.rope {
            self.rotate(rope, heads, len, 0)?;
        }
        match attention.qk_norm {
            QkNorm::Unweighted => self.unweighted_norm(heads, len),
            QkNorm::AfterRope => self.norm_heads(norm, heads, len)?,
            _ => {}
        }
        Ok(())
    }

    pub(super) fn apply_temperature(&self, queries: &mut Matrix, temperature: Option<Temperature>) {
        let (Some(Temperature { scale, len, offset }), batch) = (temperature, &*self.batch) else {
            return;
        };
        queries.change_rows(self.threads, |token, row| {
            let steps = (batch.position(token) + offset) / len;
            let factor = 1.0 + scale * (steps as f32).ln_1p();
            row.iter_mut().for_each(|x| *x *= factor);
        });
    }

    fn queries_keys_values(
        &self,
        inputs: &Matrix,
        attention: &Attention,
    ) -> Result<(Matrix, KeysValues)> {
        let heads = attention.product.heads;
        let copies = 1 + usize::from(attention.gate == Gate::WithQueries);
        let (query_len, key_len) = (copies * heads.queries * heads.len, heads.keys * heads.len);
        let value_len = heads.keys * attention.value_len;
        let [queries, keys, values] = if self.has("attn_qkv") {
            let all = self.project("attn_qkv", inputs, query_len + key_len + value_len)?;
            all.split([query_len, key_len, value_len])
        } else {
            let matrices = [
                ("attn_q", query_len),
                ("attn_k", key_len),
                ("attn_v", value_len),
            ];
            self.project_each(matrices, inputs)?
        };
        Ok((queries, KeysValues { keys, values }))
    }
}
