//! Brings the many spellings of rotary settings into one form, by transformers' rules.

use std::collections::BTreeMap;
use std::f64::consts::TAU;

use minijinja::Value;

use super::scope::{Failure, Scope, number};

const TYPES: &[&str] = &[
    "default",
    "linear",
    "dynamic",
    "yarn",
    "llama3",
    "longrope",
    "proportional",
];
const MAX_ROTARY_SIZE: u64 = 1 << 16;
/// A divisor that keeps a pair from turning.
const STILL: f64 = 1e30;

type Settings = BTreeMap<String, Value>;

/// Sets `rope` for full attention, and `sliding_rope` for sliding attention if that has its own.
pub fn define(scope: &mut Scope) -> Result<(), Failure> {
    let spellings = ["rope_scaling", "rope_parameters"];
    let given = (spellings.iter().filter_map(|name| scope.get(name))).find(|value| value.is_true());
    let given = given.map_or(Ok(Settings::new()), settings)?;
    let by_layer_type = |name| given.get(name).map(settings).transpose();
    let (full, sliding) = (
        by_layer_type("full_attention")?,
        by_layer_type("sliding_attention")?,
    );

    let sliding = sliding
        .map(|sliding| normalise(sliding, scope))
        .transpose()?;
    let full = match (full, &sliding) {
        (None, Some(sliding)) => sliding.clone(),
        (full, _) => normalise(full.unwrap_or(given), scope)?,
    };
    scope.set("rope", full);
    scope.set("sliding_rope", sliding);
    Ok(())
}

/// A null counts as absent.
fn settings(value: &Value) -> Result<Settings, Failure> {
    let pairs = value.as_object().and_then(|object| object.try_iter_pairs());
    let pairs = pairs.ok_or_else(|| format!("the rope settings {value} are not an object"))?;
    let present = pairs.filter(|(_, value)| !value.is_none());
    Ok(present
        .map(|(key, value)| (key.to_string(), value))
        .collect())
}

fn normalise(mut rope: Settings, scope: &Scope) -> Result<Value, Failure> {
    let outer = |name| scope.get(name).filter(|value| !value.is_none()).cloned();
    let own = |name| rope.get(name).cloned();
    let kind = own("rope_type")
        .or(own("type"))
        .map_or("default".into(), |k| k.to_string());
    let kind = match kind.as_str() {
        // Earlier names for it.
        "su" | "yarn" if rope.contains_key("long_factor") => "longrope",
        // Says only that `mrope_section` is there.
        "mrope" => "default",
        kind => kind,
    };
    if !TYPES.contains(&kind) {
        let known = TYPES.join(", ");
        return Err(format!(
            "the rope type \"{kind}\" is unknown; the known ones are {known}"
        ));
    }
    let original_context = outer("original_max_position_embeddings")
        .or(own("original_max_position_embeddings"))
        .or(outer("max_position_embeddings"));
    let stretch = match (outer("max_position_embeddings"), &original_context) {
        (Some(now), Some(before)) if matches!(kind, "yarn" | "longrope") => {
            Some(number(&now)? / number(before)?)
        }
        _ => None,
    };
    let factor = match own("factor")
        .map(|factor| number(&factor))
        .transpose()?
        .or(stretch)
    {
        Some(factor) if factor > 0.0 => factor,
        None if matches!(kind, "default" | "proportional") => 1.0,
        _ => {
            return Err(format!(
                "the rope type \"{kind}\" needs a \"factor\" above zero"
            ));
        }
    };
    let theta = own("rope_theta").or(outer("rope_theta"));
    let is_usable = |theta: &Value| number(theta).is_ok_and(|n| n.is_finite() && n > 0.0);
    if let Some(theta) = theta.as_ref().filter(|theta| !is_usable(theta)) {
        return Err(format!(
            "rope_theta is {theta}, and must be a number above zero"
        ));
    }
    let share = own("partial_rotary_factor").or(outer("partial_rotary_factor"));
    let attention = match (kind, own("attention_factor"), &original_context) {
        ("yarn", ..) => yarn_correction(&rope, factor)?,
        ("longrope", Some(stated), _) => number(&stated)?,
        ("longrope", None, Some(context)) => (1.0 + factor.max(1.0).log(number(context)?)).sqrt(),
        _ => 1.0,
    };

    let normal = [
        ("type", kind.into()),
        ("theta", theta.into()),
        ("factor", factor.into()),
        ("original_context", original_context.into()),
        ("partial_rotary_factor", share.unwrap_or(Value::from(1.0))),
        ("attention_correction", attention.into()),
    ];
    rope.extend(normal.map(|(name, value): (&str, Value)| (name.into(), value)));
    Ok(rope.into())
}

/// llama.cpp always applies YaRN's usual attention scale. This is the rest of the model's own.
fn yarn_correction(rope: &Settings, factor: f64) -> Result<f64, Failure> {
    let setting = |name| rope.get(name).map(number).transpose();
    let scale = |strength: f64| 1.0 + 0.1 * strength * factor.max(1.0).ln();
    let wanted = match (
        setting("attention_factor")?,
        setting("mscale")?,
        setting("mscale_all_dim")?,
    ) {
        (Some(stated), _, _) => stated,
        (None, Some(own), Some(all)) if own != 0.0 && all != 0.0 => scale(own) / scale(all),
        _ => scale(1.0),
    };
    Ok(wanted / scale(1.0))
}

/// What each frequency is divided by, for the types that the runtime knows only in this form.
pub fn frequency_factors(rope: &Value, rotary_size: u64) -> Result<Vec<f64>, Failure> {
    if rotary_size > MAX_ROTARY_SIZE {
        return Err(format!(
            "a head of {rotary_size} is past the limit of {MAX_ROTARY_SIZE}"
        ));
    }
    let rope = settings(rope)?;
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

fn required(rope: &Settings, name: &str) -> Result<f64, Failure> {
    let missing = || format!("the rope setting \"{name}\" is missing");
    number(rope.get(name).ok_or_else(missing)?)
}

/// 1 for the frequencies that turn often within the original context, the whole factor for those
/// that turn rarely, and a blend between.
fn banded_factors(rope: &Settings, rotary_size: u64) -> Result<Vec<f64>, Failure> {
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
fn proportional_factors(rope: &Settings, rotary_size: u64) -> Result<Vec<f64>, Failure> {
    let turning = (required(rope, "partial_rotary_factor")? * rotary_size as f64) as u64 / 2;
    let factor = required(rope, "factor")?;
    let divisor = |pair| if pair < turning { factor } else { STILL };
    Ok((0..rotary_size / 2).map(divisor).collect())
}
