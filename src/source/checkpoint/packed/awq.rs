//! AWQ: four-bit codes, with a zero and a scale for each group of inputs.

use serde_json::Value;

use super::codes::{self, First};
use super::gptq;
use super::parts::{Fault, Parts, expect_shape, in_module_of, word_shape};
use super::scaled::Scaled;
use super::scheme::{Choice, Scheme};
use super::settings::text;
use super::transposed::{self, Field};
use crate::source::Tensor;
use crate::source::checkpoint::entry::Entry;

const USUAL_GROUP_SIZE: i64 = 128;

enum Awq {
    /// Stored transposed, and packed along the outputs.
    Gemm,
    /// Packed along the inputs. The groups are padded, so only the settings give their size.
    Gemv { group_size: Option<u64> },
}

pub fn scheme(settings: &Value) -> Choice {
    if text(settings, &["backend"]).is_some_and(|backend| backend == "llm-awq") {
        return Err("AWQ in the llm-awq format".into());
    }
    let version = text(settings, &["version", "checkpoint_format", "format"]);
    with_version(settings, version.as_deref().unwrap_or("gemm"))
}

pub fn with_version(settings: &Value, version: &str) -> Choice {
    let number = |keys: [&str; 2]| keys.iter().find_map(|&key| settings[key].as_i64());
    let group_size = number(["group_size", "q_group_size"]).unwrap_or(USUAL_GROUP_SIZE);
    let group_size = u64::try_from(group_size).ok().filter(|&size| size > 0);
    match (number(["bits", "w_bit"]).unwrap_or(4), version) {
        (4, "gemm") => Ok(Box::new(Awq::Gemm)),
        (4, "gemv") => Ok(Box::new(Awq::Gemv { group_size })),
        (4, other) => Err(format!("AWQ in the {other} format")),
        (bits, _) => Err(format!("AWQ of {bits} bits")),
    }
}

impl Scheme for Awq {
    fn name(&self) -> &'static str {
        "AWQ"
    }

    fn weight_of(&self, entry: &Entry) -> Option<String> {
        gptq::weight_of(entry)
    }

    fn unpack(&self, weight: &str, stored: &Entry, parts: &mut Parts) -> Result<Tensor, Fault> {
        let beside = |part: &str| in_module_of(weight, part);
        let scales = parts.required(&beside("scales"))?;
        let zeros = parts.required(&beside("qzeros"))?;
        let (shape, zeros_shape) = (word_shape(stored)?, word_shape(zeros)?);
        let [codes, zeros, scales] = match *self {
            Self::Gemm => {
                expect_shape(scales, &[zeros_shape[0], shape[1] * 8])?;
                [
                    transposed::across(stored, shape, Field::Interleaved)?,
                    transposed::across(zeros, zeros_shape, Field::Interleaved)?,
                    transposed::floats(scales)?,
                ]
            }
            Self::Gemv { group_size } => {
                expect_shape(scales, &[shape[0], zeros_shape[1] * 8])?;
                let along_rows = |entry, [rows, words]: [u64; 2]| {
                    let table = codes::counting(4, 0);
                    codes::codes(entry, First::Low, table, vec![rows, words * 8])
                };
                let groups = group_size.map_or(1, |size| (shape[1] * 8).div_ceil(size));
                [
                    along_rows(stored, shape)?,
                    along_rows(zeros, zeros_shape)?.slice(1, 0, groups)?,
                    scales.floats()?.slice(1, 0, groups)?,
                ]
            }
        };
        let scaled = Scaled::new(codes, scales, &[])?;
        Ok(scaled.with_zeros(zeros)?.into_tensor()?)
    }
}
