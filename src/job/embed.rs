//! The embeddings of texts, or a reranker's scores for them.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use serde::Serialize;

use super::runnable::{Runnable, pass};
use super::tokenize::FileTokenizer;
use crate::error::{Error, Result};
use crate::gguf::keys::tokenizer as key;
use crate::gguf::{Metadata, Value};
use crate::graph::Pooling;
use crate::report::Reporter;
use crate::tokenizer::{EncodeOptions, Kind, TokenId};
use crate::vector::sum_of;

pub struct EmbedOptions {
    pub file: PathBuf,
    pub texts: Vec<String>,
    /// What a reranker scores each text against.
    pub query: Option<String>,
    /// In place of the file's own.
    pub pooling: Option<Pooling>,
    /// Give each vector the length 1. Scores are never changed.
    pub normalize: bool,
    pub threads: NonZeroUsize,
}

#[derive(Serialize)]
pub struct Embedded {
    pub pooling: Pooling,
    pub texts: Vec<TextEmbedding>,
}

#[derive(Serialize)]
pub struct TextEmbedding {
    ids: Vec<TokenId>,
    /// One, or without pooling one for each token.
    pub vectors: Vec<Vec<f32>>,
}

pub fn embed(options: &EmbedOptions, reporter: &dyn Reporter) -> Result<Embedded> {
    let file = Runnable::from_file(&options.file)?;
    let keys = &file.model.metadata;
    let tokenizer = FileTokenizer::load(keys, &file.model.label)?;
    let encode = |text: &String| match &options.query {
        Some(query) => pair_ids(query, text, keys, &tokenizer),
        None => tokenizer.encode(
            text,
            EncodeOptions {
                add_special: true,
                parse_special: true,
            },
        ),
    };
    let texts = options
        .texts
        .iter()
        .map(encode)
        .collect::<Result<Vec<_>>>()?;
    let loaded @ (network, _) = &file.load(texts.iter().map(Vec::len).max().unwrap_or(0))?;
    let pooling = options.pooling.map_or_else(|| network.pooling(), Ok)?;
    if options.query.is_some() && pooling != Pooling::Rank {
        return Err(unwanted_query(options, &network.label));
    }
    if options.query.is_none() && pooling == Pooling::Rank && rerank_template(keys).is_some() {
        reporter.warn("this model is a reranker, and its scores mean nothing without --query");
    }
    for (number, ids) in (1..).zip(&texts) {
        let name = format!("text {number}");
        if ids.is_empty() {
            return Err(Error::invalid(
                name,
                "it is empty",
                "Give some text to embed.",
            ));
        }
        network.require_room(&name, ids.len())?;
    }

    reporter.start_steps("running", texts.len() as u64);
    let embed = |ids: Vec<TokenId>| {
        let rows = pass(loaded, options.threads).embedding(&ids, pooling)?;
        let mut vectors = Vec::from_iter(rows.rows().map(<[f32]>::to_vec));
        if options.normalize && pooling != Pooling::Rank {
            vectors.iter_mut().for_each(|vector| normalize(vector));
        }
        reporter.advance(1);
        Ok(TextEmbedding { ids, vectors })
    };
    let texts = texts.into_iter().map(embed).collect::<Result<_>>();
    reporter.finish();
    Ok(Embedded {
        pooling,
        texts: texts?,
    })
}

fn unwanted_query(options: &EmbedOptions, label: &str) -> Error {
    match options.pooling {
        Some(_) => Error::invalid(
            "--query",
            "it asks for scores, but --pooling asks for vectors",
            "Leave out one of the two.",
        ),
        None => Error::invalid(
            label,
            "it is not a reranker, so it takes no query",
            "Leave out --query, and pass the query as one more text.",
        ),
    }
}

fn rerank_template(keys: &Metadata) -> Option<&str> {
    keys.text(&format!("{}.rerank", key::CHAT_TEMPLATE))
}

/// As llama-server's `/rerank` joins them, except that markers in the user's texts stay text.
fn pair_ids(
    query: &str,
    text: &str,
    keys: &Metadata,
    tokenizer: &FileTokenizer,
) -> Result<Vec<TokenId>> {
    let plain = |text| tokenizer.encode_bare(text, false);
    if let Some(template) = rerank_template(keys) {
        for text in [query, text] {
            if tokenizer.encode_bare(text, true)? != plain(text)? {
                let cause = "it contains one of the model's special tokens, which would break the reranker's prompt";
                return Err(Error::invalid(
                    format!("{text:?}"),
                    cause,
                    "Remove that token from the text.",
                ));
            }
        }
        let parts = template
            .split("{query}")
            .map(|part| part.replace("{document}", text));
        return tokenizer.encode_bare(&Vec::from_iter(parts).join(query), true);
    }
    let (opening, closing) = tokenizer.frame()?;
    let mut ids = Vec::from_iter(opening);
    ids.extend(plain(query)?.into_iter().chain(closing));
    // RoBERTa has a second marker between the texts.
    let by_default = keys.text(key::PRE) == Some("roberta-bpe");
    if keys
        .get(key::ADD_SEPARATOR)
        .map_or(by_default, |flag| *flag == Value::Bool(true))
        && tokenizer.vocabulary().kind() != Kind::WordPiece
    {
        ids.extend(keys.integer(key::SEPARATOR_ID).map(|id| id as TokenId));
    }
    ids.extend(plain(text)?.into_iter().chain(closing));
    Ok(ids)
}

fn normalize(vector: &mut [f32]) {
    let length = sum_of(vector, |x| x * x).sqrt() as f32;
    if length > 0.0 {
        vector.iter_mut().for_each(|x| *x /= length);
    }
}
