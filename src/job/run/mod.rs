//! A greedy completion of a prompt.

mod logits;
mod prompt;

use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::path::PathBuf;

use serde::Serialize;

use super::runnable::{Runnable, pass};
use super::tokenize::FileTokenizer;
use crate::error::Result;
use crate::graph::{Cache, Pass};
use crate::matrix::Matrix;
use crate::report::Reporter;
use crate::tokenizer::TokenId;
use crate::vector::index_of_largest;

/// A lone token decodes every weight for itself, and so costs as much as this many of a batch.
const TOKENS_PER_STEP: usize = 32;

pub struct RunOptions {
    pub file: PathBuf,
    pub prompt: String,
    /// The prompt is a user's turn in the file's chat template.
    pub chat: bool,
    /// The start of the reply, which the model continues.
    pub reply: Option<String>,
    pub max_tokens: usize,
    /// The most tokens of the prompt that are read at a time.
    pub batch_len: Option<NonZeroUsize>,
    /// Where to save the prompt's ids and logits.
    pub logits: Option<PathBuf>,
    pub threads: NonZeroUsize,
}

#[derive(Serialize)]
pub struct Completion {
    prompt_ids: Vec<TokenId>,
    /// With the stop token, if one came.
    ids: Vec<TokenId>,
    pub text: String,
    pub stopped_by: Stop,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    #[serde(rename = "stop_token")]
    Token,
    Limit,
    Context,
    /// Nobody reads the text any more.
    Reader,
}

/// `show` is given the text as it comes, in whole characters, and may end the completion.
pub fn complete(
    options: &RunOptions,
    show: &dyn Fn(&str) -> Result<ControlFlow<()>>,
    reporter: &dyn Reporter,
) -> Result<Completion> {
    let file = Runnable::from_file(&options.file)?;
    let keys = &file.model.metadata;
    let tokenizer = FileTokenizer::load(keys, &file.model.label)?;
    let vocabulary = tokenizer.vocabulary();
    let mut prompt_ids = prompt::ids(&options.prompt, options.chat, keys, &tokenizer)?;
    let reply = prompt::reply_ids(options.reply.as_deref().unwrap_or_default(), &tokenizer)?;
    let longest = (prompt_ids.len() + reply.len()).saturating_add(options.max_tokens);
    let loaded @ (network, _) = &file.load(longest)?;
    network.require_generation()?;
    // A T5's encoder reads the prompt as a finished text, and its decoder only the reply.
    let (read_ids, mut cache) = match network.decoder_start() {
        Some(start) => {
            prompt_ids.extend(tokenizer.frame()?.1);
            network.require_room("the prompt", prompt_ids.len())?;
            network.require_room("--reply", 1 + reply.len())?;
            (
                [&[start], &reply[..]].concat(),
                Cache::replying_to(&prompt_ids),
            )
        }
        None => {
            prompt_ids.extend(reply);
            network.require_room("the prompt", prompt_ids.len())?;
            (prompt_ids.clone(), Cache::default())
        }
    };
    let prompt_len = read_ids.len();
    let room = network.context_len + 1 - prompt_len;
    if let Some(path) = &options.logits {
        logits::check_destination(path, prompt_len * network.vocabulary_len, &file.inputs)?;
    }
    let most = options.max_tokens.min(room);
    let batch_len = options
        .batch_len
        .map_or(prompt_len, |len| len.get().min(prompt_len));
    let steps = most * TOKENS_PER_STEP;
    let mut cost = network.cost(prompt_len + steps, batch_len, steps);
    cost.bytes += network.cache_bytes(prompt_len + most);
    if cost.is_large() {
        let forecast = cost.forecast(options.threads);
        reporter.note(&format!("{most} tokens will take {forecast}"));
    }

    let pass = pass(loaded, options.threads);
    let mut states = read_prompt(pass, &read_ids, batch_len, &mut cache, reporter)?;
    if let Some(path) = &options.logits {
        logits::save(path, &read_ids, &pass.logits(&states)?)?;
    }

    let (mut ids, mut text) = (Vec::new(), String::new());
    let mut characters = encoding_rs::UTF_8.new_decoder_without_bom_handling();
    let mut add = |bytes: &[u8], is_last| {
        let most = characters.max_utf8_buffer_length(bytes.len());
        let mut whole = String::with_capacity(most.expect("a token is in memory"));
        let _ = characters.decode_to_string(bytes, &mut whole, is_last);
        text += &whole;
        show(&whole)
    };
    let stopped_by = loop {
        if ids.len() == options.max_tokens {
            break Stop::Limit;
        } else if ids.len() == room {
            break Stop::Context;
        }
        if let Some(&last) = ids.last() {
            states = pass.extend(&[last], &mut cache, &|| ())?;
        }
        let logits = pass.logits(&states.last_row())?;
        let id = index_of_largest(&logits.values) as TokenId;
        ids.push(id);
        if vocabulary.stop_tokens().contains(&id) {
            break Stop::Token;
        }
        let is_shown = vocabulary.token_type(id).is_some_and(|ty| !ty.is_hidden());
        if is_shown && add(&vocabulary.piece(id).unwrap_or_default(), false)?.is_break() {
            break Stop::Reader;
        }
    };
    // A character that the limit cut in two is left out.
    let _ = add(&[], stopped_by == Stop::Token)?;
    Ok(Completion {
        prompt_ids,
        ids,
        text,
        stopped_by,
    })
}

/// The finished states of all its tokens.
fn read_prompt(
    pass: Pass,
    ids: &[TokenId],
    batch_len: usize,
    cache: &mut Cache,
    reporter: &dyn Reporter,
) -> Result<Matrix> {
    let (batches, mut states) = (ids.chunks(batch_len), Matrix::default());
    reporter.start_steps(
        "reading the prompt",
        (batches.len() * pass.network.layer_count) as u64,
    );
    for batch in batches {
        states.append(&pass.extend(batch, cache, &|| reporter.advance(1))?);
    }
    reporter.finish();
    Ok(states)
}
