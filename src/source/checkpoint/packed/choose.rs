//! Finds which scheme a model was quantized with.

use std::fmt::Display;

use serde_json::Value;

use super::scheme::{Choice, Scheme};
use super::settings::{is_filled, text};
use super::{awq, bitsandbytes, compressed_tensors, fp8, gptq, mlx, mxfp4};
use crate::error::{Error, Result};
use crate::source::{Config, Repository};

const MLX_KEY: &str = "quantization";
const KEYS: [&str; 3] = ["quantization_config", "compression_config", MLX_KEY];
/// The files that quantizers write beside config.json, each with a key that marks it as theirs.
const SIDE_FILES: [(&str, &str, &str); 3] = [
    ("quantize_config.json", "bits", "gptq"),
    ("quant_config.json", "w_bit", "awq"),
    ("hf_quant_config.json", "quantization", "modelopt"),
];

/// Refuses a scheme that is not read: its weights, taken as plain ones, would lose their scales.
pub fn scheme_of(repository: &dyn Repository, config: &Config) -> Result<Option<Box<dyn Scheme>>> {
    let Some((label, settings)) = settings_of(repository, config)? else {
        return Ok(None);
    };
    let is_set = |key: &str| settings[key] == true;
    // An export may keep the settings of the quantized model that it was made from.
    let of_mlx = (config.settings.get(MLX_KEY))
        .filter(|own| own["bits"].is_u64() && own["quant_method"].is_null());
    let choice = match text(&settings, &["quant_method"]).as_deref() {
        _ if let Some(own) = of_mlx => mlx::scheme(own, config.model_type()),
        Some("auto-round") => auto_round(&settings),
        Some("awq") => awq::scheme(&settings),
        Some("bitsandbytes") => bitsandbytes::scheme(),
        None if is_set("load_in_4bit") || is_set("load_in_8bit") => bitsandbytes::scheme(),
        Some("compressed-tensors") => compressed_tensors::scheme(&settings),
        Some("fp8" | "mxfp8") => fp8::transformers(&settings),
        Some("fbgemm_fp8") => fp8::fbgemm(),
        Some("gptq") => gptq::scheme(&settings),
        Some("modelopt") => fp8::modelopt(&settings),
        Some("mxfp4") => mxfp4::scheme(),
        Some(other) => Err(other.into()),
        None => Err("an unnamed scheme".into()),
    };
    choice.map(Some).map_err(|name| {
        Error::invalid(
            label,
            format!("the weights are already quantized with {name}, which is not read"),
            "Convert the unquantized model. If these weights are plain, remove the quantization \
             settings.",
        )
    })
}

/// The quantization settings, after what messages call the file that holds them.
fn settings_of(repository: &dyn Repository, config: &Config) -> Result<Option<(String, Value)>> {
    let own = (KEYS.iter()).find_map(|&key| config.settings.get(key).filter(|own| is_filled(own)));
    let mut found = own.map(|own| (config.label.clone(), own.clone()));
    for (file, mark, method) in SIDE_FILES {
        let named = (found.as_ref()).and_then(|(_, own)| text(own, &["quant_method"]));
        if named.is_some_and(|named| named != method) {
            continue;
        }
        let Some(mut side) = (repository.json_object(file)?).filter(|s| s.contains_key(mark))
        else {
            continue;
        };
        side.entry("quant_method").or_insert(method.into());
        // config.json wins, but some savers leave out of it what they do not know.
        if let Some((_, Value::Object(own))) = &found {
            side.extend(own.clone());
        }
        let label = found.map_or_else(|| repository.describe(file), |(label, _)| label);
        found = Some((label, Value::Object(side)));
    }
    Ok(found)
}

/// It has no layout of its own.
fn auto_round(settings: &Value) -> Choice {
    let variant = |what: &dyn Display| Err(format!("auto-round ({what})"));
    for key in ["rotation_config", "spinquant_config"] {
        if is_filled(&settings[key]) {
            return variant(&key);
        }
    }
    if let Some(other) = text(settings, &["data_type"]).filter(|ty| !ty.starts_with("int")) {
        return variant(&other);
    }
    let format = text(settings, &["packing_format", "backend"]);
    match format.as_deref().unwrap_or("auto") {
        "auto" | "auto_round:auto_gptq" | "auto_round:gptq" => gptq::with_zeros(settings, true),
        "auto_round" | "auto_round:gptqmodel" => gptq::with_zeros(settings, false),
        "auto_round:auto_awq" | "auto_round:awq" => awq::with_version(settings, "gemm"),
        other => variant(&other),
    }
}
