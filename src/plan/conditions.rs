//! The conditions that the rules of a preset use.

use serde::de::IntoDeserializer;
use serde::{Deserialize, Deserializer};

use crate::gguf::{Metadata, Value};

/// What rules can ask about a model.
pub struct Traits {
    pub layers: u64,
    pub experts: u64,
    pub has_matrix: bool,
    queries_per_key: u64,
    is_falcon: bool,
    is_70b: bool,
}

impl Traits {
    pub fn of(metadata: &Metadata, has_matrix: bool) -> Self {
        // Where layers differ, llama.cpp goes by the first.
        let number = |key| match metadata.architecture_key(key)? {
            Value::Array(by_layer) => by_layer.get(0)?.as_u64(),
            value => value.as_u64(),
        };
        let count = |key| number(key).map(|count| count.min(u32::MAX.into()));
        let layers = count("block_count").unwrap_or(0);
        let experts = count("expert_count").unwrap_or(0);
        let heads = count("attention.head_count").unwrap_or(0);
        let key_heads = count("attention.head_count_kv").unwrap_or(heads);
        let architecture = metadata.architecture().unwrap_or_default();
        Self {
            layers,
            experts,
            has_matrix,
            queries_per_key: heads.checked_div(key_heads).unwrap_or(0),
            is_falcon: architecture == "falcon",
            // llama.cpp tells a model's size by its layers.
            is_70b: match (architecture, layers) {
                ("llama", 80) => heads != key_heads && experts != 8,
                other => matches!(other, ("qwen2" | "deci" | "olmo", 80) | ("jais2", 68)),
            },
        }
    }
}

/// What rules can ask about a tensor.
pub struct Place<'a> {
    pub model: &'a Traits,
    /// Its depth in the model, out of `depths`.
    pub depth: u64,
    pub depths: u64,
    /// How many tensors of its role came before.
    pub ordinal: u64,
    /// Whether its rows are not whole blocks of the preset's type.
    pub is_misfit: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Condition {
    Always,
    Misfit,
    Matrix,
    NoMatrix,
    Falcon,
    Grouped,
    EightExperts,
    ManyExperts,
    #[serde(rename = "size_70b")]
    Size70B,
    #[serde(rename = "first_2")]
    First2,
    #[serde(rename = "first_4")]
    First4,
    #[serde(rename = "first_16th")]
    First16th,
    #[serde(rename = "first_8th")]
    First8th,
    #[serde(rename = "first_8th_by_count")]
    First8thByCount,
    /// Neither the first nor the last eighth.
    Middle,
    /// The first and the last eighth, and every third layer between.
    Spread,
}

impl Condition {
    fn holds(self, place: &Place) -> bool {
        let &Place {
            model,
            depth,
            depths,
            ..
        } = place;
        match self {
            Self::Always => true,
            Self::Misfit => place.is_misfit,
            Self::Matrix => model.has_matrix,
            Self::NoMatrix => !model.has_matrix,
            Self::Falcon => model.is_falcon,
            Self::Grouped => model.queries_per_key >= 4,
            Self::EightExperts => model.experts == 8,
            Self::ManyExperts => model.experts >= 4,
            Self::Size70B => model.is_70b,
            Self::First2 => depth < 2,
            Self::First4 => depth < 4,
            Self::First16th => depth < depths / 16,
            Self::First8th => depth < depths / 8,
            Self::First8thByCount => place.ordinal < depths / 8,
            Self::Middle => (depths / 8..7 * depths / 8).contains(&depth),
            Self::Spread => !Self::Middle.holds(place) || (depth - depths / 8) % 3 == 2,
        }
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Conditions(Vec<Condition>);

impl Conditions {
    pub fn hold(&self, place: &Place) -> bool {
        self.0.iter().all(|condition| condition.holds(place))
    }
}

impl<'de> Deserialize<'de> for Conditions {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let text = String::deserialize(input)?;
        let each = text
            .split('+')
            .map(|name| Condition::deserialize(name.into_deserializer()));
        each.collect::<Result<_, _>>().map(Self)
    }
}
