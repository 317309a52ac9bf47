//! compressed-tensors, which llm-compressor writes. Each module may have its own format, which
//! the types and shapes of its parts show.

use std::collections::HashMap;
use std::sync::Mutex;

use safetensors::Dtype;
use serde_json::Value;

use super::codes::{self, First, Table, decode};
use super::parts::{Fault, Parts, expect_shape, word_shape};
use super::scaled::{Block, Scaled};
use super::scheme::{Choice, Scheme};
use super::settings::{block, is_filled, text};
use crate::error::Result;
use crate::source::checkpoint::entry::Entry;
use crate::source::tensor::{Computed, Reader, ShapeError, Stored, Tensor, by_rows};

const FORMATS: &[&str] = &[
    "dense",
    "float-quantized",
    "int-quantized",
    "mixed-precision",
    "mxfp4-pack-quantized",
    "mxfp8-quantized",
    "naive-quantized",
    "nvfp4-pack-quantized",
    "pack-quantized",
];

struct CompressedTensors {
    groups: Vec<Group>,
    shapes: Mutex<HashMap<Kind, [u64; 2]>>,
}

/// A weight's name without its numbers, and its packed shape.
type Kind = (String, Vec<u64>);

/// The settings that some modules share.
struct Group {
    bits: u64,
    is_float: bool,
    has_zeros: bool,
    /// Whether groups are not runs of inputs, so that `weight_g_idx` is needed.
    is_reordered: bool,
    block: Option<Block>,
}

pub fn scheme(settings: &Value) -> Choice {
    let variant = |what: &str| Err(format!("compressed-tensors ({what})"));
    if is_filled(&settings["transform_config"]) {
        return variant("transform_config");
    }
    let groups = settings["config_groups"].as_object();
    let groups = groups.into_iter().flat_map(|groups| groups.values());
    let levels = (groups.clone()).chain([settings, &settings["sparsity_config"]]);
    let mut formats = levels.flat_map(|level| text(level, &["format"]));
    if let Some(other) = formats.find(|format| !FORMATS.contains(&format.as_str())) {
        return variant(&other);
    }
    let group = |weights: &Value| Group {
        bits: weights["num_bits"].as_u64().unwrap_or(8),
        is_float: weights["type"] == "float",
        has_zeros: weights["symmetric"] == false,
        is_reordered: weights["actorder"] == "group" || weights["actorder"] == true,
        block: block(&weights["block_structure"]).or(block(&weights["group_size"])),
    };
    let weights = groups.map(|group| &group["weights"]);
    let groups = weights.filter(|weights| weights.is_object()).map(group);
    Ok(Box::new(CompressedTensors {
        groups: groups.collect(),
        shapes: Mutex::default(),
    }))
}

impl Scheme for CompressedTensors {
    fn name(&self) -> &'static str {
        "compressed-tensors"
    }

    fn weight_of(&self, entry: &Entry) -> Option<String> {
        let is_bytes = matches!(entry.dtype, Dtype::F8_E4M3 | Dtype::F8_E5M2 | Dtype::I8);
        let weight = (entry.name.strip_suffix("_packed")).or(is_bytes.then_some(&entry.name))?;
        weight.ends_with(".weight").then(|| weight.into())
    }

    fn unpack(&self, weight: &str, stored: &Entry, parts: &mut Parts) -> Result<Tensor, Fault> {
        let beside = |part: &str| format!("{weight}_{part}");
        let scale = parts.required(&beside("scale"))?;
        let mut scales = codes::scales(scale)?;
        let (codes, packed_bits) = match stored.dtype {
            Dtype::U8 => (codes::fp4(stored)?, Some(4)),
            _ if stored.name == weight => (codes::numbers(stored)?, None),
            _ => {
                let shape = parts.required(&beside("shape"))?;
                let shape = self.shape_of(stored, shape, parts)?;
                let (codes, bits) = self.integers(stored, shape)?;
                (codes, Some(bits))
            }
        };
        if scale.dtype == Dtype::F8_E4M3 {
            let overall = parts.required(&beside("global_scale"))?.floats()?;
            let quotients = Scaled::new(scales, overall, &[])?.dividing();
            scales = quotients.into_tensor()?;
        }

        let is_float = !matches!(stored.dtype, Dtype::I8 | Dtype::I32);
        let groups = Vec::from_iter(self.groups.iter().filter(|group| {
            group.is_float == is_float && packed_bits.is_none_or(|bits| bits == group.bits)
        }));
        // A part is missed only if every group that the module may be in has it.
        let mut part = |name: &str, is_needed: fn(&Group) -> bool| match !groups.is_empty()
            && groups.iter().copied().all(is_needed)
        {
            true => parts.required(&beside(name)).map(Some),
            false => parts.optional(&beside(name)),
        };
        let zeros = match (part("zero_point", |group| group.has_zeros)?, packed_bits) {
            (Some(zeros), Some(bits)) if zeros.dtype == Dtype::I32 => {
                Some(packed_zeros(zeros, bits, scales.shape())?)
            }
            (zeros, _) => zeros.map(codes::numbers).transpose()?,
        };
        let blocks = Vec::from_iter(groups.iter().flat_map(|group| group.block));
        let mut scaled = match part("g_idx", |group| group.is_reordered)? {
            Some(index) => Scaled::indexed(codes, scales, index)?,
            None => Scaled::new(codes, scales, &blocks)?,
        };
        if let Some(zeros) = zeros {
            scaled = scaled.with_zeros(zeros)?;
        }
        Ok(scaled.into_tensor()?)
    }
}

