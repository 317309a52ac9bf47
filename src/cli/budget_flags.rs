//! The flags that choose each tensor's type to fit a size.

use std::num::{NonZeroU32, NonZeroU64};

use clap::{ArgGroup, Args};

use super::usage::wrong_usage;
use super::values::byte_size;
use crate::calibrate::Budget;
use crate::quant::TensorType::{self, *};
use crate::runtime_memory::ContextOptions;

const HEADING: &str = "Target size";
/// Those that llama.cpp offers.
const CACHE_TYPES: [TensorType; 9] = [F32, F16, BF16, Q8_0, Q4_0, Q4_1, IQ4_NL, Q5_0, Q5_1];

#[derive(Args)]
#[command(group = ArgGroup::new("budget").conflicts_with_all(["like", "pure", "only_split"]))]
pub struct BudgetFlags {
    /// Choose each tensor's type so that the file has this size, such as 4.5G. This calibrates,
    /// unless --imatrix is given
    #[arg(long, value_name = "SIZE", help_heading = HEADING, groups = ["calibrated", "budget"])]
    #[arg(value_parser = byte_size)]
    target_size: Option<NonZeroU64>,
    /// Like --target-size, but in bits per weight
    #[arg(long, value_name = "BITS", help_heading = HEADING, groups = ["calibrated", "budget"])]
    #[arg(value_parser = bits_per_weight)]
    target_bpw: Option<f64>,
    /// Like --target-size, but for the memory that llama.cpp takes, such as 8GiB: the weights, the
    /// KV cache, the buffers and the projector
    #[arg(long, value_name = "SIZE", help_heading = HEADING, groups = ["calibrated", "budget"])]
    #[arg(value_parser = byte_size)]
    fit: Option<NonZeroU64>,
    /// The context that --fit leaves room for, in tokens [default: 8192, or the model's if less]
    #[arg(long, value_name = "N", help_heading = HEADING, value_parser = token_count)]
    ctx_size: Option<NonZeroU32>,
    /// The type of the cached keys that --fit counts, such as q8_0 [default: f16]
    #[arg(long, value_name = "TYPE", help_heading = HEADING, value_parser = cache_type)]
    cache_type_k: Option<TensorType>,
    /// The type of the cached values that --fit counts [default: f16]
    #[arg(long, value_name = "TYPE", help_heading = HEADING, value_parser = cache_type)]
    cache_type_v: Option<TensorType>,
}

impl BudgetFlags {
    pub fn budget(&self) -> Option<Budget> {
        let (size, keys, values) = (self.ctx_size, self.cache_type_k, self.cache_type_v);
        // clap's `requires` would accept any other flag of the group in place of --fit.
        if self.fit.is_none() && (size.is_some() || keys.or(values).is_some()) {
            wrong_usage(
                "--ctx-size, --cache-type-k and --cache-type-v apply only with --fit; the length of a calibration chunk is --chunk-len",
            );
        }
        let context = ContextOptions {
            size,
            key_type: keys.unwrap_or(F16),
            value_type: values.unwrap_or(F16),
        };
        let by_size = self.target_size.map(|bytes| Budget::Bytes(bytes.get()));
        let by_memory = self.fit.map(|bytes| Budget::Memory(bytes.get(), context));
        (by_size.or(by_memory)).or(self.target_bpw.map(Budget::BitsPerWeight))
    }
}

fn bits_per_weight(text: &str) -> Result<f64, &'static str> {
    let bits = text.parse().ok().filter(|bits| (1.0..=32.0).contains(bits));
    bits.ok_or("expected a number from 1 to 32, such as 4.25")
}

fn token_count(text: &str) -> Result<NonZeroU32, &'static str> {
    (text.parse().ok()).ok_or("expected a number of tokens from 1 to 4294967295, such as 16384")
}

fn cache_type(name: &str) -> Result<TensorType, String> {
    let named = (CACHE_TYPES.into_iter()).find(|ty| ty.name().eq_ignore_ascii_case(name));
    named.ok_or_else(|| {
        let valid = CACHE_TYPES.map(|ty| ty.name().to_lowercase()).join(", ");
        format!("llama.cpp's cache has no such type; the valid ones are {valid}")
    })
}
