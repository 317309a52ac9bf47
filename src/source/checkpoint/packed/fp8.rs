//! Small floats under the weight's own name, beside their scales: FP8 as transformers, DeepSeek
//! and FBGEMM save it, and ModelOpt's FP8 and FP4.

use safetensors::Dtype;
use serde_json::Value;

use super::parts::{Fault, Parts, expect_shape, in_module_of, last_part};
use super::scaled::{Block, Scaled};
use super::scheme::{Choice, Scheme};
use super::settings::block;
use super::{codes, mxfp4};
use crate::source::checkpoint::entry::Entry;
use crate::source::{ShapeError, Tensor};

const USUAL_BLOCK: Block = [128, 128];
const MAX_SHARDS: u64 = 16;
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

impl SmallFloats {
    fn fp8(&self, stored: &Entry, scales: Tensor) -> Result<Tensor, ShapeError> {
        let codes = codes::numbers(stored)?;
        let Some(shards) = self.fused_shards(stored, scales.shape()) else {
            return Scaled::new(codes, scales, &[self.block])?.into_tensor();
        };
        let by_shard = |matrix: &Tensor| {
            matrix.reshape(vec![shards, matrix.shape()[0] / shards, matrix.row_len()])
        };
        let scaled = Scaled::new(by_shard(&codes)?, by_shard(&scales)?, &[self.block])?;
        scaled.into_tensor()?.reshape(stored.shape.clone())
    }

    /// MiMo-V2.5 joins shards of Q, K and V that were quantized apart, so a short block may end each.
    fn fused_shards(&self, stored: &Entry, scales: &[u64]) -> Option<u64> {
        let (&[rows, _], &[blocks, _]) = (&*stored.shape, scales) else {
            return None;
        };
        let fits = |&shards: &u64| {
            rows.is_multiple_of(shards)
                && shards * (rows / shards).div_ceil(self.block[0]) == blocks
        };
        let counts = Vec::from_iter((1..=MAX_SHARDS).filter(fits));
        match counts[..] {
            [shards] if shards > 1 && stored.name.ends_with(".qkv_proj.weight") => Some(shards),
            _ => None,
        }
    }

    /// It has a name of its own for the scales. Its four-bit experts are MXFP4, which GGUF has too.
    fn as_deepseek_v4(&self, stored: &Entry, scale: &Entry) -> Result<Tensor, ShapeError> {
        match *stored.shape {
            _ if Some(stored.dtype) != self.fp4 => self.fp8(stored, codes::scales(scale)?),
            [rows, bytes]
                if bytes % 16 == 0 && matches!(scale.dtype, Dtype::F8_E8M0 | Dtype::U8) =>
            {
                expect_shape(scale, &[rows, bytes / 16])?;
                mxfp4::kept(stored.bytes()?, scale.bytes()?, vec![rows, 2 * bytes])
            }
            _ => Scaled::new(codes::fp4(stored)?, codes::scales(scale)?, &[])?.into_tensor(),
        }
    }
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
        if let Some(scale) = parts.optional(&in_module_of(weight, "scale"))? {
            return Ok(self.as_deepseek_v4(stored, scale)?);
        }
        // Despite its name, the first multiplies too. The second is in Mistral's own format.
        let inverse = parts.optional(&format!("{weight}_scale_inv"))?;
        let scale = match inverse.or(parts.optional(&in_module_of(weight, "qscale_weight"))?) {
            Some(scale) => scale,
            None => parts.required(&format!("{weight}_scale"))?,
        };
        let mut scales = codes::scales(scale)?;
        if Some(stored.dtype) != self.fp4 {
            return Ok(self.fp8(stored, scales)?);
        }
        if scale.dtype == Dtype::F8_E4M3 {
            let overall = parts.required(&format!("{weight}_scale_2"))?.floats()?;
            scales = Scaled::new(scales, overall, &[])?.into_tensor()?;
        }
        Ok(Scaled::new(codes::fp4(stored)?, scales, &[])?.into_tensor()?)
    }
}
