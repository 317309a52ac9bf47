//! A model's tokenizer, with all that its other files say of its tokens.

use std::slice;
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
use crate::source::numbers::whole_number;
use crate::source::{Config, Repository};
use crate::text::JsonObject;

const GENERATION: &str = "generation_config.json";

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
            generation_config: repository.json_object(GENERATION)?.unwrap_or_default(),
            config: match Config::is_in(repository) {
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
        [&self.config, &self.generation_config]
            .map(|file| listed(file.get(&key)).filter_map(whole_number).collect())
    }

    /// The entries of `eos_token_id` that name no token, each with its file.
    pub(super) fn unusable_stop_ids(&self) -> impl Iterator<Item = (&str, &Value)> {
        let files = [
            ("config.json", &self.config, true),
            (GENERATION, &self.generation_config, self.copies_config()),
        ];
        files
            .into_iter()
            .flat_map(move |(name, file, has_defaults)| {
                // A class's default may lie outside the vocabulary, and nobody means it.
                let is_unusable = move |value: &&Value| match whole_number::<i64>(value) {
                    Some(id) => {
                        !has_defaults && !id.try_into().is_ok_and(|id| self.encoder.has_id(id))
                    }
                    None => true,
                };
                let values = listed(file.get("eos_token_id")).filter(is_unusable);
                values.map(move |value| (name, value))
            })
    }

    /// Whether transformers made `generation_config.json` from `config.json`.
    fn copies_config(&self) -> bool {
        self.generation_config.get("_from_model_config") == Some(&Value::Bool(true))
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
        stops.extend(match self.copies_config() {
            true => if_meant(of_generation),
            false => of_generation,
        });
        stops.extend(
            ["eot", "eom"]
                .iter()
                .filter_map(|role| self.encoder.named_id(role)),
        );
        stops.extend(if_meant(of_model));
        stops.extend(self.encoder.turn_end);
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

/// One value, or a list of them.
fn listed(value: Option<&Value>) -> impl Iterator<Item = &Value> {
    let values = match value {
        Some(Value::Array(list)) => list,
        value => value.map_or(&[][..], slice::from_ref),
    };
    values.iter().filter(|value| !value.is_null())
}
