//! MLX's quantized layers: codes end to end in 32-bit words, and a scale for each group of a row.

use safetensors::Dtype;
use serde_json::Value;

use super::codes::{First, by_byte, byte_table, codes, counting, e4m3, e8m0, fp4_table};
use super::mxfp4;
use super::parts::{Fault, Parts, expect_shape, in_module_of};
use super::scaled::Scaled;
use super::scheme::{Choice, Scheme};
use crate::source::Tensor;
use crate::source::checkpoint::entry::Entry;
use crate::source::tensor::ShapeError;

struct Mlx {
    /// Those of the whole model, and under a module's name those that differ.
    settings: Value,
    /// Whether MXFP4 experts stay in that type, as they do when gpt-oss is not exported.
    keeps_experts: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Affine,
    Mxfp4,
    Nvfp4,
    Mxfp8,
}

struct Format {
    mode: Mode,
    bits: u64,
    group_size: u64,
}

impl Format {
    /// A module's own settings replace the model's whole: what they omit takes MLX's default.
    fn of(settings: &Value) -> Result<Self, String> {
        let name = settings["mode"].as_str().unwrap_or("affine");
        let (mode, bits, group_size) = match name {
            "affine" => (Mode::Affine, 4, 64),
            "mxfp4" => (Mode::Mxfp4, 4, 32),
            "nvfp4" => (Mode::Nvfp4, 4, 16),
            "mxfp8" => (Mode::Mxfp8, 8, 32),
            _ => return Err(format!("the mode {name}")),
        };
        let stated = |key: &str, default| settings[key].as_u64().unwrap_or(default);
        let format = Self {
            mode,
            bits: stated("bits", bits),
            group_size: stated("group_size", group_size),
        };
        let is_known = match mode {
            Mode::Affine => (1..=8).contains(&format.bits) && format.group_size > 0,
            _ => (format.bits, format.group_size) == (bits, group_size),
        };
        let (bits, group_size) = (format.bits, format.group_size);
        (is_known.then_some(format))
            .ok_or_else(|| format!("{name} with {bits} bits in groups of {group_size}"))
    }

    /// The shapes of the weight and of its scales.
    fn shapes(&self, codes: &Entry) -> Result<[Vec<u64>; 2], ShapeError> {
        let (words, outer) = codes.shape.split_last().ok_or("it has no rows")?;
        let columns = words * 32 / self.bits;
        if columns * self.bits != words * 32 || !columns.is_multiple_of(self.group_size) {
            return Err(format!(
                "a row of {words} words is not whole groups of {} codes of {} bits",
                self.group_size, self.bits
            ));
        }
        Ok([columns, columns / self.group_size].map(|len| [outer, &[len]].concat()))
    }
}

pub fn scheme(settings: &Value, model_type: Option<&str>) -> Choice {
    Format::of(settings).map_err(|what| format!("MLX ({what})"))?;
    Ok(Box::new(Mlx {
        settings: settings.clone(),
        keeps_experts: model_type == Some("gpt_oss"),
    }))
}

impl Scheme for Mlx {
    fn name(&self) -> &'static str {
        "MLX"
    }

    fn weight_of(&self, entry: &Entry) -> Option<String> {
        (entry.dtype == Dtype::U32 && entry.name.ends_with(".weight")).then(|| entry.name.clone())
    }

    fn unpack(&self, weight: &str, packed: &Entry, parts: &mut Parts) -> Result<Tensor, Fault> {
        let own = &self.settings[weight.trim_end_matches(".weight")];
        let format = Format::of(if own.is_object() { own } else { &self.settings })?;
        let [shape, scales_shape] = format.shapes(packed)?;
        let scales = parts.required(&in_module_of(weight, "scales"))?;
        expect_shape(scales, &scales_shape)?;
        if format.mode != Mode::Affine && scales.dtype != Dtype::U8 {
            return Err(format!("the type of {} is {}, not U8", scales.name, scales.dtype).into());
        }
        let (table, factors) = match format.mode {
            Mode::Mxfp4 if self.keeps_experts && shape.len() == 3 => {
                return Ok(mxfp4::kept(packed.bytes()?, scales.bytes()?, shape)?);
            }
            Mode::Affine => (counting(format.bits, 0), scales.floats()?),
            Mode::Mxfp4 => (fp4_table(), by_byte(scales, e8m0)?),
            Mode::Nvfp4 => (fp4_table(), by_byte(scales, e4m3)?),
            Mode::Mxfp8 => (byte_table(e4m3), by_byte(scales, e8m0)?),
        };
        let values = codes(packed, First::Low, table, shape)?;
        let mut scaled = Scaled::in_runs(values, factors, format.group_size)?;
        if format.mode == Mode::Affine {
            scaled =
                scaled.with_offsets(parts.required(&in_module_of(weight, "biases"))?.floats()?)?;
        }
        Ok(scaled.into_tensor()?)
    }
}
