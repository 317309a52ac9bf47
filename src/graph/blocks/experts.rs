//! Routed experts, which run side by side on the threads.

use super::{FeedForward, Routing, Scope};
use crate::error::Result;
use crate::graph::names::Slice;
use crate::matrix::Matrix;
use crate::vector::add_scaled;

impl Scope<'_> {
    /// The weighted sum of each token's experts, and of the shared expert if there is one.
    pub fn mixture(&self, inputs: &Matrix, kind: FeedForward, routing: &Routing) -> Result<Matrix> {
        let mut sum = self.routed_experts(inputs, &self.router(inputs, routing)?, kind, routing)?;
        if self.has("ffn_gate_inp_shexp") {
            self.add(&mut sum, self.gated_shared_expert(inputs, kind)?)?;
        } else if self.has("ffn_up_shexp") {
            self.add(&mut sum, self.shared_expert(inputs, kind)?)?;
        }
        Ok(sum)
    }

    /// Each token's logit for each expert.
    pub fn router(&self, inputs: &Matrix, routing: &Routing) -> Result<Matrix> {
        self.project("ffn_gate_inp", inputs, routing.count)
    }

    pub fn routed_experts(
        &self,
        inputs: &Matrix,
        logits: &Matrix,
        kind: FeedForward,
        routing: &Routing,
    ) -> Result<Matrix> {
        // For each expert, its tokens and its weight in each.
        let mut shares = vec![(Vec::new(), Vec::new()); routing.count];
        for (token, logits) in logits.rows().enumerate() {
            for (expert, weight) in routing.choose(token, logits) {
                shares[expert].0.push(token);
                shares[expert].1.push(weight);
            }
        }
        // An observer hears of idle experts too. With no tokens, one is enough to check the shapes.
        let is_visited = |&expert: &usize| match inputs.row_count() {
            0 => expert == 0,
            _ => self.pass.observer.is_some() || !shares[expert].0.is_empty(),
        };
        let experts = (0..routing.count).filter(is_visited);
        let experts = Vec::from_iter(experts.map(Slice::Expert));
        let run = |scope: &Scope, expert: usize| {
            let (tokens, weights) = &shares[expert];
            let mut inputs = inputs.select(tokens.iter().copied());
            if routing.weighs_inputs {
                inputs.scale_rows(weights);
            }
            scope.network(&inputs, kind, "_exps")
        };
        let scales = self.values_if_present("ffn_down_exps.scale", &[routing.count])?;
        let mut sum = Matrix::zeros(inputs.row_count(), inputs.row_len);
        let add = |expert: usize, outputs: Matrix| {
            let ((tokens, weights), scale) = (
                &shares[expert],
                scales.as_ref().map_or(1.0, |all| all[expert]),
            );
            for ((&token, &weight), output) in tokens.iter().zip(weights).zip(outputs.rows()) {
                let weight = if routing.weighs_inputs { 1.0 } else { weight };
                add_scaled(sum.row_mut(token), output, weight * scale);
            }
        };
        let hidden_len = self.shape("ffn_down_exps.weight").and_then(<[u64]>::last);
        let widest = inputs
            .row_len
            .max(hidden_len.map_or(0, |&len| len as usize));
        self.for_each_slice(&experts, routing.count, widest, run, add)?;
        Ok(sum)
    }
}
