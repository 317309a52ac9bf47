//! What llama.cpp keeps of earlier tokens: the KV cache, and the state of recurrent layers.

use super::sliding::Sliding;
use super::{Run, families};
use crate::error::{Error, Result};
use crate::quant::TensorType;

/// A cache has a cell for each token, rounded up to a multiple of this.
const CELL_PADDING: u64 = 256;
const INDEXER_KEY_LENGTH: &str = "attention.indexer.key_length";

#[derive(Default)]
pub struct Cache {
    pub kv_bytes: f64,
    pub state_bytes: f64,
    /// For each layer, the bytes of its recurrent state.
    pub states: Vec<f64>,
    /// The cells of the full and the sliding cache together, each of which needs a mask.
    pub masked_cells: f64,
}

impl Cache {
    pub fn of(run: &Run) -> Result<Self> {
        let (mut cache, cells) = (Self::default(), padded(run.context));
        if !families::has_cache(run.architecture) {
            let has_window = run.keys.count("attention.sliding_window").is_some();
            cache.masked_cells = run.batch as f64 * if has_window { 2.0 } else { 1.0 };
            return Ok(cache);
        }
        let sliding = Sliding::of(run);
        // A whole batch is stored before the tokens that leave the window are dropped.
        let window_cells = (sliding.as_ref()).map(|it| cells.min(padded(it.window + run.batch)));
        if !families::is_recurrent(run.architecture) {
            cache.masked_cells = cells + window_cells.unwrap_or(0.0);
        }
        for layer in 0..layers_with_cache(run) {
            let state = if is_recurrent(run, layer) {
                4.0 * state_len(run)
            } else {
                0.0
            };
            cache.states.push(state);
            cache.state_bytes += state;
            // Falcon-H1 has both kinds side by side in each layer.
            if is_recurrent(run, layer) && run.architecture != "falcon-h1" {
                continue;
            }
            let slides = sliding.as_ref().is_some_and(|it| it.layers[layer]);
            let own_cells = window_cells.filter(|_| slides).unwrap_or(cells);
            cache.kv_bytes += own_cells * cell_bytes(run, layer, slides)?;
            cache.kv_bytes += cells * indexer_cell_bytes(run, layer);
            cache.add_compressed(run, layer);
        }
        // Its layers run several times, each time with a cache of their own.
        cache.kv_bytes *= run.size("num_loops").max(1.0);
        Ok(cache)
    }

    /// DeepSeek-V4 also keeps one key for every few tokens, and the tokens that wait to be merged.
    fn add_compressed(&mut self, run: &Run, layer: usize) {
        let key_len = run.size("attention.key_length");
        let (ratio, len, overlap) = match run.keys.item("attention.compress_ratios", layer) {
            Some(4) => (4, key_len + run.size(INDEXER_KEY_LENGTH), 2.0),
            Some(128) => (128, key_len, 1.0),
            _ => return,
        };
        let cells = padded((padded(run.context) as u64).div_ceil(ratio));
        self.kv_bytes += cells * bytes(run.options.key_type, len);
        // Keys and scores, in f32.
        self.state_bytes += 2.0 * 4.0 * (overlap * ratio as f64) * (overlap * len);
    }
}

fn padded(tokens: u64) -> f64 {
    tokens.next_multiple_of(CELL_PADDING) as f64
}

fn bytes(ty: TensorType, len: f64) -> f64 {
    len * ty.bits_per_weight() / 8.0
}

/// The later layers of Gemma 3n and Gemma 4 read the cache of earlier ones.
fn layers_with_cache(run: &Run) -> usize {
    let shared = run.keys.integer("attention.shared_kv_layers");
    match run.architecture {
        "gemma3n" => run.layer_count.min(20),
        "gemma4" => run.layer_count.saturating_sub(shared.unwrap_or(0)),
        _ => run.layer_count,
    }
}

fn kv_head_count(run: &Run, layer: usize) -> f64 {
    let stated = run.keys.in_layer("attention.head_count_kv", layer);
    stated.map_or(run.head_count(layer), |count| count as f64)
}

