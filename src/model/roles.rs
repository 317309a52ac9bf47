//! What a tensor's name says about it. The name lists are llama-quantize's, except that
//! DeepSeek-V4's small matrices stay in F32, as they are published.

use serde::Deserialize;

use crate::arch::{OUTPUT, TOKEN_EMBEDDING};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Output,
    TokenEmbd,
    AttnQ,
    AttnK,
    /// Also the fused tensors that contain it.
    AttnV,
    AttnOutput,
    FfnUp,
    FfnGate,
    FfnDown,
    Other,
}

/// The first part that a name contains decides.
const ROLES: &[(&str, Role)] = &[
    ("attn_qkv.weight", Role::AttnV),
    ("attn_kv_b.weight", Role::AttnV),
    ("attn_v.weight", Role::AttnV),
    ("attn_k.weight", Role::AttnK),
    ("attn_q.weight", Role::AttnQ),
    ("attn_output.weight", Role::AttnOutput),
    ("ffn_up", Role::FfnUp),
    ("ffn_gate", Role::FfnGate),
    ("ffn_down", Role::FfnDown),
];

/// Parts of the names of matrices that are tiny, or that the runtime cannot use quantized.
const NEVER_QUANTIZED: &str = "_norm.weight ffn_gate_inp.weight ffn_gate_tid2eid.weight \
    altup laurel per_layer_model_proj ssm_conv1d shortconv.conv.weight attn_rel_b.weight \
    indexer.k_proj.weight indexer.q_proj.weight \
    hc_attn_fn.weight hc_ffn_fn.weight output_hc_fn.weight _compressor_ape.weight \
    time_mix_first.weight time_mix_lerp_fused.weight \
    time_mix_w0.weight time_mix_w1.weight time_mix_w2.weight \
    time_mix_v0.weight time_mix_v1.weight time_mix_v2.weight \
    time_mix_a0.weight time_mix_a1.weight time_mix_a2.weight \
    time_mix_g1.weight time_mix_g2.weight time_mix_decay_w1.weight time_mix_decay_w2.weight \
    .norm1.weight .norm2.weight \
    .position_embd sam.pos_embd sam.neck. sam.net_ .rel_pos .patch_embd .patch_merger \
    a.rvq.codebook mm.a.code_embd";

impl Role {
    pub fn of(name: &str) -> Self {
        match name {
            OUTPUT => Self::Output,
            TOKEN_EMBEDDING | "per_layer_token_embd.weight" => Self::TokenEmbd,
            _ => (ROLES.iter().find(|(part, _)| name.contains(part)))
                .map_or(Self::Other, |&(_, role)| role),
        }
    }

    /// An importance matrix usually has no entry for these.
    pub fn is_embedding_or_head(self) -> bool {
        matches!(self, Self::Output | Self::TokenEmbd)
    }
}

pub fn is_quantizable(name: &str, shape: &[u64]) -> bool {
    let rows: u64 = shape.iter().rev().skip(1).product();
    rows > 1
        && !shape.contains(&0)
        && name.ends_with("weight")
        && !matches!(name, "position_embd.weight" | "token_types.weight")
        && !NEVER_QUANTIZED.split(' ').any(|part| name.contains(part))
}
