//! Brings the many spellings of rotary settings into one form, by transformers' rules.

use minijinja::Value;

use super::scope::Scope;
use super::value::{Failure, Fields, fields, number};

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
    let spellings = ["rope_scaling", "rope_parameters"];
    let given = (spellings.iter().filter_map(|name| scope.get(name))).find(|value| value.is_true());
    let given = given.map_or(Ok(Fields::new()), settings)?;
    let by_layer_type = |name| given.get(name).map(settings).transpose();
    let (full, sliding) = (
        by_layer_type("full_attention")?,
        by_layer_type("sliding_attention")?,
    );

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

fn only_slides(scope: &Scope) -> bool {
    let layers = scope.get("layer_types").filter(|layers| layers.is_true());
    let layers = layers.and_then(|layers| layers.try_iter().ok());
    layers.is_some_and(|mut layers| layers.all(|layer| layer.as_str() != Some("full_attention")))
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

fn kind_of(rope: &Fields) -> Result<&'static str, Failure> {
    let stated = rope.get("rope_type").or(rope.get("type"));
    match stated.map(Value::to_string).as_deref() {
        // Earlier names for it.
        Some("su" | "yarn") if rope.contains_key("long_factor") => Ok("longrope"),
        // `mrope` says only that `mrope_section` is there.
        None | Some("mrope") => Ok("default"),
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
            Some(number(now)? / number(before)?)
        }
        _ => None,
    };
    match rope.get("factor").map(number).transpose()?.or(stretch) {
        Some(factor) if factor > 0.0 => Ok(factor),
        None if matches!(kind, "default" | "proportional") => Ok(1.0),
        _ => Err(format!(
            "the rope type \"{kind}\" needs a \"factor\" above zero"
        )),
    }
}

/// llama.cpp always applies YaRN's usual attention scale. This is the rest of the model's own.
fn yarn_correction(rope: &Fields, factor: f64) -> Result<f64, Failure> {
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
