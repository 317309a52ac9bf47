//! What the tensors of a GGUF are called.

use std::fmt::{self, Display};

pub const EMBEDDING: &str = "token_embd.weight";
pub const HEAD: &str = "output.weight";
pub const POSITIONS: &str = "position_embd.weight";

/// A matrix: a whole tensor, or one expert of a stack.
#[derive(Clone)]
pub struct MatrixName {
    pub tensor: String,
    pub expert: Option<usize>,
}

impl MatrixName {
    pub fn whole(tensor: String) -> Self {
        Self {
            tensor,
            expert: None,
        }
    }
}

impl Display for MatrixName {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.expert {
            None => write!(out, "{}", self.tensor),
            Some(expert) => write!(out, "{}[{expert}]", self.tensor),
        }
    }
}

pub fn layer_weight(layer: usize, stem: &str) -> String {
    format!("blk.{layer}.{stem}.weight")
}

pub fn bias_of(weight: &str) -> String {
    weight.replace(".weight", ".bias")
}

/// A tensor's layer, if it has one, and the rest of its name.
pub fn split_layer(name: &str) -> (Option<usize>, &str) {
    let parts = name
        .strip_prefix("blk.")
        .and_then(|rest| rest.split_once('.'));
    parts.map_or((None, name), |(layer, rest)| (layer.parse().ok(), rest))
}
