//! The presets of `presets.toml`, and the conditions that their rules use.

use std::collections::HashMap;
use std::sync::LazyLock;

use indexmap::IndexMap;
use serde::de::{Error as _, IntoDeserializer};
use serde::{Deserialize, Deserializer};

use super::roles::Role;
use crate::gguf::{Metadata, Value};
use crate::quant::{self, TensorType};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Preset {
    #[serde(skip)]
    pub name: String,
    /// `general.file_type`. This and `base` are absent for the preset that copies.
    pub id: Option<u32>,
    #[serde(rename = "type")]
    base: Option<Named>,
    /// The type of tensors that hold several matrices, such as experts.
    stacked_type: Option<Named>,
    /// Whether its base type needs an importance matrix here, though not elsewhere.
    #[serde(default)]
    pub needs_matrix: bool,
    alias: Option<String>,
    extends: Option<String>,
    #[serde(default)]
    rules: HashMap<Role, IndexMap<Conditions, Named>>,
}

static PRESETS: LazyLock<IndexMap<String, Preset>> = LazyLock::new(|| {
    let mut presets: IndexMap<String, Preset> =
        toml::from_str(include_str!("presets.toml")).expect("the embedded table is valid");
    presets
        .iter_mut()
        .for_each(|(name, preset)| preset.name = name.clone());
    presets
});

impl Preset {
    pub fn all() -> impl Iterator<Item = &'static Self> {
        PRESETS.values()
    }

    /// By name or alias in any case, or by id.
    pub fn named(name: &str) -> Option<&'static Self> {
        let is_name = |known: &String| known.eq_ignore_ascii_case(name);
        let by_name = Self::all().find(|p| is_name(&p.name) || p.alias.iter().any(is_name));
        by_name.or_else(|| Self::with_id(name.parse().ok()?))
    }

    /// For messages.
    pub fn names() -> String {
        Vec::from_iter(Self::all().map(|preset| preset.name.as_str())).join(", ")
    }

    pub fn with_id(id: u64) -> Option<&'static Self> {
        Self::all().find(|preset| preset.id.map(u64::from) == Some(id))
    }

    pub fn base(&self) -> Option<TensorType> {
        self.base.map(|Named(ty)| ty)
    }

    /// The type before any rule.
    pub(super) fn plain_type(&self, is_stacked: bool) -> Option<TensorType> {
        let stacked = self.stacked_type.filter(|_| is_stacked);
        stacked.or(self.base).map(|Named(ty)| ty)
    }

    pub(super) fn ruled_type(&self, role: Role, place: &Place) -> Option<TensorType> {
        let Some(rules) = self.rules.get(&role) else {
            return PRESETS[self.extends.as_ref()?].ruled_type(role, place);
        };
        let holds = |all: &Conditions| all.0.iter().all(|condition| condition.holds(place));
        rules
            .iter()
            .find(|(all, _)| holds(all))
            .map(|(_, Named(ty))| *ty)
    }
}

/// A type that can be written, by its name in any case.
pub fn tensor_type_named(name: &str) -> Result<TensorType, String> {
    let writable = || {
        TensorType::ALL
            .iter()
            .copied()
            .filter(|&ty| quant::can_encode(ty))
    };
    writable()
        .find(|ty| ty.name().eq_ignore_ascii_case(name))
        .ok_or_else(|| {
            let valid: Vec<&str> = writable().map(TensorType::name).collect();
            format!(
                "{name} is not a tensor type; the valid ones are {}",
                valid.join(", ")
            )
        })
}

/// What rules can ask about a model.
pub(super) struct Traits {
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
pub(super) struct Place<'a> {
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
struct Conditions(Vec<Condition>);

impl<'de> Deserialize<'de> for Conditions {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let text = String::deserialize(input)?;
        let each = text
            .split('+')
            .map(|name| Condition::deserialize(name.into_deserializer()));
        each.collect::<Result<_, _>>().map(Self)
    }
}

#[derive(Clone, Copy, Debug)]
struct Named(TensorType);

impl<'de> Deserialize<'de> for Named {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let name = String::deserialize(input)?;
        let ty = TensorType::ALL.iter().find(|ty| ty.name() == name);
        ty.map(|&ty| Self(ty)).ok_or_else(|| D::Error::custom(name))
    }
}
