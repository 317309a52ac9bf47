//! Brings the many spellings of rotary settings into one form, by transformers' rules.

use minijinja::Value;

use super::scope::Scope;
use super::value::{Failure, Fields, fields, number};

const FULL: &str = "full_attention";
const TYPES: &[&str] = &[
    "default",
    "linear",
    "dynamic",
    "yarn",
    "llama3",
    "longrope",
    "proportional",
];

/// Sets `rope` for full attention, and `sliding_rope` for sliding attention if that has its own.
pub fn define(scope: &mut Scope) -> Result<(), Failure> {
    let given = stated(scope)?;
    let by_layer_type = |name| given.get(name).map(settings).transpose();
    let (full, sliding) = (by_layer_type(FULL)?, by_layer_type("sliding_attention")?);

    let sliding = sliding
        .map(|sliding| normalise(sliding, scope))
        .transpose()?;
    let full = match (full, &sliding) {
        (None, Some(sliding)) if only_slides(scope) => sliding.clone(),
        (None, Some(_)) => normalise(Fields::new(), scope)?,
        (full, _) => normalise(full.unwrap_or(given), scope)?,
    };
    scope.set("rope", full);
    scope.set("sliding_rope", sliding);
    Ok(())
}

/// `rope_scaling` replaces `rope_parameters`, unless that has settings for each type of layer.
/// Then it amends those of full attention.
fn stated(scope: &Scope) -> Result<Fields, Failure> {
    let read = |name| scope.get(name).filter(|v| v.is_true()).map(settings);
    let is_by_layer_type =
        |rope: &Fields| rope.contains_key(FULL) || rope.contains_key("sliding_attention");
    match (read("rope_scaling").transpose()?, read("rope_parameters")) {
        (Some(older), Some(Ok(mut newer)))
            if is_by_layer_type(&newer) && !is_by_layer_type(&older) =>
        {
            let mut full = newer.get(FULL).map_or(Ok(Fields::new()), settings)?;
            full.extend(older);
            newer.insert(FULL.into(), full.into());
            Ok(newer)
        }
        (Some(older), _) => Ok(older),
        (None, newer) => newer.unwrap_or(Ok(Fields::new())),
    }
}

fn only_slides(scope: &Scope) -> bool {
    let layers = scope.get("layer_types").filter(|layers| layers.is_true());
    let layers = layers.and_then(|layers| layers.try_iter().ok());
    layers.is_some_and(|mut layers| layers.all(|layer| layer.as_str() != Some(FULL)))
}

fn settings(value: &Value) -> Result<Fields, Failure> {
    fields(value).ok_or_else(|| format!("the rope settings {value} are not an object"))
}

fn normalise(mut rope: Fields, scope: &Scope) -> Result<Value, Failure> {
    let outer = |name| scope.get(name).filter(|value| !value.is_none()).cloned();
    let own = |name| rope.get(name).cloned();
    let kind = kind_of(&rope)?;
    let context = outer("max_position_embeddings");
    let original_context = outer("original_max_position_embeddings")
        .or(own("original_max_position_embeddings"))
        .or(context.clone());
    let factor = factor_of(&rope, kind, context.as_ref().zip(original_context.as_ref()))?;
    let theta = own("rope_theta").or(outer("rope_theta"));
    if let Some(theta) = &theta
        && !(named_number("rope_theta", theta)?.is_finite() && number(theta)? > 0.0)
    {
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

fn named_number(name: &str, value: &Value) -> Result<f64, Failure> {
    number(value).map_err(|failure| format!("{name}: {failure}"))
}

fn own_number(rope: &Fields, name: &str) -> Result<Option<f64>, Failure> {
    let value = rope.get(name);
    value.map(|value| named_number(name, value)).transpose()
}

fn kind_of(rope: &Fields) -> Result<&'static str, Failure> {
    let stated = rope.get("rope_type").or(rope.get("type"));
    match stated.map(Value::to_string).as_deref() {
        // Earlier names for it.
        Some("su" | "yarn") if rope.contains_key("long_factor") => Ok("longrope"),
        // `mrope` says only that `mrope_section` is there.
        None | Some("mrope") => Ok("default"),
        // Hunyuan's name for a dynamic rope that has sections.
        Some("xdrope") => Ok("dynamic"),
        Some(kind) => (TYPES.iter().copied().find(|&known| known == kind)).ok_or_else(|| {
            let known = TYPES.join(", ");
            format!("the rope type \"{kind}\" is unknown; the known ones are {known}")
        }),
    }
}

/// `contexts` are the present length and the original one.
fn factor_of(
    rope: &Fields,
    kind: &str,
    contexts: Option<(&Value, &Value)>,
) -> Result<f64, Failure> {
    let stretch = match contexts {
        Some((now, before)) if matches!(kind, "yarn" | "longrope") => {
            let now = named_number("max_position_embeddings", now)?;
            Some(now / named_number("original_max_position_embeddings", before)?)
        }
        _ => None,
    };
    match own_number(rope, "factor")?.or(stretch) {
        Some(factor) if factor > 0.0 => Ok(factor),
        None if matches!(kind, "default" | "proportional") => Ok(1.0),
        _ => Err(format!(
            "the rope type \"{kind}\" needs a \"factor\" above zero"
        )),
    }
}

/// llama.cpp always applies YaRN's usual attention scale. This is the rest of the model's own.
fn yarn_correction(rope: &Fields, factor: f64) -> Result<f64, Failure> {
    let setting = |name| own_number(rope, name);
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
