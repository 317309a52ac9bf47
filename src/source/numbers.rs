//! Numbers in settings files, which other tools and hand edits leave as `20.0` or `"0.7"`.

use serde_json::Value;

/// A number, or a string that spells one.
pub fn number(value: &Value) -> Option<f64> {
    let spelt = || value.as_str()?.trim().parse().ok();
    value.as_f64().or_else(spelt)
}

/// The same, if it has no fraction and `T` can hold it.
pub fn whole_number<T: TryFrom<i64>>(value: &Value) -> Option<T> {
    let whole = number(value).filter(|number| number.fract() == 0.0)?;
    T::try_from(whole as i64).ok()
}
