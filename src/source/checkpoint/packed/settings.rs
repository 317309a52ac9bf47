//! Reads single values from a model's quantization settings.

use serde_json::Value;

use super::scaled::Block;

/// The first of `keys` that holds text, in lower case.
pub fn text(settings: &Value, keys: &[&str]) -> Option<String> {
    (keys.iter()).find_map(|&key| Some(settings[key].as_str()?.to_lowercase()))
}

pub fn is_filled(setting: &Value) -> bool {
    setting.as_object().is_some_and(|map| !map.is_empty())
}

/// From a pair of sizes, or from the size of a group within a row.
pub fn block(setting: &Value) -> Option<Block> {
    let size = |value: &Value| value.as_u64().filter(|&size| size > 0);
    match setting.as_array().map(Vec::as_slice) {
        Some([rows, columns]) => Some([size(rows)?, size(columns)?]),
        _ => Some([1, size(setting)?]),
    }
}
