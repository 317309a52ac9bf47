//! What a tensor's error usually costs, known from its role and its depth.
//!
//! The figures are fitted to the KL divergence that each tensor causes in SmolLM2. They are for a
//! tensor as a whole, whatever its size. So grouped keys and values, which are small, get more bits
//! per weight, and a stack of experts gets fewer.

use crate::arch::OUTPUT;
use crate::model::{Model, Role, split_layer};

const HEAD: f64 = 5.0;
const EMBEDDING: f64 = 0.7;

/// How the cost changes with the depth.
#[derive(Clone, Copy)]
enum Profile {
    /// Queries and keys only steer the attention.
    Flat,
    /// The residual stream is small at first, so that an early error is a large part of it.
    Early,
    /// The last feed-forward layers also write almost straight to the logits.
    EarlyAndLate,
}
use Profile::*;

/// The cost of a role in all layers together. The first part that a name contains decides.
const ROLES: [(&str, f64, Profile); 11] = [
    ("indexer", 0.5, Flat),
    ("attn_qkv", 2.5, Early),
    ("attn_kv", 2.0, Early),
    ("attn_q", 0.5, Flat),
    ("attn_k", 0.6, Flat),
    ("attn_v", 1.7, Early),
    ("attn_output", 0.75, Early),
    ("ffn_gate_up", 3.2, EarlyAndLate),
    ("ffn_gate", 1.5, EarlyAndLate),
    ("ffn_up", 1.7, EarlyAndLate),
    ("ffn_down", 2.2, EarlyAndLate),
];
/// Any other matrix, as of a recurrent layer, counts as much as attention's values.
const OTHER: (&str, f64, Profile) = ("", 1.7, Early);

/// The KL divergence for each unit of a tensor's squared error, relative to its weights' squares.
pub fn sensitivity(model: &Model, name: &str) -> f64 {
    let is_tied = || model.tensors.iter().all(|tensor| tensor.name != OUTPUT);
    match Role::of(name) {
        Role::Output => return HEAD,
        Role::TokenEmbd if is_tied() => return HEAD + EMBEDDING,
        Role::TokenEmbd => return EMBEDDING,
        _ => {}
    }
    let role = ROLES.into_iter().find(|(part, ..)| name.contains(part));
    let (_, cost, profile) = role.unwrap_or(OTHER);
    let count = model.metadata.mtp_layers().start.max(1);
    let layer = split_layer(name).map_or(count / 2, |(layer, _)| layer.min(count - 1));
    let depth = layer as f64 / (count - 1).max(1) as f64;
    let early = 2.0 * (1.0 - depth).powi(4);
    let late = 1.5 * depth.powi(4) + if layer == count - 1 { 3.0 } else { 0.0 };
    let by_depth = match profile {
        Flat => 1.0,
        Early => 1.0 + early,
        EarlyAndLate => 1.0 + early + late,
    };
    cost * by_depth / count as f64
}
