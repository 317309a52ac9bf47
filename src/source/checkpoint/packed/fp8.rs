//! Small floats under the weight's own name, beside their scales: FP8 as transformers, DeepSeek
//! and FBGEMM save it, and ModelOpt's FP8 and FP4.

use safetensors::Dtype;
use serde_json::Value;

use super::codes;
use super::parts::{Fault, Parts, in_module_of, last_part};
use super::scaled::{Block, Scaled};
use super::scheme::{Choice, Scheme};
use super::settings::block;
use crate::source::Tensor;
use crate::source::checkpoint::entry::Entry;

const USUAL_BLOCK: Block = [128, 128];
const MODELOPT_ALGORITHMS: &[&str] = &[
    "FP8",
    "FP8_PB_WO",
    "FP8_PER_CHANNEL_PER_TOKEN",
    "MIXED_PRECISION",
    "MXFP4",
    "MXFP8",
    "NVFP4",
    "W4A16_MXFP4",
    "W4A16_NVFP4",
    "W4A8_MXFP4_FP8",
];

struct SmallFloats {
    name: &'static str,
    block: Block,
    /// The type of a tensor that has two four-bit floats in each byte.
    fp4: Option<Dtype>,
    /// Whether the scales of a stack of experts have their axes in the weight's order.
    reads_stacks: bool,
}

pub fn transformers(settings: &Value) -> Choice {
    Ok(Box::new(SmallFloats {
        name: "FP8",
        block: block(&settings["weight_block_size"]).unwrap_or(USUAL_BLOCK),
        fp4: Some(Dtype::I8),
        reads_stacks: true,
    }))
}

pub fn fbgemm() -> Choice {
    Ok(Box::new(SmallFloats {
        name: "FBGEMM's FP8",
        block: [1, u64::MAX],
        fp4: None,
        reads_stacks: false,
    }))
}

pub fn modelopt(settings: &Value) -> Choice {
    for level in [settings, &settings["quantization"]] {
        let layers = level["quantized_layers"].as_object();
        let layers = layers.into_iter().flat_map(|layers| layers.values());
        let mut named = layers.chain([level]).flat_map(|s| s["quant_algo"].as_str());
        if let Some(other) = named.find(|name| !MODELOPT_ALGORITHMS.contains(name)) {
            return Err(format!("ModelOpt's {other}"));
        }
    }
    Ok(Box::new(SmallFloats {
        name: "ModelOpt",
        block: USUAL_BLOCK,
        fp4: Some(Dtype::U8),
        reads_stacks: true,
    }))
}

impl Scheme for SmallFloats {
    fn name(&self) -> &'static str {
        self.name
    }

    fn weight_of(&self, entry: &Entry) -> Option<String> {
        let is_small =
            matches!(entry.dtype, Dtype::F8_E4M3 | Dtype::F8_E5M2) || Some(entry.dtype) == self.fp4;
        (is_small && !last_part(&entry.name).contains("scale")).then(|| entry.name.clone())
    }

    fn unpack(&self, weight: &str, stored: &Entry, parts: &mut Parts) -> Result<Tensor, Fault> {
        if stored.shape.len() > 2 && !self.reads_stacks {
            return Err("its stacks of experts are not read".to_owned().into());
        }
        // Despite its name, the first multiplies too. The second is in Mistral's own format.
        let inverse = parts.optional(&format!("{weight}_scale_inv"))?;
        let scale = match inverse.or(parts.optional(&in_module_of(weight, "qscale_weight"))?) {
            Some(scale) => scale,
            None => parts.required(&format!("{weight}_scale"))?,
        };
        let mut scales = codes::scales(scale)?;
        if Some(stored.dtype) != self.fp4 {
            let scaled = Scaled::new(codes::numbers(stored)?, scales, &[self.block])?;
            return Ok(scaled.into_tensor()?);
        }
        if scale.dtype == Dtype::F8_E4M3 {
            let overall = parts.required(&format!("{weight}_scale_2"))?.floats()?;
            scales = Scaled::new(scales, overall, &[])?.into_tensor()?;
        }
        Ok(Scaled::new(codes::fp4(stored)?, scales, &[])?.into_tensor()?)
    }
}
