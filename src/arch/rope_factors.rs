//! What each rotary frequency is divided by, for the types that the runtime takes only as a tensor.

use std::f64::consts::TAU;

use minijinja::Value;

use super::value::{Failure, Fields, fields, number};

const MAX_ROTARY_SIZE: u64 = 1 << 16;
/// A divisor that keeps a pair from turning.
const STILL: f64 = 1e30;

/// `rope` is in the form that `rope::define` gives.
pub fn rope_factors(rope: &Value, rotary_size: u64) -> Result<Vec<f64>, Failure> {
    if rotary_size > MAX_ROTARY_SIZE {
        return Err(format!(
            "a head of {rotary_size} is past the limit of {MAX_ROTARY_SIZE}"
        ));
    }
    let rope = fields(rope).ok_or_else(|| format!("{rope} is not an object of rope settings"))?;
    match rope.get("type").and_then(Value::as_str) {
        Some("llama3") => banded_factors(&rope, rotary_size),
        Some("default") => Ok(vec![1.0; rotary_size as usize / 2]),
        Some("proportional") => proportional_factors(&rope, rotary_size),
        kind => Err(format!(
            "the rope type \"{}\" has no factors",
            kind.unwrap_or_default()
        )),
    }
}

fn required(rope: &Fields, name: &str) -> Result<f64, Failure> {
    let missing = || format!("the rope setting \"{name}\" is missing");
    number(rope.get(name).ok_or_else(missing)?)
}

/// 1 for the frequencies that turn often within the original context, the whole factor for those
/// that turn rarely, and a blend between.
fn banded_factors(rope: &Fields, rotary_size: u64) -> Result<Vec<f64>, Failure> {
    let setting = |name| required(rope, name);
    let (theta, factor) = (setting("theta")?, setting("factor")?);
    let (few, many) = (setting("low_freq_factor")?, setting("high_freq_factor")?);
    let context = setting("original_context")?;
    let divisor = |pair: u64| {
        let turns = context / TAU / theta.powf(2.0 * pair as f64 / rotary_size as f64);
        let kept = match turns {
            _ if turns >= many => 1.0,
            _ if turns <= few => 0.0,
            _ => (turns - few) / (many - few),
        };
        1.0 / (kept + (1.0 - kept) / factor)
    };
    Ok((0..rotary_size / 2).map(divisor).collect())
}

/// The frequencies are those of the whole head, but only the fastest share of them turn.
fn proportional_factors(rope: &Fields, rotary_size: u64) -> Result<Vec<f64>, Failure> {
    let turning = (required(rope, "partial_rotary_factor")? * rotary_size as f64) as u64 / 2;
    let factor = required(rope, "factor")?;
    let divisor = |pair| if pair < turning { factor } else { STILL };
    Ok((0..rotary_size / 2).map(divisor).collect())
}
