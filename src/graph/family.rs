//! What an architecture's name decides, beyond what its keys and tensors show.

use crate::vector::sigmoid;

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
    pub needs: Needs,
}

/// Tensors that llama.cpp requires of a family, and that the pass would otherwise take as optional.
/// Those of a layer are named without `blk.N.`.
pub struct Needs {
    pub once: &'static [&'static str],
    pub every_layer: &'static [&'static str],
    pub dense_layer: &'static [&'static str],
    pub routed_layer: &'static [&'static str],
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

const GATED: Needs = Needs {
    once: &[],
    every_layer: &[],
    dense_layer: &["ffn_gate.weight"],
    routed_layer: &["ffn_gate_inp.weight"],
};

const QWEN3: Needs = Needs {
    every_layer: &["attn_q_norm.weight", "attn_k_norm.weight"],
    routed_layer: &["ffn_gate_inp.weight", "ffn_gate_exps.weight"],
    ..GATED
};

const QWEN: Family = Family {
    name: "qwen2",
    centres: false,
    activation: Activation::Silu,
    pairing: Some(Pairing::Halves),
    sliding: None,
    parallel_parts: false,
    scales_embedding: false,
    normalizes_experts: true,
    needs: GATED,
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
        needs: QWEN3,
        ..QWEN
    },
    Family {
        name: "qwen3moe",
        needs: QWEN3,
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
        needs: Needs {
            every_layer: &[
                "attn_q_norm.weight",
                "attn_k_norm.weight",
                "post_attention_norm.weight",
                "post_ffw_norm.weight",
            ],
            ..GATED
        },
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
        needs: Needs {
            once: &["output.weight"],
            every_layer: &[
                "attn_qkv.weight",
                "attn_q_norm.weight",
                "attn_k_norm.weight",
            ],
            routed_layer: &[
                "ffn_gate_inp.weight",
                "ffn_gate_exps.weight",
                "ffn_gate_shexp.weight",
                "ffn_up_shexp.weight",
            ],
            ..GATED
        },
        ..QWEN
    },
    Family {
        name: "gpt2",
        centres: true,
        activation: Activation::Gelu,
        pairing: None,
        needs: Needs {
            once: &["output_norm.bias"],
            every_layer: &[
                "attn_norm.bias",
                "attn_qkv.weight",
                "attn_qkv.bias",
                "attn_output.bias",
                "ffn_norm.bias",
            ],
            dense_layer: &["ffn_up.bias", "ffn_down.bias"],
            ..GATED
        },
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
