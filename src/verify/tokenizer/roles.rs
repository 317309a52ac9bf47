//! Whether llama.cpp begins a prompt, and ends a reply, as the source does.

use super::{Outcome, Subject, Verdict};
use crate::gguf::keys::tokenizer as keys;
use crate::tokenizer::{Kind, TokenType};
use crate::vocab::{Frame, continues_prompts};

pub fn check_frame(subject: &Subject, has_tensors: bool) -> Verdict {
    let vocabulary = subject.runtime.vocabulary();
    let frame = match vocabulary.prompt_frame() {
        Ok((first, last)) => Frame {
            before: Vec::from_iter(first),
            after: Vec::from_iter(last),
        },
        Err(error) => return (Outcome::Failed, error.to_string()),
    };
    let describe = |frame: &Frame| {
        let [before, after] = [&frame.before, &frame.after].map(|ids| match ids.is_empty() {
            true => "nothing".to_owned(),
            false => subject.list(ids),
        });
        format!("{before} before a prompt and {after} after it")
    };
    let detail = format!("llama.cpp puts {}", describe(&frame));
    if has_tensors && !frame.after.is_empty() && continues_prompts(subject.file) {
        let (flag, architecture) = (
            keys::ADD_EOS,
            subject.file.architecture().unwrap_or_default(),
        );
        let detail = format!(
            "{detail}, so a reply would follow the end of the text, and llama-completion aborts. \
             `convert edit FILE --set {flag}:bool=false` mends this; an embedding model needs \
             {architecture}.pooling_type instead"
        );
        return (Outcome::Failed, detail);
    }
    let Some(source) = subject.source else {
        return (
            Outcome::NotChecked,
            format!("{detail}; there is no source to compare with"),
        );
    };
    let expected = source.frame_for(subject.file);
    if frame == expected {
        return (Outcome::Passed, format!("{detail}, as the source does"));
    }
    let cannot_be_written = expected.before.len().max(expected.after.len()) > 1
        || matches!(
            vocabulary.kind(),
            Kind::WordPiece | Kind::Rwkv | Kind::Plamo
        );
    // llama.cpp drops a template's own BOS when it adds one, so chat prompts come out the same.
    let template = subject.file.text(keys::CHAT_TEMPLATE).unwrap_or_default();
    let template_has_bos = frame.after == expected.after && template.contains("bos_token");
    let outcome = match cannot_be_written || template_has_bos || source.encoder.frame_is_disputed()
    {
        true => Outcome::Warned,
        false => Outcome::Failed,
    };
    (
        outcome,
        format!("{detail}, but the source puts {}", describe(&expected)),
    )
}

pub fn check_stops(subject: &Subject) -> Vec<Verdict> {
    let vocabulary = subject.runtime.vocabulary();
    let stops = vocabulary.stop_tokens();
    let wanted = subject.source.map(|source| source.stop_ids());
    let wanted = wanted.unwrap_or_default();
    let mut verdicts = Vec::from_iter(stop_at_text(subject, &wanted));
    if matches!(verdicts[..], [(Outcome::Failed, _)]) {
        return verdicts;
    }
    let mut missing = wanted;
    missing.retain(|id| (*id as usize) < vocabulary.len() && !stops.contains(id));
    if !missing.is_empty() {
        let detail = format!(
            "the source stops at {}, but llama.cpp will not",
            subject.list(&missing)
        );
        verdicts.push((Outcome::Warned, detail));
    } else if stops.is_empty() {
        verdicts.push((Outcome::Warned, "no token ends a reply".into()));
    } else if verdicts.is_empty() {
        verdicts.push((
            Outcome::Passed,
            format!("llama.cpp stops at {}", subject.list(stops)),
        ));
    }
    verdicts
}

/// `wanted` are the source's stop tokens.
fn stop_at_text(subject: &Subject, wanted: &[u32]) -> Option<Verdict> {
    let vocabulary = subject.runtime.vocabulary();
    let mut texts = vocabulary.stop_tokens().to_vec();
    texts.retain(|&id| {
        matches!(
            vocabulary.token_type(id),
            Some(TokenType::Normal | TokenType::Byte)
        )
    });
    if texts.is_empty() {
        return None;
    }
    let mut detail = format!(
        "llama.cpp ends a reply at ordinary text: {}",
        subject.list(&texts)
    );
    if subject.file.integer(keys::EOS_ID) != vocabulary.eos().map(Into::into) {
        detail.insert_str(0, "no EOS token is named, so ");
    }
    let is_unfounded = subject.source.is_some_and(|source| {
        let listed = [
            source.configured_ids("eos").concat(),
            source.encoder.frame().after,
            wanted.to_vec(),
        ]
        .concat();
        (texts.iter()).any(|id| !source.encoder.is_added(*id) && !listed.contains(id))
    });
    Some(match is_unfounded && !wanted.is_empty() {
        true => (
            Outcome::Failed,
            format!("{detail}; the source stops at {}", subject.list(wanted)),
        ),
        false => (Outcome::Warned, detail),
    })
}
