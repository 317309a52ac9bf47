//! `tokenizer.model`: SentencePiece's own file.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use prost::Message;
use serde_json::{Value, json};
use tokenizers::AddedToken;
use tokenizers::models::bpe::{Merges, Vocab};

use super::{
    BpeOptions, Definition, Frame, MAX_TOKENS, Model, SPACE_MARK, Settings, class_name, damaged,
    padding, unsupported,
};
use crate::error::{Error, Result};
use crate::source::Repository;
use crate::source::save::mistral::sentencepiece_version;

pub const FILES: [&str; 2] = ["tokenizer.model", "spiece.model"];

/// ChatGLM's code numbers these after the pieces. ChatGLM 2 has only the first five.
const CHATGLM_TOKENS: &str =
    "[MASK] [gMASK] [sMASK] sop eop <|system|> <|user|> <|assistant|> <|observation|>";

// Field numbers, defaults and enum values are those of sentencepiece_model.proto.
const NORMAL: i32 = 1;
const UNKNOWN: i32 = 2;
const CONTROL: i32 = 3;
const USER_DEFINED: i32 = 4;
const UNUSED: i32 = 5;
const UNIGRAM: i32 = 1;
const BPE: i32 = 2;

#[derive(Message)]
struct ModelProto {
    #[prost(message, repeated, tag = 1)]
    pieces: Vec<Piece>,
    #[prost(message, required, tag = 2)]
    trainer: TrainerSpec,
    #[prost(message, required, tag = 3)]
    normalizer: NormalizerSpec,
}

#[derive(Message)]
struct Piece {
    #[prost(string, tag = 1)]
    text: String,
    #[prost(float, tag = 2)]
    score: f32,
    #[prost(int32, required, tag = 3, default = 1)]
    role: i32,
}

#[derive(Message)]
struct TrainerSpec {
    #[prost(int32, required, tag = 3, default = 1)]
    model_type: i32,
    #[prost(bool, tag = 35)]
    byte_fallback: bool,
    #[prost(int32, required, tag = 41, default = 1)]
    bos_id: i32,
    #[prost(int32, required, tag = 42, default = 2)]
    eos_id: i32,
}

#[derive(Message)]
struct NormalizerSpec {
    #[prost(bytes, tag = 2)]
    precompiled_charsmap: Vec<u8>,
    #[prost(bool, required, tag = 3, default = true)]
    add_dummy_prefix: bool,
    #[prost(bool, required, tag = 4, default = true)]
    remove_extra_whitespaces: bool,
}

/// One of the usual names, or else the latest of Mistral's, such as `tokenizer.model.v3`.
pub fn file_in(repository: &dyn Repository) -> Option<&str> {
    let names = repository.files().keys().map(String::as_str);
    let versions = names.filter_map(|name| Some((sentencepiece_version(name)?, name)));
    let usual = FILES.into_iter().find(|name| repository.has(name));
    usual.or(versions.max().map(|(_, name)| name))
}

pub fn read(
    repository: &dyn Repository,
    name: &str,
    bytes: &[u8],
    settings: &Settings,
) -> Result<Definition> {
    let file = repository.describe(name);
    let proto = ModelProto::decode(bytes).ok();
    let Some(mut proto) = proto.filter(|proto| !proto.pieces.is_empty()) else {
        return Err(Error::invalid(
            file,
            "neither a SentencePiece model nor a tiktoken file",
            "Download it again, or add the model's tokenizer.json.",
        ));
    };
    let own_tokens = chatglm_tokens(repository, settings, proto.pieces.len() as u32)?;
    let is_chatglm = !own_tokens.is_empty();
    let added = settings.numbered_tokens_over(own_tokens);
    let added_tokens = place_added_tokens(&mut proto.pieces, added, settings, &file)?;
    let (pieces, trainer) = (proto.pieces, proto.trainer);
    let unknown = pieces.iter().position(|piece| piece.role == UNKNOWN);
    let scores = pieces.iter().map(|piece| piece.score).collect();
    let ids = |id: i32| Vec::from_iter(u32::try_from(id).ok());
    let mut frame = Frame::default();
    let model = match trainer.model_type {
        BPE => {
            let texts = pieces.iter().map(|piece| piece.text.clone());
            let vocab = texts.zip(0..).collect();
            Model::Bpe {
                merges: merges(&pieces, &vocab),
                vocab,
                options: BpeOptions {
                    unknown: unknown.map(|id| pieces[id].text.clone()),
                    fuse_unknown: true,
                    byte_fallback: trainer.byte_fallback,
                    ignore_merges: false,
                },
            }
        }
        UNIGRAM => Model::Unigram {
            pieces: (pieces.into_iter().map(|p| (p.text, p.score.into()))).collect(),
            unknown,
            byte_fallback: trainer.byte_fallback,
        },
        _ => return Err(unsupported(&file, "its pieces are words or characters")),
    };
    // Unless the settings say otherwise, T5's kind ends a text and Llama's kind begins it.
    let is_like_t5 = trainer.model_type == UNIGRAM && !trainer.byte_fallback;
    if is_like_t5 {
        frame.after = ids(trainer.eos_id);
    } else if is_chatglm {
        frame.before = Vec::from_iter(["[gMASK]", "sop"].iter().filter_map(|it| model.id(it)));
    } else {
        frame.before = ids(trainer.bos_id);
    }
    let (mut normalizer, mut pre_tokenizer) = (cleaning(&proto.normalizer), Vec::new());
    let adds_space = settings.flag("add_prefix_space");
    let adds_space = adds_space.unwrap_or(proto.normalizer.add_dummy_prefix);
    if adds_space && !is_like_t5 && adds_space_only_once(settings) {
        pre_tokenizer.push(json!({
            "type": "Metaspace", "replacement": SPACE_MARK, "prepend_scheme": "first", "split": false,
        }));
    } else {
        normalizer.extend(adds_space.then(|| json!({"type": "Prepend", "prepend": SPACE_MARK})));
        normalizer.push(replace(" ", SPACE_MARK));
    }
    Ok(Definition {
        normalizer,
        pre_tokenizer,
        added_tokens,
        frame,
        scores: Some(scores),
        mistral_version: sentencepiece_version(name),
        ..Definition::new(file, model)
    })
}

