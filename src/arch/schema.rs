//! The format of an architecture file. Users keep such files, so it only ever grows.

use indexmap::IndexMap;
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};

use crate::error::{Error, Result};

const SCHEMA: i64 = 1;
/// The largest built-in file has 8 KiB.
const MAX_FILE_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Architecture {
    /// What messages call the file.
    #[serde(skip)]
    pub label: String,
    schema: i64,
    pub extends: Option<String>,
    /// `general.architecture`.
    pub architecture: Option<String>,
    /// For a SentencePiece-style tokenizer that runtimes need written with its merges.
    pub pre_tokenizer: Option<String>,
    pub classes: Vec<String>,
    /// Classes of other families, which match only along with one of `model_types`.
    pub borrowed_classes: Vec<String>,
    pub model_types: Vec<String>,
    /// What else must hold of a config for the file to match it.
    pub when: Option<Expression>,
    /// Why no oracle case shows that the file is right, if none does.
    pub unproven: Option<String>,
    /// Inherited entries to leave out.
    remove: Vec<String>,
    /// What a model with a head puts before the names of its base model's tensors.
    pub base_prefix: Option<String>,
    /// Names for the contents of the model's other files.
    pub files: IndexMap<String, Expression>,
    /// Folders with further weights, by the prefix that rules give their tensors.
    pub weights: IndexMap<String, Expression>,
    /// Names for the ids of tokens.
    pub tokens: IndexMap<String, Expression>,
    pub defaults: IndexMap<String, Expression>,
    pub values: IndexMap<String, Expression>,
    pub checks: IndexMap<String, Check>,
    pub keys: IndexMap<String, KeyRule>,
    pub tensors: IndexMap<String, OneOrMore<TensorRule>>,
    pub drop: IndexMap<String, DropRule>,
}

/// A Jinja expression. A bare TOML number, boolean or array stands for itself.
#[derive(Clone, Debug)]
pub struct Expression(pub String);

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Check {
    pub refuse_if: Option<Expression>,
    pub warn_if: Option<Expression>,
    pub note_if: Option<Expression>,
    /// A Jinja template.
    pub message: String,
}

