//! Takes numbers, lists and objects out of the values of expressions.

use std::collections::BTreeMap;

use minijinja::Value;
use minijinja::value::ValueKind;

/// Why an expression has no value, as a clause.
pub type Failure = String;

/// A whole number of zero or more. Configs write some as `4096.0`.
pub fn whole_number(value: &Value) -> Result<u64, Failure> {
    match u64::try_from(value.clone()) {
        Ok(number) if value.is_number() => Ok(number),
        _ => Err(is_not(value, "a whole number of zero or more")),
    }
}

pub fn number(value: &Value) -> Result<f64, Failure> {
    match f64::try_from(value.clone()) {
        Ok(number) if value.is_number() => Ok(number),
        _ => Err(is_not(value, "a number")),
    }
}

/// Names the kinds of value that configs give in place of a number, and that print much like one.
pub fn kind_of(value: &Value) -> Option<&'static str> {
    match value.kind() {
        ValueKind::String => Some("a string"),
        ValueKind::Seq => Some("a list"),
        _ => None,
    }
}

pub fn is_not(value: &Value, wanted: &str) -> Failure {
    match kind_of(value) {
        Some(kind) => format!("{value:?} is {kind}, not {wanted}"),
        None => format!("{value:?} is not {wanted}"),
    }
}

pub fn list<T>(
    value: &Value,
    item: impl Fn(&Value) -> Result<T, Failure>,
) -> Result<Vec<T>, Failure> {
    match (value.as_object(), value.len(), value.try_iter()) {
        (Some(_), Some(_), Ok(items)) => items.map(|value| item(&value)).collect(),
        _ => Err(format!("{value:?} is not a list")),
    }
}

pub type Fields = BTreeMap<String, Value>;

/// `None` unless it is an object. A field that is null counts as absent.
pub fn fields(value: &Value) -> Option<Fields> {
    let pairs = value.as_object()?.try_iter_pairs()?;
    let present = pairs.filter(|(_, value)| !value.is_none());
    Some((present.map(|(key, value)| (key.to_string(), value))).collect())
}
