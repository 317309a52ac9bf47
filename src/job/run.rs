//! A greedy completion of a prompt.

use std::fs::File;
use std::io::Read;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use indicatif::HumanBytes;
use safetensors::tensor::{Dtype, TensorView};
use serde::Serialize;

use super::runnable::Runnable;
use crate::error::{Error, Result};
use crate::gguf::keys::tokenizer::CHAT_TEMPLATE;
use crate::loader::forward::Pass;
use crate::loader::tokenizer::{self, EncodeOptions, TokenId, Tokenizer, TokenizerError};
use crate::matrix::Matrix;
use crate::pipeline;
use crate::plan::Model;
use crate::report::Reporter;
use crate::vector::index_of_largest;
use crate::verify::render_conversation;

const MAX_LOGIT_BYTES: usize = 1 << 30;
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
}

/// `show` is given the text as it comes, in whole characters.
pub fn complete(
    prompting: &Prompting,
    show: &dyn Fn(&str) -> Result<()>,
    reporter: &dyn Reporter,
) -> Result<Completion> {
    let file = Runnable::from_file(&prompting.file)?;
    let model = &file.model;
    let tokenizer = tokenizer::load(&model.metadata).map_err(|error| error.about(&model.label))?;
    let vocabulary = tokenizer.vocabulary();
    let prompt_ids = prompt_ids(prompting, model, &*tokenizer)?;
    let prompt_len = prompt_ids.len();
    let (decoder, weights) = file.load(prompt_len.saturating_add(prompting.most_tokens))?;
    let Some(room) = (decoder.context_len + 1)
        .checked_sub(prompt_len)
        .filter(|&room| room > 0)
    else {
        let context = decoder.context_len;
        let cause = format!("it has {prompt_len} tokens, and the model's context holds {context}");
        return Err(Error::invalid("the prompt", cause, "Give a shorter one."));
    };
    if let Some(path) = &prompting.logits {
        refuse_logits(path, prompt_len * decoder.vocabulary_len, &file.inputs)?;
    }
    let most = prompting.most_tokens.min(room);
    let steps = most * TOKENS_PER_STEP;
    let mut cost = decoder.cost(&weights, prompt_len + steps, prompt_len, steps);
    cost.bytes += decoder.past_bytes(prompt_len + most);
    if cost.is_large() {
        let forecast = cost.forecast(prompting.threads);
        reporter.note(&format!("{most} tokens will take {forecast}"));
    }

    let pass = Pass {
        decoder: &decoder,
        weights: &weights,
        threads: prompting.threads,
        observer: None,
    };
    let mut past = Vec::new();
    reporter.start_steps("reading the prompt", decoder.layer_count as u64);
    let mut states = pass.extend_with_progress(&prompt_ids, &mut past, &|| reporter.advance(1))?;
    reporter.finish();
    if let Some(path) = &prompting.logits {
        save_logits(path, &prompt_ids, &pass.logits(&states)?)?;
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
        if vocabulary.token_type(id).is_some_and(|ty| !ty.is_hidden()) {
            add(&vocabulary.piece(id).unwrap_or_default(), false)?;
        }
    };
    // A character that the limit cut in two is left out.
    add(&[], stopped_by == Stop::Token)?;
    Ok(Completion {
        prompt_ids,
        ids,
        text,
        stopped_by,
    })
}

/// With BOS if the file asks for it, and never with a closing EOS, which would end the text.
fn prompt_ids(
    prompting: &Prompting,
    model: &Model,
    tokenizer: &dyn Tokenizer,
) -> Result<Vec<TokenId>> {
    let about = |error: TokenizerError| error.about(&model.label);
    let encode = |text: &str, parse_special| {
        let options = EncodeOptions {
            add_special: false,
            parse_special,
        };
        tokenizer.encode(text, options).map_err(about)
    };
    let prompt = &*prompting.prompt;
    let mut ids = encode(prompt, true)?;
    if ids.is_empty() {
        let remedy = "Give some text for the model to continue.";
        return Err(Error::invalid("the prompt", "it is empty", remedy));
    }
    if prompting.chat {
        let turn = as_users_turn(prompt, model, tokenizer)?;
        let has_markers = ids != encode(prompt, false)?;
        // A marker that the user quotes must not end the turn. Many templates trim the text.
        ids = match turn.rsplit_once(prompt.trim()).filter(|_| has_markers) {
            Some((before, after)) => {
                let quoted = encode(prompt.trim(), false)?;
                [encode(before, true)?, quoted, encode(after, true)?].concat()
            }
            None => encode(&turn, true)?,
        };
    }
    let (opening, _) = tokenizer.vocabulary().added_tokens().map_err(about)?;
    if let Some(opening) = opening.filter(|opening| ids.first() != Some(opening)) {
        ids.insert(0, opening);
    }
    Ok(ids)
}

fn as_users_turn(prompt: &str, model: &Model, tokenizer: &dyn Tokenizer) -> Result<String> {
    let refuse = |cause: String| Error::invalid(&model.label, cause, "Leave out --chat.");
    let Some(template) = model.metadata.text(CHAT_TEMPLATE) else {
        return Err(refuse("it has no chat template".into()));
    };
    let vocabulary = tokenizer.vocabulary();
    let [bos, eos] = [vocabulary.bos(), vocabulary.eos()].map(|id| {
        String::from_utf8_lossy(id.and_then(|id| vocabulary.text(id)).unwrap_or_default())
    });
    match render_conversation(template, None, &[prompt], &bos, &eos) {
        Ok(turn) if turn.trim().is_empty() => Err(refuse("its chat template gives no text".into())),
        Ok(turn) => Ok(turn),
        Err(error) => Err(refuse(format!("its chat template fails: {error}"))),
    }
}

fn refuse_logits(path: &Path, count: usize, inputs: &[PathBuf]) -> Result<()> {
    pipeline::refuse_unusable_destination(path, inputs)?;
    let refuse = |cause: &str, remedy| Err(Error::invalid(path.display(), cause, remedy));
    if count > MAX_LOGIT_BYTES / 4 {
        let [size, limit] = [4 * count, MAX_LOGIT_BYTES].map(|bytes| HumanBytes(bytes as u64));
        let cause = format!("the logits would take {size}, past the limit of {limit}");
        return refuse(&cause, "Give a shorter prompt.");
    }
    // Checkpoints have the same ending.
    let mut start = Vec::new();
    let read = File::open(path).and_then(|file| file.take(256).read_to_end(&mut start));
    if read.is_ok_and(|len| len > 0) && !String::from_utf8_lossy(&start).contains("\"logits\":") {
        let remedy = "Choose another output name, or delete it first.";
        return refuse("it exists, and holds no logits", remedy);
    }
    Ok(())
}

fn save_logits(path: &Path, ids: &[TokenId], logits: &Matrix) -> Result<()> {
    // PyTorch indexes with i64.
    let ids = Vec::from_iter(ids.iter().flat_map(|&id| i64::from(id).to_le_bytes()));
    let shape = vec![logits.row_count(), logits.row_len];
    let values = bytemuck::cast_slice(&logits.values);
    let tensors = [
        ("ids", TensorView::new(Dtype::I64, vec![shape[0]], &ids)),
        ("logits", TensorView::new(Dtype::F32, shape, values)),
    ];
    let tensors = tensors.map(|(name, view)| (name, view.expect("the bytes fit the shape")));
    let bytes = safetensors::serialize(tensors, None).expect("the header is small");
    pipeline::write_whole(path, &bytes)
}
