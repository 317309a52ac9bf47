//! Apertus, whose activation is xIELU: a parabola above zero, and an exponential below.

use super::{Graph, pre_norm::pre_norm_layer};
use crate::error::Result;
use crate::graph::blocks::{Attention, Layer, Pairing, QkNorm, Rope};
use crate::matrix::Matrix;
use crate::vector::softplus;

pub const APERTUS: Graph = Graph::new(|layer, x| {
    let mut attention = Attention::new(layer, Some(Rope::new(layer, Pairing::Halves)))?;
    attention.qk_norm = QkNorm::PerHead;
    pre_norm_layer(layer, x, &attention, "ffn_norm", feed_forward)
});

fn feed_forward(layer: &Layer, inputs: &Matrix) -> Result<Matrix> {
    let parameter = |key: &str| {
        let value = layer.keys.number_in_layer(key, layer.index);
        value.ok_or_else(|| layer.keys.bad(key))
    };
    let (beta, epsilon) = (parameter("xielu.beta")?, parameter("xielu.eps")?);
    let above = softplus(parameter("xielu.alpha_p")?);
    let below = beta + softplus(parameter("xielu.alpha_n")?);
    let xielu = |x: f32| match x > 0.0 {
        true => above * x * x + beta * x,
        false => below * (x.min(epsilon).exp_m1() - x) + beta * x,
    };
    let mut hidden = layer.project("ffn_up", inputs, layer.row_count("ffn_up")?)?;
    hidden.change_rows(layer.threads, |_, row| {
        row.iter_mut().for_each(|x| *x = xielu(*x));
    });
    layer.project("ffn_down", &hidden, layer.width)
}
