//! What llama.cpp's `mtmd` demands of a projector's file, whatever its type.

use crate::gguf::{Metadata, Value};
use crate::verify::{Objections, Outcome, Shapes};

const SIZES: [&str; 6] = [
    "embedding_length",
    "feed_forward_length",
    "block_count",
    "projection_dim",
    "attention.head_count",
    "attention.layer_norm_epsilon",
];
/// Each tower, what its tensors' names begin with, and the keys that it has beside the sizes.
const TOWERS: [(&str, &str, &[&str]); 2] = [
    (
        "vision",
        "v.",
        &["image_size", "patch_size", "image_mean", "image_std"],
    ),
    ("audio", "a.", &["num_mel_bins"]),
];
/// The tokens around a picture, which GLM-ASR puts around a sound.
const MARKERS: [&str; 2] = ["v.boi", "v.eoi"];

pub fn check_projector_keys(metadata: &Metadata, tensors: &Shapes, objections: &mut Objections) {
    let get = |key: &str| metadata.architecture_key(key);
    let is_set = |key: &str| get(key) == Some(&Value::Bool(true));
    let (mut missing, mut needs) = (Vec::new(), Vec::new());
    for (tower, prefix, own) in TOWERS {
        if !is_set(&format!("has_{tower}_encoder")) {
            let mut names = tensors.keys().filter(|name| name.starts_with(prefix));
            if names.any(|name| !MARKERS.contains(&&name[..])) {
                needs.push(format!("has_{tower}_encoder, or it ignores that tower"));
            }
            continue;
        }
        let keys = SIZES.iter().chain(own).map(|key| format!("{tower}.{key}"));
        missing.extend(keys.filter(|key| get(key).is_none()));
        if get("projector_type").is_none() && get(&format!("{tower}.projector_type")).is_none() {
            missing.push("projector_type".into());
        }
    }
    if is_set("use_gelu") && is_set("use_silu") {
        needs.push("only one of use_gelu and use_silu".into());
    }
    let missing = Vec::from_iter(missing.iter().map(|key| format!("clip.{key}")));
    objections.add(Outcome::Failed, "missing key:", &missing);
    objections.add(Outcome::Failed, "llama.cpp needs", &needs);
}