/// One token's keys and values in one layer.
fn cell_bytes(run: &Run, layer: usize, slides: bool) -> Result<f64> {
    let head_len = |key: &str| {
        let in_window = run.keys.count(&format!("{key}_swa")).filter(|_| slides);
        let usual = (run.width() / run.head_count(0).max(1.0)).floor();
        (in_window.or(run.keys.count(key))).map_or(usual, |len| len as f64)
    };
    let (key_type, value_type) = (run.options.key_type, run.options.value_type);
    let (key_len, value_len) = (
        head_len("attention.key_length"),
        head_len("attention.value_length"),
    );
    // Latent attention reads its values out of the keys.
    let is_latent =
        run.keys.count("attention.key_length_mla").is_some() || run.architecture == "deepseek4";
    let refuse = |cause: String, remedy| Err(Error::invalid(&run.model.label, cause, remedy));
    if is_latent && key_type != value_type {
        let cause = "llama.cpp caches its keys and values together, in one type";
        return refuse(
            cause.into(),
            "Give --cache-type-k and --cache-type-v the same type.",
        );
    }
    for (ty, len) in [(key_type, key_len), (value_type, value_len)] {
        if len % ty.block_len() as f64 != 0.0 {
            let cause = format!("llama.cpp cannot cache its heads of {len} values as {ty}");
            return refuse(cause, "Use the cache type f16.");
        }
    }
    if value_type.is_quantized() && !families::has_flash_attention(run.architecture) {
        let cause = "llama.cpp runs it without flash attention, which quantized values need";
        return refuse(cause.into(), "Leave out --cache-type-v.");
    }
    let values = if is_latent { 0.0 } else { value_len };
    Ok(kv_head_count(run, layer) * (bytes(key_type, key_len) + bytes(value_type, values)))
}

/// Sparse attention has a second cache, from which an indexer picks the tokens to attend to.
fn indexer_cell_bytes(run: &Run, layer: usize) -> f64 {
    let key = bytes(run.options.key_type, run.size(INDEXER_KEY_LENGTH));
    match run.architecture {
        "deepseek32" => key,
        "glm-dsa" if run.keys.item("attention.indexer.types", layer) != Some(0) => key,
        // llama.cpp also makes room for values, which it does not use.
        "minimax-m3" if layer as f64 >= run.size("leading_dense_block_count") => {
            key + bytes(run.options.value_type, run.size("attention.value_length"))
        }
        _ => 0.0,
    }
}

fn is_recurrent(run: &Run, layer: usize) -> bool {
    let keys = &run.keys;
    let has_no_heads = kv_head_count(run, layer) == 0.0;
    match run.architecture {
        "falcon-h1" => true,
        "qwen3next" | "qwen35" | "qwen35moe" => {
            let interval = keys.count("full_attention_interval").unwrap_or(4);
            let listed = keys.in_layer("attention.recurrent_layers", layer);
            listed.map_or(!(layer + 1).is_multiple_of(interval), |flag| flag != 0)
        }
        "nemotron_h" | "nemotron_h_moe" => {
            has_no_heads && keys.in_layer("feed_forward_length", layer) == Some(0)
        }
        architecture => families::is_recurrent(architecture) || has_no_heads,
    }
}

/// The numbers that a recurrent layer keeps: its last few inputs, and its state.
fn state_len(run: &Run) -> f64 {
    let earlier = |kernel: f64| (kernel - 1.0).max(0.0);
    let (kernel, width) = (run.size("ssm.conv_kernel"), run.width());
    if let Some(head_len) = run.keys.count("wkv.head_size") {
        let shifted = run.keys.integer("token_shift_count").unwrap_or(2);
        width * (shifted + head_len) as f64
    } else if let Some(kernel) = run.keys.count("shortconv.l_cache") {
        width * earlier(kernel as f64)
    } else if let Some(head_len) = run.keys.count("kda.head_dim") {
        let head_len = head_len as f64;
        run.head_count(0) * head_len * (3.0 * earlier(kernel) + head_len)
    } else {
        let (inner, state) = (run.size("ssm.inner_size"), run.size("ssm.state_size"));
        earlier(kernel) * (inner + 2.0 * run.size("ssm.group_count") * state) + inner * state
    }
}
