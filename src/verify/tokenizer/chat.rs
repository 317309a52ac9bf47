//! Whether the chat template gives a prompt that the model can follow.

use fancy_regex::Regex;

use super::render::render;
use super::{Outcome, Subject, Verdict};
use crate::gguf::keys::tokenizer as keys;
use crate::text::JsonObject;
use crate::vocab::compare::AS_PROMPT;

/// No system turn, because many templates refuse one.
const TURNS: [&str; 3] = ["Name a colour", "Teal is one", "Name another"];

/// What is surely meant as a marker, even if the vocabulary does not have it.
const MARKER_PATTERN: &str = r"<[|｜][^\s<>|｜]+[|｜]>";

pub fn check(subject: &Subject) -> Vec<Verdict> {
    let template = subject.file.text(keys::CHAT_TEMPLATE);
    let original = subject.source.and_then(|source| source.chat_template());
    let mut verdicts = Vec::new();
    if original.is_some() && original != template {
        let detail = match template {
            Some(_) => "it is not the source's",
            None => "the source has one, but the file does not",
        };
        verdicts.push((Outcome::Warned, detail.to_owned()));
    }
    let Some(template) = template else {
        return verdicts;
    };
    let vocabulary = subject.runtime.vocabulary();
    let [bos, eos] = [vocabulary.bos(), vocabulary.eos()]
        .map(|id| id.map(|id| subject.token(id)).unwrap_or_default());
    match render(template, &TURNS, &bos, &eos) {
        Ok(prompt) => {
            verdicts.extend(broken_marker(subject, &prompt));
            verdicts.extend(doubled_bos(subject, &prompt, &bos));
            let finished = render(template, &TURNS[..2], &bos, &eos).unwrap_or_default();
            let ending = turn_end(subject, &prompt, &finished);
            if ending.0 != Outcome::Passed || verdicts.is_empty() {
                verdicts.push(ending);
            }
        }
        Err(error) => {
            let detail = format!("it cannot be rendered here, so it was not checked: {error}");
            verdicts.push((Outcome::Warned, detail));
        }
    }
    verdicts
}

fn encode(subject: &Subject, text: &str) -> Vec<u32> {
    subject.runtime.encode(text, AS_PROMPT).unwrap_or_default()
}

fn broken_marker(subject: &Subject, prompt: &str) -> Option<Verdict> {
    let ids = encode(subject, prompt);
    if let Some(source) = subject.source {
        let expected = source.encode(prompt).unwrap_or_default();
        let is_lost = |id: &&u32| source.is_marker(**id) && !ids.contains(id);
        if let Some(&id) = expected.iter().find(is_lost) {
            let marker = source.describe(id);
            let detail =
                format!("the marker {marker} is one id in the source, but not in the file");
            return Some((Outcome::Failed, detail));
        }
    }
    let pattern = Regex::new(MARKER_PATTERN).expect("a valid pattern");
    let mut markers = pattern
        .find_iter(prompt)
        .flatten()
        .map(|found| found.as_str());
    let is_whole = |marker: &str| ids.iter().any(|&id| subject.token(id).contains(marker));
    let marker = markers.find(|marker| !is_whole(marker))?;
    let pieces = encode(subject, marker)
        .into_iter()
        .map(|id| subject.token(id));
    let detail = format!(
        "the marker {marker:?} is not one id, but {:?}; that is right only if the model was trained so",
        Vec::from_iter(pieces)
    );
    Some((Outcome::Warned, detail))
}

/// When llama.cpp adds BOS, it takes one from the very start of the rendered template.
fn doubled_bos(subject: &Subject, prompt: &str, bos: &str) -> Option<Verdict> {
    let vocabulary = subject.runtime.vocabulary();
    let (added, _) = vocabulary.added_tokens().ok()?;
    let rest = prompt.strip_prefix(bos).filter(|_| added.is_some());
    let ids = added
        .into_iter()
        .chain(encode(subject, rest.unwrap_or(prompt)));
    let opening = ids.filter(|&id| !is_blank(subject, id)).take(2);
    let count = opening.filter(|&id| Some(id) == vocabulary.bos()).count();
    (count == 2).then(|| {
        (
            Outcome::Warned,
            format!("the prompt begins with {bos:?} twice"),
        )
    })
}

fn is_blank(subject: &Subject, id: u32) -> bool {
    let piece = subject.runtime.vocabulary().piece(id);
    piece.is_some_and(|piece| piece.trim_ascii().is_empty())
}

/// Some models stop at the marker that opens the next turn, and others at one that only the last
/// reply has. So both a conversation that goes on and a `finished` one are searched.
fn turn_end(subject: &Subject, prompt: &str, finished: &str) -> Verdict {
    let [_, reply, next] = TURNS;
    let after_reply = prompt.split_once(reply).map(|(_, rest)| rest);
    let Some((ending, _)) = after_reply.and_then(|rest| rest.split_once(next)) else {
        let detail = "it renders, but leaves out part of a plain conversation";
        return (Outcome::Warned, detail.into());
    };
    let last_ending = finished.split_once(reply).map_or("", |(_, rest)| rest);
    let ids = [ending, last_ending]
        .map(|text| encode(subject, text))
        .concat();
    let stops = subject.runtime.vocabulary().stop_tokens();
    if let Some(&id) = ids.iter().find(|id| stops.contains(id)) {
        let stop = subject.describe(id);
        return (
            Outcome::Passed,
            format!("it renders, and a turn ends on {stop}"),
        );
    }
    let source_stops = subject
        .source
        .map(|source| source.stop_ids(&JsonObject::new()));
    let outcome = match source_stops.is_some_and(|stops| ids.iter().any(|id| stops.contains(id))) {
        true => Outcome::Failed,
        false => Outcome::Warned,
    };
    let detail =
        format!("a turn ends with {ending:?}, which has no stop token, so replies may run on");
    (outcome, detail)
}
