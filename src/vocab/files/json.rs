//! `tokenizer.json`.
//!
//! The `tokenizers` crate reads a model through several whole copies of a JSON tree, which takes
//! hundreds of megabytes for a large vocabulary. So its two long lists are read here.

use std::fmt;

use serde::Deserialize;
use serde::de::{self, Deserializer, SeqAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use super::settings::{Settings, added_token};
use super::{BpeOptions, Definition, Frame, Model, damaged, unsupported};
use crate::error::Result;
use crate::source::Repository;
use crate::text;

pub const FILE: &str = "tokenizer.json";

#[derive(Deserialize)]
struct File<'a> {
    #[serde(borrow)]
    model: ModelFields<'a>,
    added_tokens: Option<Vec<Value>>,
    #[serde(default)]
    normalizer: Value,
    #[serde(default)]
    pre_tokenizer: Value,
    #[serde(default)]
    post_processor: Value,
}

/// The fields of all models. Older files do not say which type they hold.
#[derive(Deserialize)]
struct ModelFields<'a> {
    #[serde(borrow)]
    vocab: &'a RawValue,
    merges: Option<Vec<Merge>>,
    unk_token: Option<String>,
    unk_id: Option<usize>,
    continuing_subword_prefix: Option<String>,
    end_of_word_suffix: Option<String>,
    max_input_chars_per_word: Option<usize>,
    fuse_unk: Option<bool>,
    byte_fallback: Option<bool>,
    ignore_merges: Option<bool>,
}

pub fn read(repository: &dyn Repository, settings: &Settings) -> Result<Definition> {
    let file = repository.describe(FILE);
    let text = text::read_text(&repository.fetch(FILE)?)?;
    let parsed: File = serde_json::from_str(&text)
        .map_err(|error| damaged(&file, format!("not a tokenizer: {error}")))?;
    let frame = frame(&steps(parsed.post_processor, "processors"))
        .ok_or_else(|| damaged(&file, "the post-processor adds a token that has no id"))?;
    let own_tokens = parsed.added_tokens.iter().flatten().filter_map(added_token);
    let added_tokens = own_tokens.chain(settings.numbered_tokens().into_values());
    let model = model(parsed.model, &file)?;
    let scores = match &model {
        Model::Unigram { pieces, .. } => Some(pieces.iter().map(|piece| piece.1 as f32).collect()),
        _ => None,
    };
    Ok(Definition {
        normalizer: steps(parsed.normalizer, "normalizers"),
        pre_tokenizer: steps(parsed.pre_tokenizer, "pretokenizers"),
        added_tokens: added_tokens.collect(),
        frame,
        scores,
        ..Definition::new(file, model)
    })
}

fn model(fields: ModelFields, file: &str) -> Result<Model> {
    let vocab = fields.vocab.get();
    let bad_vocab = |error| damaged(file, format!("within `model.vocab`: {error}"));
    let byte_fallback = fields.byte_fallback == Some(true);
    let prefix = fields.continuing_subword_prefix.unwrap_or_default();
    let suffix = fields.end_of_word_suffix.unwrap_or_default();
    if let Some(merges) = fields.merges {
        if !prefix.is_empty() || !suffix.is_empty() {
            return Err(unsupported(file, "its BPE marks the parts of words"));
        }
        Ok(Model::Bpe {
            vocab: serde_json::from_str(vocab).map_err(bad_vocab)?,
            merges: merges.into_iter().map(|merge| merge.0).collect(),
            options: BpeOptions {
                unknown: fields.unk_token,
                fuse_unknown: fields.fuse_unk == Some(true),
                byte_fallback,
                ignore_merges: fields.ignore_merges == Some(true),
            },
        })
    } else if vocab.starts_with('[') {
        Ok(Model::Unigram {
            pieces: serde_json::from_str(vocab).map_err(bad_vocab)?,
            unknown: fields.unk_id,
            byte_fallback,
        })
    } else if let (Some(unknown), "##") = (fields.unk_token, prefix.as_str()) {
        Ok(Model::WordPiece {
            vocab: serde_json::from_str(vocab).map_err(bad_vocab)?,
            unknown,
            max_word_chars: fields.max_input_chars_per_word.unwrap_or(100),
        })
    } else {
        Err(unsupported(file, "its model has no merges, scores or `##`"))
    }
}

/// The steps of a component, with sequences flattened. `list` is the key of a sequence's items.
fn steps(mut component: Value, list: &str) -> Vec<Value> {
    match component.get_mut(list).map(Value::take) {
        Some(Value::Array(items)) => (items.into_iter())
            .flat_map(|item| steps(item, list))
            .collect(),
        _ if component.is_null() => Vec::new(),
        _ => vec![component],
    }
}

fn frame(processors: &[Value]) -> Option<Frame> {
    let id = |value: &Value| u32::try_from(value.as_u64()?).ok();
    let mut frame = Frame::default();
    for processor in processors {
        let mut outer = Frame::default();
        if let Some(pieces) = processor["single"].as_array() {
            let mut side = &mut outer.before;
            for piece in pieces {
                match piece["SpecialToken"]["id"].as_str() {
                    Some(name) => {
                        for value in processor["special_tokens"][name]["ids"].as_array()? {
                            side.push(id(value)?);
                        }
                    }
                    None => side = &mut outer.after,
                }
            }
        } else if processor["cls"].is_array() {
            outer.before.push(id(&processor["cls"][1])?);
            outer.after.push(id(&processor["sep"][1])?);
        }
        frame.before.splice(..0, outer.before);
        frame.after.extend(outer.after);
    }
    Some(frame)
}

/// Written as `["a", "b"]`, or in older files as `"a b"`.
struct Merge((String, String));

impl<'de> Deserialize<'de> for Merge {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(MergeVisitor)
    }
}

struct MergeVisitor;

impl<'de> Visitor<'de> for MergeVisitor {
    type Value = Merge;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a merge of two tokens")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Merge, E> {
        match text.split_once(' ') {
            Some((left, right)) => Ok(Merge((left.into(), right.into()))),
            None => Err(E::invalid_value(de::Unexpected::Str(text), &self)),
        }
    }

    fn visit_seq<A: SeqAccess<'de>>(self, pair: A) -> Result<Merge, A::Error> {
        Deserialize::deserialize(de::value::SeqAccessDeserializer::new(pair)).map(Merge)
    }
}
