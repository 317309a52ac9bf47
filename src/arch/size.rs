//! Bounds on Jinja values. The engine's fuel limits what an expression builds, but a list may hold
//! the same list many times over, and so stand for far more than it took to build.

use minijinja::value::ValueKind;
use minijinja::{Error, ErrorKind, Value};

/// Counts the bytes of text, and `ITEM_BYTES` for each item.
const MAX_VALUE_BYTES: usize = 4 << 20;
const ITEM_BYTES: usize = 32;
const MAX_VALUE_NESTING: usize = 64;

/// Refuses values that are together too large to go through without fuel.
pub fn refuse_large<'a>(values: impl IntoIterator<Item = &'a Value>) -> Result<(), Error> {
    let mut size = 0;
    (values.into_iter()).try_for_each(|value| add(value, &mut size))
}

/// As `refuse_large`, for values that come one at a time.
pub fn add(value: &Value, size: &mut usize) -> Result<(), Error> {
    if fits(value, size, 0) {
        return Ok(());
    }
    let cause = format!(
        "a value is past the limit of {} MiB or {MAX_VALUE_NESTING} levels",
        MAX_VALUE_BYTES >> 20
    );
    Err(Error::new(ErrorKind::InvalidOperation, cause))
}

fn fits(value: &Value, size: &mut usize, depth: usize) -> bool {
    *size += ITEM_BYTES + value.as_str().map_or(0, str::len);
    if *size > MAX_VALUE_BYTES || depth > MAX_VALUE_NESTING {
        return false;
    }
    let Some(object) = value.as_object() else {
        return true;
    };
    let mut inner = |item: Value| fits(&item, size, depth + 1);
    match value.kind() {
        ValueKind::Map => (object.try_iter_pairs())
            .is_none_or(|mut pairs| pairs.all(|(key, item)| inner(key) && inner(item))),
        _ => object.try_iter().is_none_or(|mut items| items.all(inner)),
    }
}
