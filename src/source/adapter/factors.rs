//! Factors under GGUF's names and in GGUF's layout: added to a model, or written as an adapter.

use std::sync::Arc;

use indexmap::IndexMap;

use super::recent::Recent;
use super::sum::{Sum, Term, nth_matrix};
use super::values::Detached;
use crate::error::{Error, Result, abridged};
use crate::source::{OpenFiles, ShapeError, Tensor};

pub const MERGE_INSTEAD: &str = "Leave out --lora-only, to merge the adapter into the model.";
/// The runtime looks up a token's row in its `lora_a`, so its factors are the other way round.
pub const EMBEDDING: &str = crate::gguf::TOKEN_EMBEDDING;
/// The tensors that llama.cpp applies an adapter to. It loads factors for others, and ignores them.
const ADAPTABLE: &str = "token_embd output attn_q attn_k attn_v attn_qkv attn_output attn_o \
    attn_gate cross_attn_q cross_attn_k cross_attn_v cross_attn_o ffn_gate ffn_up ffn_down \
    ffn_gate_inp ffn_gate_exps ffn_up_exps ffn_gate_up_exps ffn_down_exps ffn_gate_shexp \
    ffn_up_shexp ffn_down_shexp ffn_gate_inp_shexp ssm_in ssm_out ssm_x ssm_dt ssm_ba ssm_alpha \
    ssm_beta in_proj out_proj";
/// Those among them that it ignores in one architecture.
const UNADAPTABLE: &[(&str, &str)] = &[
    ("deepseek2", "output attn_q attn_k attn_v"),
    ("deepseek32", "output"),
    ("deepseek4", "output"),
    ("glm-dsa", "output"),
    (
        "kimi-linear",
        "output attn_q attn_k attn_v attn_output ssm_beta",
    ),
    ("mistral4", "output attn_q"),
];
/// Gemma 4 scales each expert's output, and recent builds leave an adapter's share of it unscaled.
const MISAPPLIED: &[(&str, &str)] = &[("gemma4", "ffn_down_exps")];

/// By tensor. A pair is rows by rank, with its scale multiplied in, and columns by rank. For a
/// stack of experts, both are stacks.
#[derive(Default)]
pub struct Factors(IndexMap<String, Vec<[Tensor; 2]>>);

impl Factors {
    pub(super) fn push(&mut self, name: &str, pair: [Tensor; 2]) {
        self.0.entry(name.into()).or_default().push(pair);
    }

    pub fn changes(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// Makes them independent of the storage of the model that they are used with.
    pub fn reading_from(mut self, storage: &Arc<OpenFiles>) -> Self {
        for factor in self.0.values_mut().flatten().flatten() {
            *factor = Detached::wrap(factor, storage);
        }
        self
    }

    /// Adds the products to the tensors that they are for.
    pub fn add_to<'a>(&self, tensors: impl Iterator<Item = (&'a str, &'a mut Tensor)>) {
        // One for each adapter.
        let most_pairs = self.0.values().map(Vec::len).max().unwrap_or(0);
        let caches = Vec::from_iter((0..most_pairs).map(|_| Recent::default()));
        for (name, tensor) in tensors {
            let mut sum = Sum::over(tensor);
            let pairs = self.0.get(name).into_iter().flatten();
            for ([by_row, by_column], recent) in pairs.zip(&caches) {
                let factors = [by_row, &by_column.transposed()].map(|all| recent.read_whole(all));
                for (index, terms) in (0..).zip(&mut sum.terms) {
                    let [left, right] = (factors.each_ref())
                        .map(|all| nth_matrix(all, index).expect("the shapes were checked"));
                    terms.push(Term {
                        left,
                        right,
                        scale: 1.0,
                        recent: recent.clone(),
                    });
                }
            }
            *tensor = sum.tensor();
        }
    }

    /// `NAME.lora_a` and `NAME.lora_b` for each tensor. Several pairs become one of a higher rank.
    pub fn into_adapter(self, architecture: &str, label: &str) -> Result<IndexMap<String, Tensor>> {
        let refusal = |cause: String| Error::invalid(label, cause, MERGE_INSTEAD);
        let ignored = Vec::from_iter(self.0.keys().filter(|n| !is_adaptable(architecture, n)));
        if !ignored.is_empty() {
            let names = abridged(ignored);
            return Err(refusal(format!(
                "llama.cpp would ignore or misapply its factors for {names}"
            )));
        } else if self.0.is_empty() {
            return Err(refusal(
                "it has no factors for the model's GGUF tensors".into(),
            ));
        }
        let mut tensors = IndexMap::new();
        for (name, pairs) in self.0 {
            let joined = |side: usize| -> Result<Tensor, ShapeError> {
                let parts = Vec::from_iter(pairs.iter().map(|pair| pair[side].clone()));
                let rank_axis = parts[0].shape().len() - 1;
                Tensor::concat(parts, rank_axis)
            };
            let (by_row, by_column) = (joined(0).map_err(refusal)?, joined(1).map_err(refusal)?);
            let (a, b) = match name.as_str() {
                EMBEDDING => (by_row, by_column),
                _ => (by_column.transposed(), by_row),
            };
            tensors.insert(format!("{name}.lora_a"), a);
            tensors.insert(format!("{name}.lora_b"), b);
        }
        Ok(tensors)
    }
}

fn is_adaptable(architecture: &str, name: &str) -> bool {
    let lists = |kinds: &str| {
        let kind = name.strip_suffix(".weight").unwrap_or_default();
        (kinds.split(' ')).any(|listed| kind.rsplit('.').next() == Some(listed))
    };
    lists(ADAPTABLE)
        && !name.starts_with("cls.")
        && !(UNADAPTABLE.iter().chain(MISAPPLIED))
            .any(|&(of, kinds)| of == architecture && lists(kinds))
}
