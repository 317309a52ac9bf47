//! bitsandbytes: four-bit codes into a table (NF4, FP4) in runs that ignore rows, or bytes with a
//! scale for each row.

use safetensors::Dtype;
use serde::Deserialize;

use super::codes::{self, First};
use super::parts::{Fault, Parts, expect_shape, in_module_of};
use super::scaled::Scaled;
use super::scheme::{Choice, Scheme};
use crate::source::checkpoint::entry::Entry;
use crate::source::{Map, Tensor};

/// The values of `weight_format`.
const LAYOUTS: [&str; 4] = ["row", "col32", "col_turing", "col_ampere"];

struct BitsAndBytes;

/// JSON, stored as a tensor of bytes.
#[derive(Deserialize)]
struct State {
    shape: Vec<u64>,
    blocksize: u64,
    nested_blocksize: Option<u64>,
    nested_offset: Option<f32>,
}

pub fn scheme() -> Choice {
    Ok(Box::new(BitsAndBytes))
}

impl Scheme for BitsAndBytes {
    fn name(&self) -> &'static str {
        "bitsandbytes"
    }

    /// Four-bit codes are one column, which may be of a float type.
    fn weight_of(&self, entry: &Entry) -> Option<String> {
        let is_codes = matches!(entry.dtype, Dtype::U8 | Dtype::I8) || is_column(entry);
        (is_codes && entry.name.ends_with(".weight")).then(|| entry.name.clone())
    }

    fn unpack(&self, weight: &str, stored: &Entry, parts: &mut Parts) -> Result<Tensor, Fault> {
        for kind in ["nf4", "fp4"] {
            let name = format!("{weight}.quant_state.bitsandbytes__{kind}");
            if let Some(state) = parts.optional(&name)? {
                return four_bits(stored, state, parts);
            }
        }
        match stored.dtype {
            Dtype::I8 => eight_bits(stored, parts),
            Dtype::U8 => Err(format!("the values of {weight}.quant_state are missing").into()),
            _ => Ok(stored.floats()?),
        }
    }
}

fn is_column(entry: &Entry) -> bool {
    matches!(*entry.shape, [_, 1])
}

fn four_bits(stored: &Entry, state: &Entry, parts: &mut Parts) -> Result<Tensor, Fault> {
    let state: State = serde_json::from_slice(&parts.read_small(state)?)
        .map_err(|error| format!("{} is not valid: {error}", state.name))?;
    let mut part = |name: &str| parts.required(&format!("{}.{name}", stored.name));
    let table = |entry: &Entry, len| expect_shape(entry, &[len]).and_then(|()| entry.floats());
    let absmax = part("absmax")?;
    let scales = match (state.nested_blocksize, state.nested_offset) {
        // The scales are quantized in turn, around their mean.
        (Some(len), Some(mean)) => {
            let table = table(part("nested_quant_map")?, 256)?;
            let codes = codes::codes(absmax, First::Low, table, absmax.shape.clone())?;
            let scaled = Scaled::in_runs(codes, part("nested_absmax")?.floats()?, len)?;
            scaled.into_tensor()?.map(Map::Add(mean))
        }
        _ => absmax.floats()?,
    };
    let table = table(part("quant_map")?, 16)?;
    let codes = codes::codes(stored, First::High, table, state.shape)?;
    Ok(Scaled::in_runs(codes, scales, state.blocksize)?.into_tensor()?)
}

fn eight_bits(stored: &Entry, parts: &mut Parts) -> Result<Tensor, Fault> {
    let beside = |part| in_module_of(&stored.name, part);
    if let Some(format) = parts.optional(&beside("weight_format"))? {
        let index = parts.read_small(format)?.first().copied().unwrap_or(0);
        if index != 0 {
            let layout = LAYOUTS.get(usize::from(index)).unwrap_or(&"unknown");
            return Err(format!("its layout is {layout}, and only row is read").into());
        }
    }
    // The largest magnitude in each row.
    let largest = parts.required(&beside("SCB"))?.floats()?;
    let scaled = Scaled::new(codes::numbers(stored)?, largest, &[])?;
    Ok(scaled.into_tensor()?.map(Map::Mul(1.0 / 127.0)))
}
