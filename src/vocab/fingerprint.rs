//! llama.cpp's `chkhsh`: the hash of the ids that a tokenizer gives one fixed text.

use sha2::{Digest, Sha256};

use super::encoder::Encoder;
use crate::error::Result;

/// llama.cpp's text, byte for byte.
const PROBE: &str = include_str!("fingerprint_probe.txt");

pub fn fingerprint(encoder: &Encoder) -> Result<String> {
    Ok(hash(&encoder.frame().around(&encoder.encode(PROBE)?)))
}

/// The fingerprint, and what it is by the post-processor alone, as transformers 5 has it.
pub fn fingerprints(encoder: &Encoder) -> Result<[String; 2]> {
    let ids = encoder.encode(PROBE)?;
    Ok([&encoder.frame(), &encoder.processor_frame].map(|frame| hash(&frame.around(&ids))))
}

/// Python prints a list of ids as Rust does.
fn hash(ids: &[u32]) -> String {
    hex::encode(Sha256::digest(format!("{ids:?}")))
}
