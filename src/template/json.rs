//! JSON as Python's `json.dumps` writes it, which is what chat models were trained on.

use minijinja::value::{Kwargs, Value};
use minijinja::{Error, ErrorKind};
use serde_json::Value as Json;

struct Layout {
    indent: Option<usize>,
    between_items: String,
    after_key: String,
}

/// On one line, with a space after each comma and colon.
pub fn spaced_json(value: &Json) -> String {
    Layout::new(None).write(value, 0)
}

/// transformers' `tojson`. Unlike minijinja's, it leaves `<` and `>` alone, so that markers survive.
pub(super) fn to_json(
    value: &Value,
    is_ascii: Option<Value>,
    options: Kwargs,
) -> Result<String, Error> {
    let mut value = serde_json::to_value(value)
        .map_err(|error| Error::new(ErrorKind::BadSerialization, error.to_string()))?;
    if options.get::<Option<bool>>("sort_keys")? == Some(true) {
        value.sort_all_objects();
    }
    let mut layout = Layout::new(options.get("indent")?);
    if let Some(separators) = options.get::<Option<Value>>("separators")? {
        layout.between_items = separators.get_item_by_index(0)?.to_string();
        layout.after_key = separators.get_item_by_index(1)?.to_string();
    }
    let text = layout.write(&value, 0);
    let is_ascii = is_ascii.or(options.get("ensure_ascii")?);
    if !is_ascii.is_some_and(|flag| flag.is_true()) {
        return Ok(text);
    }
    let escaped = text.encode_utf16().map(|unit| match unit {
        ..0x7f => char::from(unit as u8).to_string(),
        _ => format!("\\u{unit:04x}"),
    });
    Ok(escaped.collect())
}

impl Layout {
    fn new(indent: Option<usize>) -> Self {
        Self {
            indent,
            between_items: if indent.is_some() { "," } else { ", " }.into(),
            after_key: ": ".into(),
        }
    }

    fn write(&self, value: &Json, depth: usize) -> String {
        let inner = |value: &Json| self.write(value, depth + 1);
        let field = |(key, value): (&String, &Json)| {
            format!("{}{}{}", Json::from(&**key), self.after_key, inner(value))
        };
        let (open, items, close): (_, Vec<String>, _) = match value {
            Json::Array(items) if !items.is_empty() => {
                ('[', items.iter().map(inner).collect(), ']')
            }
            Json::Object(map) if !map.is_empty() => ('{', map.iter().map(field).collect(), '}'),
            _ => return value.to_string(),
        };
        let new_line = |depth: usize| match self.indent {
            Some(indent) => format!("\n{}", " ".repeat(indent.saturating_mul(depth))),
            None => String::new(),
        };
        let (inside, outside) = (new_line(depth + 1), new_line(depth));
        let items = items.join(&format!("{}{inside}", self.between_items));
        format!("{open}{inside}{items}{outside}{close}")
    }
}
