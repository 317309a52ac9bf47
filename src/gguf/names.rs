//! The parts of tensors' names that all architectures share.

pub const TOKEN_EMBEDDING: &str = "token_embd.weight";
pub const OUTPUT: &str = "output.weight";

/// `blk.7.attn_q.weight` gives 7 and `attn_q.weight`.
pub fn split_layer(name: &str) -> Option<(u64, &str)> {
    let (layer, rest) = name.strip_prefix("blk.")?.split_once('.')?;
    Some((layer.parse().ok()?, rest))
}
