//! A model's tokenizer, with all that its other files say of its tokens.

use std::sync::OnceLock;

use indexmap::IndexSet;
use serde_json::Value;

use super::compare::Sample;
use super::encoder::Encoder;
use super::files::Templates;
use super::identity::Identity;
use super::probes;
use super::tokens::{TokenList, TokenType, may_be_control};
use crate::error::Result;
use crate::source::{Config, Repository};
use crate::text::JsonObject;

pub struct SourceTokenizer {
    pub encoder: Encoder,
    pub tokens: TokenList,
    pub(super) templates: Templates,
    /// `config.json`, with `text_config` merged over it.
    config: JsonObject,
    generation_config: JsonObject,
    // The conversion and its check both need these.
    pub(super) identity: OnceLock<Identity>,
    samples: OnceLock<Vec<Sample>>,
}

impl SourceTokenizer {
    /// Reads only tokenizer files and small configuration files.
    pub fn open(repository: &dyn Repository) -> Result<Self> {
        let encoder = Encoder::open(repository)?;
        Ok(Self {
            tokens: TokenList::new(&encoder),
            templates: Templates::read(repository, &encoder.settings)?,
            generation_config: repository
                .json_object("generation_config.json")?
                .unwrap_or_default(),
            config: match repository.has("config.json") {
                true => Config::read(repository)?.settings,
                false => JsonObject::new(),
            },
            encoder,
            identity: OnceLock::new(),
            samples: OnceLock::new(),
        })
    }

    /// `vocab_size` in `config.json`.
    pub fn declared_size(&self) -> Option<u64> {
        self.config.get("vocab_size")?.as_u64()
    }

    pub fn chat_template(&self) -> Option<&str> {
        self.templates.default_template()
    }

    /// The probes, with the source's ids.
    pub fn samples(&self) -> Result<&[Sample]> {
        if let Some(samples) = self.samples.get() {
            return Ok(samples);
        }
        let samples = probes::strings(self.encoder.kind, &self.tokens)
            .into_iter()
            .map(|text| Sample::new(&self.encoder, text));
        let samples = samples.collect::<Result<_>>()?;
        Ok(self.samples.get_or_init(|| samples))
    }

    /// The token for a role such as `bos`.
    pub(super) fn role_id(&self, role: &str) -> Option<u32> {
        self.encoder
            .role_id(role, &self.configured_ids(role).concat())
    }

    /// The ids for a role in `config.json` and in `generation_config.json`, meant or not.
    pub fn configured_ids(&self, role: &str) -> [Vec<u32>; 2] {
        let key = format!("{role}_token_id");
        [&self.config, &self.generation_config].map(|file| ids(file.get(&key)))
    }

    /// Every id at which the source ends a reply, the tokenizer's own first.
    pub fn stop_ids(&self) -> Vec<u32> {
        // A lone id that names ordinary text is a class's default, and would cut replies short.
        let if_meant = |ids: Vec<u32>| match ids[..] {
            [id] if !self.encoder.is_added(id) => Vec::new(),
            _ => ids,
        };
        let [of_model, of_generation] = self.configured_ids("eos");
        let mut stops = Vec::from_iter(self.role_id("eos"));
        stops.extend(match self.generation_config.get("_from_model_config") {
            Some(Value::Bool(true)) => if_meant(of_generation),
            _ => of_generation,
        });
        stops.extend(
            ["eot", "eom"]
                .iter()
                .filter_map(|role| self.encoder.named_id(role)),
        );
        stops.extend(if_meant(of_model));
        let stops = stops.into_iter().filter(|&id| self.encoder.has_id(id));
        IndexSet::<u32>::from_iter(stops).into_iter().collect()
    }

    /// The added tokens, with their ids, as a file spells them.
    pub fn written_added_tokens(&self) -> impl Iterator<Item = (u32, &[u8])> {
        let ids = self.encoder.added_tokens.keys().copied();
        ids.filter(|&id| self.tokens.types[id as usize] != TokenType::Unused)
            .filter_map(|id| Some((id, self.tokens.texts.get(id as usize)?)))
    }

    /// Whether this is an added token that no converter has reason to make a control token.
    pub fn is_plainly_visible(&self, id: u32) -> bool {
        let token = self.encoder.added_tokens.get(&id);
        // Other converters take their types from a SentencePiece model.
        !self.encoder.has_sentencepiece_model && token.is_some_and(|token| !may_be_control(token))
    }

    /// The merges among the first `count` tokens, as a file spells them.
    pub fn merges_within(&self, count: usize) -> impl Iterator<Item = &[u8]> {
        let merges = &self.encoder.merges;
        let merges = merges.pairs.iter().zip(&merges.ids);
        let kept = merges.filter(move |(_, ids)| ids.iter().all(|&id| (id as usize) < count));
        // Cut at its NUL, a merge would be another one.
        let has_nul = !self.tokens.with_nul.is_empty();
        kept.map(|(pair, _)| pair)
            .filter(move |pair| !(has_nul && pair.contains(&0)))
    }
}

/// One id, or a list of them.
fn ids(value: Option<&Value>) -> Vec<u32> {
    let values = match value {
        Some(Value::Array(list)) => list.iter().collect(),
        value => Vec::from_iter(value),
    };
    let ids = values.into_iter().filter_map(Value::as_u64);
    ids.filter_map(|id| id.try_into().ok()).collect()
}
