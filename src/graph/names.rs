//! What the tensors of a GGUF are called.

use std::fmt::{self, Display};

use crate::gguf::split_layer;
pub use crate::gguf::{OUTPUT as HEAD, TOKEN_EMBEDDING as EMBEDDING};

/// A matrix: a whole tensor, or one of a stack.
#[derive(Clone)]
pub struct MatrixName {
    pub tensor: String,
    pub slice: Slice,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Slice {
    Whole,
    /// Only the tokens that are routed to it go through it.
    Expert(usize),
    /// Every token goes through each matrix of the stack, as with the heads of latent attention.
    Head(usize),
}

impl MatrixName {
    pub fn whole(tensor: &str) -> Self {
        Self {
            tensor: tensor.into(),
            slice: Slice::Whole,
        }
    }
}

impl Slice {
    /// Its place in the stack.
    pub fn index(self) -> usize {
        match self {
            Self::Whole => 0,
            Self::Expert(index) | Self::Head(index) => index,
        }
    }
}

impl Display for MatrixName {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.slice {
            Slice::Whole => write!(out, "{}", self.tensor),
            slice => write!(out, "{}[{}]", self.tensor, slice.index()),
        }
    }
}

/// 7 for `blk.7.attn_q.weight`.
pub fn layer_of(name: &str) -> Option<usize> {
    split_layer(name).map(|(layer, _)| layer as usize)
}
