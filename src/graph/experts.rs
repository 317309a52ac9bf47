//! Chooses each token's experts.

use super::family::Family;
use super::keys::Keys;
use crate::error::Result;
use crate::gguf::Value;
use crate::vector::{sigmoid, softmax};

/// The least sum that weights are divided by, as in llama.cpp.
const LEAST_SUM: f32 = 1.0 / 16384.0;

pub struct Routing {
    pub count: usize,
    used: usize,
    is_sigmoid: bool,
    normalizes: bool,
    scale: f32,
    /// Experts in a group, and the groups that a token may draw from.
    groups: Option<(usize, usize)>,
}

impl Routing {
    /// `None` for a dense model.
    pub fn new(keys: &Keys, family: &Family) -> Result<Option<Self>> {
        let Some(count) = keys.count("expert_count") else {
            return Ok(None);
        };
        let groups = match keys.count("expert_group_count") {
            None | Some(1) => None,
            Some(groups) if count.is_multiple_of(groups) => {
                Some((count / groups, keys.required("expert_group_used_count")?))
            }
            Some(_) => return Err(keys.bad("expert_group_count")),
        };
        let is_sigmoid = match keys.count("expert_gating_func") {
            None | Some(1) => false,
            Some(2) => true,
            Some(_) => return Err(keys.bad("expert_gating_func")),
        };
        Ok(Some(Self {
            count,
            used: keys.required("expert_used_count")?.min(count),
            is_sigmoid,
            normalizes: family.normalizes_experts
                || keys.get("expert_weights_norm") == Some(&Value::Bool(true)),
            scale: keys.positive("expert_weights_scale").unwrap_or(1.0),
            groups,
        }))
    }

    pub fn share(&self) -> f64 {
        self.used as f64 / self.count as f64
    }

    /// The chosen experts and their weights. `bias` sways the choice, but not the weights.
    pub fn choose(&self, logits: &[f32], bias: &[f32]) -> Vec<(usize, f32)> {
        let mut weights = logits.to_vec();
        match self.is_sigmoid {
            true => weights.iter_mut().for_each(|x| *x = sigmoid(*x)),
            false => softmax(&mut weights),
        }
        let mut scores = Vec::from_iter(weights.iter().zip(bias).map(|(w, bias)| w + bias));
        if let Some((group_len, used_groups)) = self.groups {
            let best_two = |group: &[f32]| ranked(group).iter().take(2).map(|&at| group[at]).sum();
            let group_scores: Vec<f32> = scores.chunks(group_len).map(best_two).collect();
            for group in ranked(&group_scores).into_iter().skip(used_groups) {
                scores[group * group_len..][..group_len].fill(f32::NEG_INFINITY);
            }
        }
        let chosen = &ranked(&scores)[..self.used];
        let sum: f32 = chosen.iter().map(|&expert| weights[expert]).sum();
        let scale = match self.normalizes {
            true => self.scale / sum.max(LEAST_SUM),
            false => self.scale,
        };
        let weighted = |&expert: &usize| (expert, weights[expert] * scale);
        chosen.iter().map(weighted).collect()
    }
}

/// Indices, from that of the highest score down.
fn ranked(scores: &[f32]) -> Vec<usize> {
    let mut order = Vec::from_iter(0..scores.len());
    order.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
    order
}