#[derive(Clone, Debug)]
pub struct KeyRule {
    pub value: Expression,
    pub ty: Option<ValueType>,
    pub when: Option<Expression>,
    /// The value is found for each `layer`: an array, unless it is one integer throughout.
    pub per_layer: bool,
    /// What tensor rules call the key's value.
    pub name: Option<String>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ValueType {
    U32,
    I32,
    F32,
    Bool,
    String,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TensorRule {
    pub when: Option<Expression>,
    /// The values of `{layer}`, if not those of the model.
    pub layers: Option<Expression>,
    #[serde(default)]
    pub from: OneOrMore<String>,
    /// The shape of each tensor in `from`, without the outer brackets.
    pub shape: Option<String>,
    /// How many sources `{index}` stands for.
    pub count: Option<Expression>,
    /// A chain of filters, applied to the source.
    pub ops: Option<String>,
    /// The numbers of a tensor that has no source.
    pub values: Option<Expression>,
    #[serde(default)]
    pub optional: bool,
    pub when_tied: Option<WhenTied>,
}

/// What the runtime needs of a head that equals the token embedding.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WhenTied {
    Omit,
    Copy,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DropRule {
    pub when: Option<Expression>,
    /// The values of `{layer}`, if not those of the model.
    pub layers: Option<Expression>,
    #[serde(default)]
    pub if_zero: bool,
    pub if_equal: Option<String>,
}

#[derive(Clone, Debug)]
pub struct OneOrMore<T>(pub Vec<T>);

impl Architecture {
    pub fn parse(label: &str, text: &str) -> Result<Self> {
        let invalid = |cause: String| file_error(label, cause);
        if text.len() > MAX_FILE_BYTES {
            let limit = MAX_FILE_BYTES >> 20;
            return Err(invalid(format!("larger than the limit of {limit} MiB")));
        }
        let syntax = |error: toml::de::Error| invalid(error.to_string().trim_end().into());
        // The version comes first: a newer file's unknown fields are not typing errors.
        let table: toml::Table = toml::from_str(text).map_err(syntax)?;
        match table.get("schema").and_then(toml::Value::as_integer) {
            Some(SCHEMA) => {}
            Some(newer) if newer > SCHEMA => {
                let cause = format!("it has schema {newer}, and this version reads {SCHEMA}");
                return Err(Error::invalid(label, cause, "Update hf2gguf."));
            }
            _ => return Err(invalid(format!("it lacks `schema = {SCHEMA}`"))),
        }
        let file = Self {
            label: label.into(),
            ..toml::from_str(text).map_err(syntax)?
        };
        file.check_rules().map_err(invalid)?;
        Ok(file)
    }

    fn check_rules(&self) -> Result<(), String> {
        for (name, check) in &self.checks {
            let conditions = [&check.refuse_if, &check.warn_if, &check.note_if];
            if conditions.into_iter().flatten().count() != 1 {
                return Err(format!(
                    "check {name} needs one of refuse_if, warn_if and note_if"
                ));
            }
        }
        for (name, rules) in &self.tensors {
            let complete = |rule: &TensorRule| match rule.values {
                Some(_) => rule.from.0.is_empty() && rule.shape.is_none(),
                None => !rule.from.0.is_empty() && rule.shape.is_some(),
            };
            if rules.0.is_empty() || !rules.0.iter().all(complete) {
                return Err(format!(
                    "tensor {name} needs either `from` and `shape`, or `values`"
                ));
            }
        }
        Ok(())
    }

    /// Lays this file over its parent. Which models a file is for is never inherited.
    pub fn over(self, mut parent: Self) -> Result<Self> {
        for name in &self.remove {
            let found = [
                parent.files.shift_remove(name).is_some(),
                parent.weights.shift_remove(name).is_some(),
                parent.tokens.shift_remove(name).is_some(),
                parent.defaults.shift_remove(name).is_some(),
                parent.values.shift_remove(name).is_some(),
                parent.checks.shift_remove(name).is_some(),
                parent.keys.shift_remove(name).is_some(),
                parent.tensors.shift_remove(name).is_some(),
                parent.drop.shift_remove(name).is_some(),
            ];
            if !found.contains(&true) {
                return Err(self.error(format!("it removes {name}, which it does not inherit")));
            }
        }
        Ok(Self {
            architecture: self.architecture.or(parent.architecture),
            base_prefix: self.base_prefix.or(parent.base_prefix),
            files: merged(parent.files, self.files),
            weights: merged(parent.weights, self.weights),
            tokens: merged(parent.tokens, self.tokens),
            pre_tokenizer: self.pre_tokenizer.or(parent.pre_tokenizer),
            defaults: merged(parent.defaults, self.defaults),
            values: merged(parent.values, self.values),
            checks: merged(parent.checks, self.checks),
            keys: merged(parent.keys, self.keys),
            tensors: merged(parent.tensors, self.tensors),
            drop: merged(parent.drop, self.drop),
            ..self
        })
    }

    /// A setting of the model that the file's rules cannot take.
    pub fn bad_setting(&self, config_label: &str, cause: String) -> Error {
        let remedy = format!(
            "Correct the setting. The rules are those of {}.",
            self.label
        );
        Error::invalid(config_label, cause, remedy)
    }

    /// A fault of the file itself.
    pub fn error(&self, cause: String) -> Error {
        file_error(&self.label, cause)
    }
}

fn file_error(label: &str, cause: String) -> Error {
    Error::invalid(
        label,
        cause,
        "Correct the file; docs/architectures.md gives the format.",
    )
}

fn merged<T>(mut parent: IndexMap<String, T>, child: IndexMap<String, T>) -> IndexMap<String, T> {
    parent.extend(child);
    parent
}

// The forms below are told apart by hand, since serde's untagged enums hide what was wrong.

fn convert<T: DeserializeOwned, E: serde::de::Error>(value: toml::Value) -> Result<T, E> {
    value.try_into().map_err(|error| E::custom(error.message()))
}

impl<'de> Deserialize<'de> for Expression {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        match toml::Value::deserialize(input)? {
            toml::Value::String(source) => Ok(Self(source)),
            toml::Value::Table(_) => Err(D::Error::custom(
                "expected an expression, found a table; a name with a dot needs quotes",
            )),
            literal => serde_json::to_string(&literal)
                .map(Self)
                .map_err(D::Error::custom),
        }
    }
}

impl<'de> Deserialize<'de> for KeyRule {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Fields {
            value: Expression,
            r#type: Option<ValueType>,
            when: Option<Expression>,
            #[serde(default)]
            per_layer: bool,
            name: Option<String>,
        }
        let rule: Fields = match toml::Value::deserialize(input)? {
            table @ toml::Value::Table(_) => convert(table)?,
            expression => convert(toml::Table::from_iter([("value".into(), expression)]).into())?,
        };
        Ok(Self {
            value: rule.value,
            ty: rule.r#type,
            when: rule.when,
            per_layer: rule.per_layer,
            name: rule.name,
        })
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for OneOrMore<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        match toml::Value::deserialize(input)? {
            list @ toml::Value::Array(_) => convert(list).map(Self),
            one => convert(one).map(|one| Self(vec![one])),
        }
    }
}

impl<T> Default for OneOrMore<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}
