//! Whether llama.cpp begins a prompt, and ends a reply, as the source does.

use super::{Outcome, Subject, Verdict};
use crate::error::abridged;
use crate::gguf::keys::tokenizer as keys;
use crate::loader::tokenizer::{Kind, TokenType};
use crate::vocab::Frame;

pub fn check_frame(subject: &Subject) -> Verdict {
    let vocabulary = subject.runtime.vocabulary();
    let frame = match vocabulary.added_tokens() {
        Ok((first, last)) => Frame {
            before: Vec::from_iter(first),
            after: Vec::from_iter(last),
        },
        Err(error) => return (Outcome::Failed, error.to_string()),
    };
    let describe = |frame: &Frame| {
        let [before, after] = [&frame.before, &frame.after].map(|ids| match ids.is_empty() {
            true => "nothing".to_owned(),
            false => abridged(ids.iter().map(|&id| subject.describe(id))),
        });
        format!("{before} before a prompt and {after} after it")
    };
    let detail = format!("llama.cpp puts {}", describe(&frame));
    let Some(source) = subject.source else {
        return (
            Outcome::NotChecked,
            format!("{detail}; there is no source to compare with"),
        );
    };
    let expected = source.frame();
    if frame == *expected {
        return (Outcome::Passed, format!("{detail}, as the source does"));
    }
    let cannot_be_written =
        expected.before.len().max(expected.after.len()) > 1 || vocabulary.kind() == Kind::WordPiece;
    // llama.cpp drops a template's own BOS when it adds one, so chat prompts come out the same.
    let template = subject.file.text(keys::CHAT_TEMPLATE).unwrap_or_default();
    let template_has_bos = frame.after == expected.after && template.contains("bos_token");
    let outcome = match cannot_be_written || template_has_bos || source.frame_is_disputed() {
        true => Outcome::Warned,
        false => Outcome::Failed,
    };
    (
        outcome,
        format!("{detail}, but the source puts {}", describe(expected)),
    )
}

pub fn check_stops(subject: &Subject) -> Vec<Verdict> {
    let mut verdicts = Vec::new();
    let vocabulary = subject.runtime.vocabulary();
    let stops = vocabulary.stop_tokens();
    let list = |ids: &[u32]| abridged(ids.iter().map(|&id| subject.describe(id)));
    let wanted = subject.source.map(|source| source.stop_ids());
    let wanted = wanted.unwrap_or_default();
    let is_text = |id: &u32| {
        matches!(
            vocabulary.token_type(*id),
            Some(TokenType::Normal | TokenType::Byte)
        )
    };
    let texts = Vec::from_iter(stops.iter().copied().filter(is_text));
    if !texts.is_empty() {
        let is_unfounded = |&id: &u32| {
            subject.source.is_some_and(|source| {
                let listed = [
                    source.numbered("eos").concat(),
                    source.frame().after.clone(),
                ];
                !source.is_added(id) && !listed.concat().contains(&id)
            })
        };
        let mut detail = format!("llama.cpp ends a reply at ordinary text: {}", list(&texts));
        if subject.file.integer(keys::EOS_ID) != vocabulary.eos().map(Into::into) {
            detail.insert_str(0, "no EOS token is named, so ");
        }
        if !wanted.is_empty() && texts.iter().any(is_unfounded) {
            return vec![(
                Outcome::Failed,
                format!("{detail}; the source stops at {}", list(&wanted)),
            )];
        }
        verdicts.push((Outcome::Warned, detail));
    }
    let mut missing = wanted;
    missing.retain(|id| (*id as usize) < vocabulary.len() && !stops.contains(id));
    if !missing.is_empty() {
        let detail = format!(
            "the source stops at {}, but llama.cpp will not",
            list(&missing)
        );
        verdicts.push((Outcome::Warned, detail));
    } else if stops.is_empty() {
        verdicts.push((Outcome::Warned, "no token ends a reply".into()));
    } else if verdicts.is_empty() {
        verdicts.push((
            Outcome::Passed,
            format!("llama.cpp stops at {}", list(stops)),
        ));
    }
    verdicts
}
