//! What an architecture's name decides, beyond what its keys and tensors show.

use crate::vector;

pub struct Family {
    pub name: &'static str,
    /// Norms subtract the mean: layer norm, not RMS norm.
    pub centres: bool,
    pub activation: Activation,
    /// `None` where positions are learned.
    pub pairing: Option<Pairing>,
    pub sliding: Option<Sliding>,
    /// The feed-forward part reads the attention's input, not its result.
    pub parallel_parts: bool,
    /// By the square root of the width.
    pub scales_embedding: bool,
    /// Whatever the keys say, the weights of a token's experts sum to one.
    pub normalizes_experts: bool,
}

#[derive(Clone, Copy)]
pub enum Activation {
    Silu,
    /// The approximation by tanh.
    Gelu,
}

/// Which two values of a head turn together.
#[derive(Clone, Copy)]
pub enum Pairing {
    Neighbours,
    Halves,
}

#[derive(Clone, Copy)]
pub struct Sliding {
    /// Unless a key says otherwise, one layer in this many sees the whole text.
    pub period: u64,
    /// The other layers have a rope of their own. If not, they alone have one.
    pub own_rope: bool,
}

const QWEN: Family = Family {
    name: "qwen2",
    centres: false,
    activation: Activation::Silu,
    pairing: Some(Pairing::Halves),
    sliding: None,
    parallel_parts: false,
    scales_embedding: false,
    normalizes_experts: true,
};

pub const FAMILIES: &[Family] = &[
    // Mistral and Mixtral too.
    Family {
        name: "llama",
        pairing: Some(Pairing::Neighbours),
        ..QWEN
    },
    QWEN,
    Family {
        name: "qwen3",
        ..QWEN
    },
    Family {
        name: "qwen3moe",
        ..QWEN
    },
    Family {
        name: "gemma3",
        activation: Activation::Gelu,
        sliding: Some(Sliding {
            period: 6,
            own_rope: true,
        }),
        scales_embedding: true,
        ..QWEN
    },
    Family {
        name: "cohere2",
        centres: true,
        pairing: Some(Pairing::Neighbours),
        sliding: Some(Sliding {
            period: 4,
            own_rope: false,
        }),
        parallel_parts: true,
        ..QWEN
    },
    Family {
        name: "bailingmoe2",
        normalizes_experts: false,
        ..QWEN
    },
    Family {
        name: "gpt2",
        centres: true,
        activation: Activation::Gelu,
        pairing: None,
        ..QWEN
    },
];

impl Activation {
    pub fn apply(self, values: &mut [f32]) {
        let values = values.iter_mut();
        match self {
            Self::Silu => values.for_each(|x| *x *= sigmoid(*x)),
            // (1 + tanh(y)) / 2 is sigmoid(2y).
            Self::Gelu => {
                values.for_each(|x| *x *= sigmoid(1.595_769_2 * (*x + 0.044_715 * x.powi(3))))
            }
        }
    }
}

#[inline(always)]
pub fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + vector::exp(-x))
}
