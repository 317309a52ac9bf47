//! Whether the chat template gives a prompt that the model can follow.

use fancy_regex::Regex;

use super::ids::explain;
use super::{Outcome, Subject, Verdict};
use crate::gguf::keys::tokenizer as keys;
use crate::template::{obstacle, render_conversation};
use crate::vocab::compare::{AS_PROMPT, Cause, Comparison, Sample};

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
    if let Some(cause) = obstacle() {
        verdicts.push((Outcome::NotChecked, cause.into()));
        return verdicts;
    }
    let vocabulary = subject.runtime.vocabulary();
    let [bos, eos] = vocabulary.bos_and_eos_text();
    let roles = [&*bos, &eos];
    let prompt = match render(template, &TURNS, roles) {
        Ok(prompt) => prompt,
        Err(error) => {
            let detail = format!("it cannot be rendered here, so it was not checked: {error}");
            verdicts.push((Outcome::Warned, detail));
            return verdicts;
        }
    };
    verdicts.extend(wrong_role(subject, template, &prompt, roles));
    let broken = broken_marker(subject, &prompt);
    let is_lost = matches!(broken, Some((Outcome::Failed, _)));
    verdicts.extend(broken);
    if !is_lost {
        verdicts.extend(other_ids(subject, &prompt));
    }
    verdicts.extend(doubled_bos(subject, &prompt, &bos));
    let finished = render(template, &TURNS[..2], roles).unwrap_or_default();
    let ending = turn_end(subject, &prompt, &finished);
    if ending.0 != Outcome::Passed || verdicts.is_empty() {
        verdicts.push(ending);
    }
    verdicts
}

fn render(template: &str, turns: &[&str], [bos, eos]: [&str; 2]) -> Result<String, String> {
    render_conversation(template, None, turns, bos, eos)
}

fn encode(subject: &Subject, text: &str) -> Vec<u32> {
    subject.runtime.encode(text, AS_PROMPT).unwrap_or_default()
}

/// The template is given the file's BOS and EOS, where transformers gives it the source's.
fn wrong_role(
    subject: &Subject,
    template: &str,
    prompt: &str,
    texts: [&str; 2],
) -> Option<Verdict> {
    let (source, vocabulary) = (&subject.source?.encoder, subject.runtime.vocabulary());
    let frame = source.frame();
    let roles = [
        ("bos", vocabulary.bos(), frame.before),
        ("eos", vocabulary.eos(), frame.after),
    ];
    (roles.into_iter().enumerate()).find_map(|(index, (role, found, added))| {
        let expected = source.named_id(role).filter(|&id| Some(id) != found)?;
        let (mut texts, text) = (texts, source.token(expected)?);
        texts[index] = &text;
        render(template, &TURNS, texts)
            .ok()
            .filter(|right| right != prompt)?;
        // A file has one key for the template's token and for the one that is added to a prompt.
        let outcome = match found.is_some_and(|id| added.contains(&id)) {
            true => Outcome::Warned,
            false => Outcome::Failed,
        };
        let detail = format!(
            "the template's `{role}_token` is {}, but {} in the source",
            found.map_or("empty".to_owned(), |id| subject.describe(id)),
            source.describe(expected)
        );
        Some((outcome, detail))
    })
}

fn other_ids(subject: &Subject, prompt: &str) -> Option<Verdict> {
    let (source, runtime) = (&subject.source?.encoder, subject.runtime);
    let comparison = Comparison { source, runtime };
    let sample = Sample::new(source, prompt.to_owned()).ok()?;
    let difference = comparison.difference(&sample)?;
    let (outcome, why) = if difference.cause == Cause::NotModelled {
        return None;
    } else if subject.is_mended_by_converting(&sample) {
        (Outcome::Failed, "converting it again mends this".to_owned())
    } else if subject.is_mended_by_renaming(&sample) {
        (Outcome::Warned, subject.advice_on_renaming())
    } else {
        (Outcome::Warned, explain(source, difference.cause))
    };
    let example = comparison.show(&difference);
    Some((
        outcome,
        format!("a chat prompt does not get the source's ids: {why}{example}"),
    ))
}

fn broken_marker(subject: &Subject, prompt: &str) -> Option<Verdict> {
    let ids = encode(subject, prompt);
    if let Some(source) = subject.source {
        let expected = source.encoder.encode(prompt).unwrap_or_default();
        let is_lost = |id: &&u32| source.tokens.is_marker(**id) && !ids.contains(id);
        if let Some(&id) = expected.iter().find(is_lost) {
            let marker = source.encoder.describe(id);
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
    let (added, _) = vocabulary.prompt_frame().ok()?;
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
    let stops = subject.runtime.vocabulary().stop_tokens();
    let between = encode(subject, ending);
    // A model may go on from a marker that ends every turn, whatever follows the last one.
    let ends_any_turn = |&id: &u32| {
        between.contains(&id) && subject.runtime.is_special(id) && !is_blank(subject, id)
    };
    let last = encode(subject, last_ending).into_iter();
    let last = last.take_while(|id| !ends_any_turn(id));
    let ids = Vec::from_iter(between.iter().copied().chain(last));
    if let Some(&id) = ids.iter().find(|id| stops.contains(id)) {
        let stop = subject.describe(id);
        return (
            Outcome::Passed,
            format!("it renders, and a turn ends on {stop}"),
        );
    }
    let source_stops = subject.source.map(|source| source.stop_ids());
    let outcome = match source_stops.is_some_and(|stops| ids.iter().any(|id| stops.contains(id))) {
        true => Outcome::Failed,
        false => Outcome::Warned,
    };
    let detail =
        format!("a turn ends with {ending:?}, which has no stop token, so replies may run on");
    (outcome, detail)
}
