//! Multi-head latent attention, as DeepSeek has it.
//!
//! All heads share one short latent vector for each token. `attn_k_b` takes a head's queries into
//! that space, and `attn_v_b` takes its results out again, so no full keys or values are made.

use super::dot_product::{Choice, DotProduct, Heads};
use super::indexer::listed;
use super::{KeysValues, Layer, Rope, Scope, Temperature, Window};
use crate::error::Result;
use crate::graph::names::Slice;
use crate::matrix::Matrix;

pub struct LatentAttention {
    pub rope: Option<Rope>,
    /// Multiplies the usual scale of the scores.
    pub gain: f32,
    pub temperature: Option<Temperature>,
    /// The rope of the indexer, if there is one to choose the tokens that each token sees.
    pub indexer: Option<Rope>,
    /// Whether it takes the choice of an earlier layer instead.
    pub shares_indexer: bool,
}

impl LatentAttention {
    pub fn new(rope: Option<Rope>) -> Self {
        Self {
            rope,
            gain: 1.0,
            temperature: None,
            indexer: None,
            shares_indexer: false,
        }
    }
}

#[derive(Clone, Copy)]
struct Sizes {
    heads: usize,
    /// The values of a query's head that do not turn, and those after them that do.
    plain_len: usize,
    rotary_len: usize,
    latent_len: usize,
    value_len: usize,
}

impl Sizes {
    fn new(scope: &Scope) -> Result<Self> {
        let keys = scope.keys;
        let Some(key_len) = keys.count("attention.key_length_mla") else {
            return Err(scope.unsupported("latent attention in its older layout, with attn_kv_b"));
        };
        let rotary_len = keys
            .count("rope.dimension_count")
            .filter(|&len| len < key_len);
        let rotary_len = rotary_len.ok_or_else(|| keys.bad("rope.dimension_count"))?;
        Ok(Self {
            heads: keys.required("attention.head_count")?,
            plain_len: key_len - rotary_len,
            rotary_len,
            latent_len: keys.required("attention.kv_lora_rank")?,
            value_len: keys.required("attention.value_length_mla")?,
        })
    }

    fn query_len(self) -> usize {
        self.plain_len + self.rotary_len
    }
}

impl Layer<'_> {
    pub fn latent_attention(
        &mut self,
        inputs: &Matrix,
        attention: &LatentAttention,
    ) -> Result<Matrix> {
        let (scope, sizes) = (self.scope, Sizes::new(self)?);
        let [mut queries, short_queries, compressed] =
            self.queries_and_compressed(inputs, sizes)?;
        let [latent, mut rotary] = compressed.split([sizes.latent_len, sizes.rotary_len]);
        if let Some(rope) = &attention.rope {
            self.rotate(rope, &mut queries, sizes.query_len(), sizes.plain_len)?;
            self.rotate(rope, &mut rotary, sizes.rotary_len, 0)?;
        }
        let chosen = match &attention.indexer {
            _ if attention.shares_indexer => self.earlier_choice(),
            Some(rope) => self.choose_tokens(inputs, &short_queries, rope)?,
            None => None,
        };
        let choice =
            (chosen.as_ref()).map(|chosen| move |token: usize, _: usize| listed(chosen.row(token)));
        let choice = choice.as_ref().map(|choice| choice as Choice);
        let values = self.norm("attn_kv_a_norm", &latent)?;
        let keys = Matrix::side_by_side(&[&values, &rotary]);
        // A factor of each token's own, kept apart so that calibration sees the inputs without it.
        let mut factors = Matrix::zeros(inputs.row_count(), 1);
        factors.values.fill(1.0);
        self.apply_temperature(&mut factors, attention.temperature);

        let product = DotProduct {
            heads: Heads {
                queries: 1,
                keys: 1,
                len: keys.row_len,
            },
            scale: attention.gain / (sizes.query_len() as f32).sqrt(),
            is_causal: self.is_causal(),
            window: Window::All,
            softcap: None,
            sinks: None,
            bias: None,
        };
        let place = (self.batch.sequence_len, self.batch.first_position);
        let own = KeysValues { keys, values };
        let seen = self.with_cached(&own);
        let of_head = |head: &Scope, index: usize| {
            let columns = index * sizes.query_len()..(index + 1) * sizes.query_len();
            let [plain, rotary] = queries
                .columns(columns)
                .split([sizes.plain_len, sizes.rotary_len]);
            let absorbed = head.project("attn_k_b", &plain, sizes.latent_len)?;
            let mut queries = Matrix::side_by_side(&[&absorbed, &rotary]);
            queries.scale_rows(&factors.values);
            let mixed = product.attend_to_chosen(&queries, seen, choice, place, head.threads);
            head.project("attn_v_b", &mixed, sizes.value_len)
        };
        let mut results = Vec::new();
        let heads = Vec::from_iter((0..sizes.heads).map(Slice::Head));
        scope.for_each_slice(
            &heads,
            sizes.heads,
            sizes.latent_len,
            of_head,
            |_, mixed| {
                results.push(mixed);
            },
        )?;
        let mixed = Matrix::side_by_side(&Vec::from_iter(&results));
        scope.project("attn_output", &mixed, scope.width)
    }

    /// Between them are the short queries from which the whole ones are made, if there are any.
    fn queries_and_compressed(&self, inputs: &Matrix, sizes: Sizes) -> Result<[Matrix; 3]> {
        let compression = ("attn_kv_a_mqa", sizes.latent_len + sizes.rotary_len);
        let len = sizes.heads * sizes.query_len();
        if self.has("attn_q") {
            let [queries, compressed] =
                self.project_each([("attn_q", len), compression], inputs)?;
            return Ok([queries, Matrix::default(), compressed]);
        }
        let rank = self.keys.required("attention.q_lora_rank")?;
        let [short, compressed] = self.project_each([("attn_q_a", rank), compression], inputs)?;
        let short = self.norm("attn_q_a_norm", &short)?;
        Ok([self.project("attn_q_b", &short, len)?, short, compressed])
    }
}
