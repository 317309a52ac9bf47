//! An upper bound on the buffers that llama.cpp reserves when it loads a projector.
//!
//! It reserves them for one picture of a usual size, and for 30 seconds of sound.

use crate::graph::Keys;
use crate::model::Model;

const SOUND_FRAMES: f64 = 3000.0;

pub fn compute_buffer(projector: &Model) -> f64 {
    let keys = Keys::new(&projector.label, &projector.metadata);
    picture_bytes(&keys) + sound_bytes(projector, &keys)
}

/// Zero if the key is absent.
fn size(keys: &Keys, key: &str) -> f64 {
    keys.integer(key).unwrap_or(0) as f64
}

/// The results of one layer, for one patch or frame.
fn layer_bytes(keys: &Keys, tower: &str) -> f64 {
    let [width, hidden] = ["embedding_length", "feed_forward_length"]
        .map(|key| size(keys, &format!("{tower}.{key}")));
    4.0 * (8.0 * width + 2.0 * hidden)
}

fn picture_bytes(keys: &Keys) -> f64 {
    let kind = keys.text("vision.projector_type");
    let kind = kind.or(keys.text("projector_type")).unwrap_or_default();
    let side = size(keys, "vision.image_size");
    if kind == "gemma3nv" {
        // It has convolutions and no patches. The widest result has 256 channels at half the size.
        return side * side * 3.0 * 256.0;
    }
    let patch_area = size(keys, "vision.patch_size").max(1.0).powi(2);
    let patches = match kind {
        "dots_ocr" | "exaone4_5" | "glm4v" | "mimovl" | "qwen2.5o" | "qwen2.5vl_merger"
        | "qwen2vl_merger" | "qwen3vl_merger" => 92.0 * 92.0,
        "hunyuanvl" => 64.0 * 64.0,
        "paddleocr" => 56.0 * 56.0,
        "gemma4uv" | "gemma4v" => 48.0 * 48.0,
        "kimivl" | "lfm2" | "lightonocr" | "minimax_m3" | "pixtral" | "youtuvl" => 32.0 * 32.0,
        "phi4" => 16.0 * 16.0,
        "kimik25" => size(keys, "vision.image_max_pixels") / patch_area,
        _ => side * side / patch_area,
    };
    // Windows need a mask, and DeepSeek-OCR's first tower a bias for each head.
    let has_windows = keys.count("vision.n_wa_pattern").is_some()
        || matches!(kind, "mimovl" | "youtuvl" | "minicpmv4_6");
    let pair_bytes =
        8.0 * size(keys, "vision.sam.head_count") + if has_windows { 6.0 } else { 0.0 };
    // Three colours in f32, as given and as cut into patches.
    let pixel_bytes = 2.0 * 3.0 * 4.0;
    // Some projectors read several layers, whose results are kept until the end.
    let kept = (0..).map_while(|index| keys.item("vision.feature_layer", index));
    let kept_bytes = 4.0 * kept.count() as f64 * size(keys, "vision.embedding_length");
    let patch_bytes = pixel_bytes * patch_area + layer_bytes(keys, "vision") + kept_bytes;
    patches * (patch_bytes + patches * pair_bytes)
}

fn sound_bytes(projector: &Model, keys: &Keys) -> f64 {
    let bins = size(keys, "audio.num_mel_bins");
    // Convolutions over time and pitch halve both, and give each point many channels.
    let of_sound = (projector.tensors.iter()).filter(|tensor| tensor.name.starts_with("a."));
    let channels = of_sound.filter_map(|tensor| match *tensor.data.shape() {
        [channels, _, _, _] => Some(channels),
        _ => None,
    });
    let channels = channels.max().unwrap_or(0) as f64;
    SOUND_FRAMES * (4.0 * bins * (4.0 + channels) + layer_bytes(keys, "audio"))
}
