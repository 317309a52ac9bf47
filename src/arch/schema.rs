//! The format of an architecture file. Users keep such files, so fields are only ever added.

use indexmap::IndexMap;
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Architecture {
    /// What messages call the file.
    #[serde(skip)]
    pub label: String,
    /// What messages call the fragments of its rules that are not built in.
    #[serde(skip)]
    pub user_fragments: Vec<String>,
    pub schema: i64,
    pub extends: Option<String>,
    pub include: Parts,
    /// `general.architecture`.
    pub architecture: Option<String>,
    /// For a SentencePiece-style tokenizer that runtimes need written with its merges.
    pub pre_tokenizer: Option<String>,
    pub classes: Vec<String>,
    /// Classes of other families, which match only along with one of `model_types`.
    pub borrowed_classes: Vec<String>,
    pub model_types: Vec<String>,
    /// A further condition that a config must meet for the file to match it.
    pub when: Option<Expression>,
    /// Why no oracle case shows that the file is right, if none does.
    pub unproven: Option<String>,
    /// The forms in which runtimes load its multi-token prediction layers.
    pub mtp: Option<Vec<MtpForm>>,
    /// Whether it is a draft that takes its tokenizer and some sizes from another model.
    pub needs_target: bool,
    /// Inherited or included entries to leave out.
    pub remove: Vec<String>,
    /// What a model with a head puts before the names of its base model's tensors.
    pub base_prefix: Option<String>,
    /// Names for the contents of the model's other files.
    pub files: IndexMap<String, Expression>,
    /// Folders with further weights, by the prefix that rules give their tensors.
    pub weights: IndexMap<String, Expression>,
    /// Names for the modules that hold a projector's weights, each with the ways it may be spelt.
    pub prefixes: IndexMap<String, OneOrMore<String>>,
    /// Names for the ids of tokens.
    pub tokens: IndexMap<String, Expression>,
    /// Names for the number of rows in source tensors, where no setting states it.
    pub rows: IndexMap<String, String>,
    pub defaults: IndexMap<String, Expression>,
    pub values: IndexMap<String, Expression>,
    pub checks: IndexMap<String, Check>,
    pub keys: IndexMap<String, KeyRule>,
    pub tensors: IndexMap<String, OneOrMore<TensorRule>>,
    pub drop: IndexMap<String, DropRule>,
    /// Names that are set anew for each multi-token prediction layer.
    pub mtp_values: IndexMap<String, Expression>,
    pub mtp_keys: IndexMap<String, KeyRule>,
    pub mtp_tensors: IndexMap<String, OneOrMore<TensorRule>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MtpForm {
    /// In the model's file, unless the user declines.
    Default,
    /// In the model's file, if the user asks.
    Optional,
    /// In a file of their own.
    Separate,
}

/// For each part of a model, such as `attention`, the fragments that describe it.
pub type Parts = IndexMap<String, OneOrMore<String>>;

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
    /// The way out of a refusal, as a whole sentence.
    pub remedy: Option<String>,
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
    /// The rule's name is that of a key, which gets the values.
    #[serde(default)]
    pub as_key: bool,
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

// The forms below are distinguished by hand, since serde's untagged enums hide what was wrong.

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
