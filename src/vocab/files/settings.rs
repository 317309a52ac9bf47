//! The small configuration files that stand beside a vocabulary.

use std::collections::{BTreeMap, HashSet};

use serde_json::Value;
use tokenizers::AddedToken;

use crate::error::Result;
use crate::source::Repository;
use crate::text::JsonObject;

/// The lists that name further special tokens, each a list, a map or null.
const EXTRA_TOKEN_KEYS: [&str; 3] = [
    "additional_special_tokens",
    "extra_special_tokens",
    "model_specific_special_tokens",
];

pub struct Settings {
    /// `tokenizer_config.json` and `special_tokens_map.json`. The first that has a key decides.
    layers: [JsonObject; 2],
    /// `added_tokens.json`.
    added_ids: JsonObject,
}

impl Settings {
    pub fn read(repository: &dyn Repository) -> Result<Self> {
        let read = |name| repository.json_object(name).map(Option::unwrap_or_default);
        let mut layers = [
            read("tokenizer_config.json")?,
            read("special_tokens_map.json")?,
        ];
        // transformers prefers the map only for files saved before it had this key.
        if !layers[0].contains_key("added_tokens_decoder") {
            layers.reverse();
        }
        let added_ids = read("added_tokens.json")?;
        Ok(Self { layers, added_ids })
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        self.layers.iter().find_map(|layer| layer.get(key))
    }

    pub fn flag(&self, key: &str) -> Option<bool> {
        self.get(key)?.as_bool()
    }

    /// The text of a named token, such as `eos_token`.
    pub fn token(&self, key: &str) -> Option<&str> {
        content(self.get(key)?)
    }

    /// The added tokens that come with an id.
    pub fn numbered_tokens(&self) -> BTreeMap<u32, AddedToken> {
        let plain = self.added_ids.iter().filter_map(|(text, id)| {
            let id = id.as_u64()?.try_into().ok()?;
            Some((id, AddedToken::from(text, false).normalized(false)))
        });
        let described = (self.get("added_tokens_decoder"))
            .and_then(Value::as_object)
            .into_iter()
            .flatten()
            .filter_map(|(id, token)| Some((id.parse().ok()?, added_token(token)?)));
        plain.chain(described).collect()
    }

    /// The same, with a class's own special tokens wherever their id and their text are free.
    pub fn numbered_tokens_over(
        &self,
        own: impl IntoIterator<Item = (u32, String)>,
    ) -> BTreeMap<u32, AddedToken> {
        let mut tokens = self.numbered_tokens();
        let stated = HashSet::<String>::from_iter(tokens.values().map(|it| it.content.clone()));
        for (id, text) in own.into_iter().filter(|(_, text)| !stated.contains(text)) {
            tokens.entry(id).or_insert(AddedToken::from(text, true));
        }
        tokens
    }

    /// Names the token for a role such as `eos_token`, unless the files do.
    pub fn assume_token(&mut self, key: &str, text: &str) {
        if self.token(key).is_none() {
            self.layers[0].insert(key.into(), text.into());
        }
    }

    /// Forgets which tokens the files name, and names one token for each of `keys`.
    pub fn replace_roles(&mut self, keys: &[&str], text: &str) {
        for layer in &mut self.layers {
            layer.retain(|key, value| {
                let names_a_token = key.ends_with("_token") && !value.is_boolean();
                !names_a_token && !EXTRA_TOKEN_KEYS.contains(&key.as_str())
            });
        }
        keys.iter().for_each(|key| self.assume_token(key, text));
    }

    /// Every token that either file names as special, in the order that transformers adds them.
    pub fn special_tokens(&self) -> Vec<&str> {
        let keys = self.layers.iter().flat_map(JsonObject::keys);
        let named = keys.filter(|key| key.ends_with("_token"));
        let mut tokens: Vec<&str> = named.filter_map(|key| self.token(key)).collect();
        for layer in &self.layers {
            for key in EXTRA_TOKEN_KEYS {
                match layer.get(key) {
                    Some(Value::Array(list)) => tokens.extend(list.iter().filter_map(content)),
                    Some(Value::Object(map)) => tokens.extend(map.values().filter_map(content)),
                    _ => {}
                }
            }
        }
        tokens
    }
}

/// A token is given as its text, or as an object that holds it.
fn content(token: &Value) -> Option<&str> {
    let text = token.get("content").unwrap_or(token).as_str()?;
    (!text.is_empty()).then_some(text)
}

/// Reads an entry of `added_tokens` or `added_tokens_decoder`.
pub fn added_token(token: &Value) -> Option<AddedToken> {
    let flag = |key: &str| token.get(key).and_then(Value::as_bool);
    let special = flag("special") == Some(true);
    Some(AddedToken {
        content: content(token)?.to_owned(),
        single_word: flag("single_word") == Some(true),
        lstrip: flag("lstrip") == Some(true),
        rstrip: flag("rstrip") == Some(true),
        normalized: flag("normalized").unwrap_or(!special),
        special,
    })
}