impl CompressedTensors {
    /// Read once for all layers and experts: on the Hub each read is a request, and a mixture has
    /// tens of thousands of weights.
    fn shape_of(&self, stored: &Entry, shape: &Entry, parts: &Parts) -> Result<[u64; 2], Fault> {
        expect_shape(shape, &[2])?;
        let kind = (
            stored.name.replace(char::is_numeric, ""),
            stored.shape.clone(),
        );
        let mut shapes = self.shapes.lock().expect("no holder panics");
        if !shapes.contains_key(&kind) {
            shapes.insert(kind.clone(), read_shape(shape, parts)?);
        }
        Ok(shapes[&kind])
    }

    /// Signed codes, raised to be positive, in rows padded to whole words. Also their bits.
    fn integers(&self, stored: &Entry, shape: [u64; 2]) -> Result<(Tensor, u64), ShapeError> {
        let ([rows, words], [outputs, inputs]) = (word_shape(stored)?, shape);
        let integer_groups = self.groups.iter().filter(|group| !group.is_float);
        let fits = |bits: &u64| {
            (1..=8).contains(bits)
                && [rows, words] == [outputs, inputs.saturating_mul(*bits).div_ceil(32)]
                && words * 32 % bits == 0
        };
        let bits = (integer_groups.map(|group| group.bits).find(fits)).ok_or_else(|| {
            let found = &stored.shape;
            format!("its shape {found:?} is not {shape:?} packed with any num_bits of the config")
        })?;
        let table = codes::counting(bits, 1 << (bits - 1));
        let padded = codes::codes(stored, First::Low, table, vec![rows, words * 32 / bits])?;
        Ok((padded.slice(1, 0, inputs)?, bits))
    }
}

fn read_shape(entry: &Entry, parts: &Parts) -> Result<[u64; 2], Fault> {
    let bytes = parts.read_small(entry)?;
    let axis = |bytes: &[u8]| (bytes.iter().rev()).fold(0, |n, &byte| n << 8 | u64::from(byte));
    let (outputs, inputs) = bytes.split_at(bytes.len() / 2);
    Ok([axis(outputs), axis(inputs)])
}

/// Zero points that are packed along the outputs, so down the stored columns.
#[derive(Debug)]
struct PackedZeros {
    stored: Stored,
    bits: u64,
    groups: u64,
    table: Table,
}

fn packed_zeros(entry: &Entry, bits: u64, shape: &[u64]) -> Result<Tensor, ShapeError> {
    let &[outputs, groups] = shape else {
        return Err(format!("{} belongs to no matrix", entry.name));
    };
    expect_shape(entry, &[(outputs * bits).div_ceil(32), groups])?;
    let zeros = PackedZeros {
        stored: entry.bytes()?,
        bits,
        groups,
        table: std::array::from_fn(|code| code as f32 - f32::from(1u8 << (bits - 1))),
    };
    Tensor::computed(zeros, shape.to_vec())
}

impl Computed for PackedZeros {
    fn origin(&self) -> Option<&Stored> {
        Some(&self.stored)
    }

    fn read(&self, reader: &mut Reader, start: u64, out: &mut [f32]) -> Result<()> {
        let (bits, groups) = (self.bits as usize, self.groups as usize);
        by_rows(self.groups, start, out, |output, first, out| {
            let (row, shift) = (output * self.bits / 32, (output * self.bits % 32) as usize);
            let len = (shift + bits).div_ceil(32) * groups * 4;
            let bytes = reader.read_bytes(&self.stored, row * self.groups * 4, len)?;
            let words = bytes.as_chunks::<4>().0;
            for (group, out) in (first..).zip(out.chunks_mut(1)) {
                let next = words.get(groups + group).copied().unwrap_or_default();
                let both = [words[group], next];
                decode(
                    both.as_flattened(),
                    shift,
                    bits,
                    First::Low,
                    &self.table,
                    out,
                );
            }
            Ok(())
        })
    }
}
