//! Brings the ways in which a config gives a classifier's labels into one form, `id2label`.

use minijinja::Value;

use super::scope::Scope;
use super::value::{Fields, fields, whole_number};

/// A count is not trusted beyond this. The largest published classifiers have some 20,000.
const MOST_LABELS: u64 = 1 << 16;
/// Set in the scope when the config says nothing about labels.
const UNSTATED: &str = "labels_are_unstated";

/// As in transformers, `num_labels` wins over names of another count.
pub fn define(scope: &mut Scope) {
    let named = names_by_id(scope);
    let count = scope.get("num_labels").and_then(|n| whole_number(n).ok());
    let labels = match (named, count.filter(|n| (1..=MOST_LABELS).contains(n))) {
        (Some(named), count) if count.is_none_or(|count| count == named.len() as u64) => named,
        (_, Some(count)) => numbered(count),
        (_, None) => {
            // The architecture file's default then applies, also in place of a null.
            scope.remove("id2label");
            return scope.set(UNSTATED, true);
        }
    };
    scope.set("id2label", labels);
}

/// Gives a classifier whose config has no labels one for each of the `rows` of its head.
pub fn fit(scope: &mut Scope, rows: u64) {
    let is_true = |name| scope.get(name).is_some_and(Value::is_true);
    if is_true(UNSTATED) && is_true("labels") && rows <= MOST_LABELS {
        scope.set("labels", Value::from_iter((0..rows).map(default_name)));
    }
}

fn names_by_id(scope: &Scope) -> Option<Fields> {
    let stated = |name| scope.get(name).filter(|value| value.is_true());
    let Some(names) = stated("id2label") else {
        let ids = fields(stated("label2id")?)?.into_iter();
        return Some((ids.map(|(name, id)| (id.to_string(), name.into()))).collect());
    };
    // The pairs of a list are its positions and items. Some trainers give numbers as names.
    let names = fields(names)?.into_iter();
    Some((names.map(|(id, name)| (id, name.to_string().into()))).collect())
}

fn numbered(count: u64) -> Fields {
    (0..count)
        .map(|id| (id.to_string(), default_name(id)))
        .collect()
}

fn default_name(id: u64) -> Value {
    format!("LABEL_{id}").into()
}
