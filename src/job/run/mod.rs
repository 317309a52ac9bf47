//! A greedy completion of a prompt.

mod logits;
mod prompt;

use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::path::PathBuf;

use serde::Serialize;

use super::runnable::{Runnable, pass};
use super::tokenize::FileTokenizer;
use crate::error::{Error, Result};
use crate::report::Reporter;
use crate::tokenizer::TokenId;
use crate::vector::index_of_largest;

/// A lone token decodes every weight for itself, and so costs as much as this many of a batch.
const TOKENS_PER_STEP: usize = 32;

pub struct Prompting {
    pub file: PathBuf,
    pub prompt: String,
    /// The prompt is a user's turn in the file's chat template.
    pub chat: bool,
    pub most_tokens: usize,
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
    prompting: &Prompting,
    show: &dyn Fn(&str) -> Result<ControlFlow<()>>,
    reporter: &dyn Reporter,
) -> Result<Completion> {
    let file = Runnable::from_file(&prompting.file)?;
    let keys = &file.model.metadata;
    let tokenizer = FileTokenizer::load(keys, &file.model.label)?;
    let vocabulary = tokenizer.vocabulary();
    let prompt_ids = prompt::ids(&prompting.prompt, prompting.chat, keys, &tokenizer)?;
    let prompt_len = prompt_ids.len();
    let loaded @ (decoder, weights) =
        &file.load(prompt_len.saturating_add(prompting.most_tokens))?;
    let Some(room) = (decoder.context_len + 1)
        .checked_sub(prompt_len)
        .filter(|&room| room > 0)
    else {
        let context = decoder.context_len;
        let cause = format!("it has {prompt_len} tokens, and the model's context holds {context}");
        return Err(Error::invalid("the prompt", cause, "Give a shorter one."));
    };
    if let Some(path) = &prompting.logits {
        logits::check_destination(path, prompt_len * decoder.vocabulary_len, &file.inputs)?;
    }
    let most = prompting.most_tokens.min(room);
    let steps = most * TOKENS_PER_STEP;
    let mut cost = decoder.cost(weights, prompt_len + steps, prompt_len, steps);
    cost.bytes += decoder.past_bytes(prompt_len + most);
    if cost.is_large() {
        let forecast = cost.forecast(prompting.threads);
        reporter.note(&format!("{most} tokens will take {forecast}"));
    }

    let pass = pass(loaded, prompting.threads);
    let mut past = Vec::new();
    reporter.start_steps("reading the prompt", decoder.layer_count as u64);
    let mut states = pass.extend_with_progress(&prompt_ids, &mut past, &|| reporter.advance(1))?;
    reporter.finish();
    if let Some(path) = &prompting.logits {
        logits::save(path, &prompt_ids, &pass.logits(&states)?)?;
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
        if ids.len() == prompting.most_tokens {
            break Stop::Limit;
        } else if ids.len() == room {
            break Stop::Context;
        }
        if let Some(&last) = ids.last() {
            states = pass.extend(&[last], &mut past)?;
        }
        let logits = pass.logits(&states.select([states.row_count() - 1]))?;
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