/// Empty for any other class.
fn chatglm_tokens(
    repository: &dyn Repository,
    settings: &Settings,
    first_id: u32,
) -> Result<Vec<(u32, String)>> {
    if !matches!(
        &*class_name(repository, settings)?,
        "chatglmtokenizer" | "chatglm"
    ) {
        return Ok(Vec::new());
    }
    let origin = settings.get("name_or_path").and_then(Value::as_str);
    let is_second = origin.is_some_and(|name| name.to_lowercase().contains("chatglm2"));
    let tokens = (first_id..).zip(CHATGLM_TOKENS.split(' '));
    let tokens = tokens.take(if is_second { 5 } else { usize::MAX });
    // No prompt has `eop`, and as a token llama.cpp would cut it out of `people`.
    let tokens = tokens.filter(|(_, text)| *text != "eop");
    Ok(tokens.map(|(id, text)| (id, text.to_owned())).collect())
}

/// Gives the added tokens their stated ids, over a placeholder piece or past the last one.
/// Returns them, with the pieces that SentencePiece itself keeps whole.
fn place_added_tokens(
    pieces: &mut Vec<Piece>,
    mut added: BTreeMap<u32, AddedToken>,
    settings: &Settings,
    file: &str,
) -> Result<Vec<AddedToken>> {
    // T5's sentinels are numbered down from the end.
    let sentinels = settings.get("extra_ids").and_then(Value::as_u64);
    let sentinels = (0..sentinels.unwrap_or(0).min(MAX_TOKENS as u64)).rev();
    for (id, number) in (pieces.len() as u32..).zip(sentinels) {
        let sentinel = || AddedToken::from(format!("<extra_id_{number}>"), true);
        added.entry(id).or_insert_with(sentinel);
    }
    let named = settings.special_tokens();
    for (id, piece) in (0..).zip(pieces.iter()) {
        match piece.role {
            UNKNOWN | CONTROL => {
                let token = || AddedToken::from(&piece.text, true);
                added.entry(id).or_insert_with(token).special = true;
            }
            USER_DEFINED if named.contains(&piece.text.as_str()) => {}
            USER_DEFINED => {
                let token = || AddedToken::from(&piece.text, false);
                let token = added.entry(id).or_insert_with(token);
                // SentencePiece finds these after it has rewritten spaces.
                token.content = token.content.replace(SPACE_MARK, " ");
                token.normalized = false;
            }
            _ => {}
        }
    }
    for (&id, token) in &added {
        if id as usize >= MAX_TOKENS {
            let cause = format!("the added token {:?} has the id {id}", token.content);
            return Err(damaged(file, cause));
        }
        for id in pieces.len()..=id as usize {
            pieces.push(Piece {
                text: padding(id),
                score: 0.0,
                role: UNUSED,
            });
        }
        pieces[id as usize].text.clone_from(&token.content);
    }
    Ok(added.into_values().collect())
}

/// SentencePiece joins whichever neighbours make the piece with the highest score. As merges,
/// that is every way to cut each piece in two, in order of score.
fn merges(pieces: &[Piece], vocab: &Vocab) -> Merges {
    let mut ranked: Vec<&Piece> = pieces.iter().filter(|p| p.role == NORMAL).collect();
    ranked.sort_by(|a, b| b.score.total_cmp(&a.score));
    let cuts = ranked.iter().flat_map(|piece| {
        let cuts = piece.text.char_indices().skip(1);
        cuts.map(|(at, _)| piece.text.split_at(at))
    });
    cuts.filter(|(left, right)| vocab.contains_key(*left) && vocab.contains_key(*right))
        .map(|(left, right)| (left.to_owned(), right.to_owned()))
        .collect()
}

/// SentencePiece puts a space before each stretch of text between added tokens. With `legacy` off,
/// and always for Code Llama, transformers puts one only at the start of the whole text.
fn adds_space_only_once(settings: &Settings) -> bool {
    let class = settings.get("tokenizer_class").and_then(Value::as_str);
    settings.flag("legacy") == Some(false)
        || class.is_some_and(|class| class.starts_with("CodeLlamaTokenizer"))
}

/// The normalizer's steps before spaces are added and marked.
fn cleaning(spec: &NormalizerSpec) -> Vec<Value> {
    let mut steps = Vec::new();
    if !spec.precompiled_charsmap.is_empty() {
        let charsmap = BASE64_STANDARD.encode(&spec.precompiled_charsmap);
        steps.push(json!({"type": "Precompiled", "precompiled_charsmap": charsmap}));
    }
    if spec.remove_extra_whitespaces {
        steps.extend([replace(r"\A +| +\z", ""), replace(" {2,}", " ")]);
    }
    steps
}

fn replace(pattern: &str, content: &str) -> Value {
    json!({"type": "Replace", "pattern": {"Regex": pattern}, "content": content})
}
