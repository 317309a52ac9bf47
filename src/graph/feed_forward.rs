//! A layer's feed-forward part: one network, or routed experts beside a shared one.

use super::Pass;
use super::experts::Routing;
use super::names::{MatrixName, layer_weight};
use crate::error::Result;
use crate::matrix::Matrix;
use crate::vector::add_scaled;

/// Tokens whose gates are held at a time, which nearly halves the memory of the widest step.
const GATED_TOKENS: usize = 4096;

impl Pass<'_> {
    pub(super) fn feed_forward(&self, layer: usize, inputs: &Matrix) -> Result<Matrix> {
        let router = MatrixName::whole(layer_weight(layer, "ffn_gate_inp"));
        let (Some(routing), true) = (&self.decoder.routing, self.has(&router.tensor)) else {
            return self.network(layer, "", None, inputs);
        };
        let shares = self.route(layer, routing, &router, inputs)?;
        let mut sum = match self.has(&layer_weight(layer, "ffn_up_shexp")) {
            true => self.network(layer, "_shexp", None, inputs)?,
            false => Matrix::zeros(inputs.row_count(), inputs.row_len),
        };
        // An idle expert is visited too, so that the observer hears of every matrix.
        for (expert, shares) in shares.iter().enumerate() {
            let own_inputs = inputs.select(shares.iter().map(|&(token, _)| token));
            let outputs = self.network(layer, "_exps", Some(expert), &own_inputs)?;
            for (&(token, weight), output) in shares.iter().zip(outputs.rows()) {
                add_scaled(sum.row_mut(token), output, weight);
            }
        }
        Ok(sum)
    }

    /// For each expert, its tokens and its weight in each.
    fn route(
        &self,
        layer: usize,
        routing: &Routing,
        router: &MatrixName,
        inputs: &Matrix,
    ) -> Result<Vec<Vec<(usize, f32)>>> {
        let logits = self.project(router, inputs, routing.count)?;
        let bias = self.vector(&format!("blk.{layer}.exp_probs_b.bias"), routing.count)?;
        let bias = bias.unwrap_or(vec![0.0; routing.count]);
        let mut shares = vec![Vec::new(); routing.count];
        for (token, logits) in logits.rows().enumerate() {
            for (expert, weight) in routing.choose(logits, &bias) {
                shares[expert].push((token, weight));
            }
        }
        Ok(shares)
    }

    fn network(
        &self,
        layer: usize,
        suffix: &str,
        expert: Option<usize>,
        inputs: &Matrix,
    ) -> Result<Matrix> {
        let name = |stem: &str| MatrixName {
            tensor: layer_weight(layer, &format!("ffn_{stem}{suffix}")),
            expert,
        };
        let gate = Some(name("gate")).filter(|gate| self.has(&gate.tensor));
        let (up, down) = (name("up"), [name("down")]);
        self.announce(inputs, &Vec::from_iter(gate.iter().chain([&up]).cloned()))?;

        let (len, activation) = (
            self.output_len(&up, inputs)?,
            self.decoder.family.activation,
        );
        let mut hidden = self.project(&up, inputs, len)?;
        match gate {
            None => hidden.change_rows(self.threads, |_, row| activation.apply(row)),
            Some(gate) => {
                for (block, hidden) in hidden.values.chunks_mut(GATED_TOKENS * len).enumerate() {
                    let tokens = (block * GATED_TOKENS..).take(hidden.len() / len);
                    let mut gates = self.project(&gate, &inputs.select(tokens), len)?;
                    gates.change_rows(self.threads, |token, row| {
                        activation.apply(row);
                        for (gate, up) in row.iter_mut().zip(&hidden[token * len..]) {
                            *gate *= up;
                        }
                    });
                    hidden.copy_from_slice(&gates.values);
                }
            }
        }
        self.announce(&hidden, &down)?;
        self.project(&down[0], &hidden, self.decoder.width)
    }
}
