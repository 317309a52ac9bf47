//! Chooses each token's experts.

use super::Scope;
use super::indexer::listed;
use crate::error::Result;
use crate::matrix::Matrix;
use crate::tokenizer::TokenId;
use crate::vector::{sigmoid, softmax, softplus};

/// The least sum that weights are divided by, as in llama.cpp.
const LEAST_SUM: f32 = 1.0 / 16384.0;

pub struct Routing {
    pub count: usize,
    /// Whether the weights of a token's experts are made to sum to one.
    pub normalizes: bool,
    /// Whether an expert's weight multiplies its input, not its output.
    pub weighs_inputs: bool,
    used: usize,
    scoring: Scoring,
    scale: f32,
    /// Experts in a group, and the groups that a token may draw from.
    groups: Option<(usize, usize)>,
    /// Sways the choice, but not the weights.
    bias: Option<Vec<f32>>,
    /// A row of experts for each token, if the router only weighs them.
    assigned: Option<Matrix>,
}

/// How the router's logits become weights.
#[derive(Clone, Copy)]
pub enum Scoring {
    Softmax,
    Sigmoid,
    SqrtSoftplus,
}

impl Routing {
    /// The weights are used as they are.
    pub fn new(scope: &Scope, scoring: Scoring) -> Result<Self> {
        let keys = scope.keys;
        let count = keys.required("expert_count")?;
        let groups = match keys.count("expert_group_count") {
            None | Some(1) => None,
            Some(groups) if count.is_multiple_of(groups) => {
                Some((count / groups, keys.required("expert_group_used_count")?))
            }
            Some(_) => return Err(keys.bad("expert_group_count")),
        };
        Ok(Self {
            count,
            normalizes: false,
            weighs_inputs: false,
            used: keys.required("expert_used_count")?.min(count),
            scoring,
            scale: 1.0,
            groups,
            bias: scope.values_if_present("exp_probs_b.bias", &[count])?,
            assigned: None,
        })
    }

    /// The softmax over the chosen experts, as most models have it.
    pub fn top_k_softmax(scope: &Scope) -> Result<Self> {
        Ok(Self {
            normalizes: true,
            ..Self::new(scope, Scoring::Softmax)?
        })
    }

    /// For the architectures whose keys say how weights are scored, normalized and scaled.
    pub fn from_keys(scope: &Scope, usual: Scoring) -> Result<Self> {
        let keys = scope.keys;
        let scoring = match keys.count("expert_gating_func") {
            None => usual,
            Some(1) => Scoring::Softmax,
            Some(2) => Scoring::Sigmoid,
            Some(4) => Scoring::SqrtSoftplus,
            Some(_) => return Err(keys.bad("expert_gating_func")),
        };
        Ok(Self {
            normalizes: keys.flag("expert_weights_norm") == Some(true),
            scale: keys.positive("expert_weights_scale").unwrap_or(1.0),
            ..Self::new(scope, scoring)?
        })
    }

    /// For an architecture that has another name for the bias.
    pub fn biased_by(self, scope: &Scope, name: &str) -> Result<Self> {
        let bias = scope.values_if_present(name, &[self.count])?;
        Ok(Self { bias, ..self })
    }

    /// Takes the experts of each token from a table.
    pub fn assigned_by(self, scope: &Scope, stem: &str, tokens: &[TokenId]) -> Result<Self> {
        let (name, experts) = (format!("{stem}.weight"), 0.0..self.count as f32);
        scope.require_shape(&name, &[scope.vocabulary_len(), self.used])?;
        let rows = scope.look_up(stem, tokens, 0..self.used)?;
        if !rows.values.iter().all(|expert| experts.contains(expert)) {
            return Err(scope.unsupported(&format!("a table {stem} that names unknown experts")));
        }
        let assigned = Some(rows);
        Ok(Self { assigned, ..self })
    }

    /// The experts of the token in that row, and their weights.
    pub fn choose(&self, token: usize, logits: &[f32]) -> Vec<(usize, f32)> {
        let mut weights = logits.to_vec();
        match self.scoring {
            Scoring::Sigmoid => weights.iter_mut().for_each(|x| *x = sigmoid(*x)),
            Scoring::Softmax => softmax(&mut weights),
            Scoring::SqrtSoftplus => weights.iter_mut().for_each(|x| *x = softplus(*x).sqrt()),
        }
        let mut scores = match (&self.bias, self.groups) {
            (Some(bias), _) => Vec::from_iter(weights.iter().zip(bias).map(|(w, bias)| w + bias)),
            (None, Some(_)) => weights.clone(),
            // The same order, without the ties of a saturated sigmoid.
            (None, None) => logits.to_vec(),
        };
        if let Some((group_len, used_groups)) = self.groups {
            let best_two = |group: &[f32]| ranked(group).iter().take(2).map(|&at| group[at]).sum();
            let group_scores: Vec<f32> = scores.chunks(group_len).map(best_two).collect();
            for group in ranked(&group_scores).into_iter().skip(used_groups) {
                scores[group * group_len..][..group_len].fill(f32::NEG_INFINITY);
            }
        }
        let chosen = match &self.assigned {
            Some(rows) => listed(rows.row(token)),
            None => ranked(&scores)[..self.used].to_vec(),
        };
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
pub(super) fn ranked(scores: &[f32]) -> Vec<usize> {
    let mut order = Vec::from_iter(0..scores.len());
    order.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
    order
}
