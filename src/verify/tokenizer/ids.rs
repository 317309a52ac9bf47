//! Whether llama.cpp will give the source's ids.
//!
//! A difference is the file's fault if the file that we would write does not have it. Otherwise no
//! file can mend it, and it only warns.

use super::{Outcome, Subject, Verdict};
use crate::error::Result;
use crate::gguf::keys::tokenizer as keys;
use crate::tokenizer::{PreTokenizer, TokenizerError};
use crate::vocab::compare::{
    AS_PROMPT, Cause, Comparison, Difference, Sample, is_mostly_right, is_rare,
};
use crate::vocab::{self, Encoder, Identity, SourceTokenizer};

pub fn check(subject: &Subject, extra_text: Option<&str>) -> Vec<Verdict> {
    let Some(source) = subject.source else {
        let detail = "there is no source to compare with; `verify --model` takes one";
        let warning = plain_flaw(subject).map(|detail| (Outcome::Warned, detail));
        return Vec::from_iter(
            [(Outcome::NotChecked, detail.into())]
                .into_iter()
                .chain(warning),
        );
    };
    compare(subject, source, extra_text.unwrap_or_default())
        .unwrap_or_else(|error| vec![(Outcome::NotChecked, error.to_string())])
}

/// What can be seen without a source.
fn plain_flaw(subject: &Subject) -> Option<String> {
    let text = |key| subject.file.text(key).unwrap_or_default();
    if text(keys::MODEL) == "gpt2" && text(keys::PRE).is_empty() {
        return Some(format!(
            "{} is missing, so llama.cpp splits text by a rule that is wrong for most models; \
             converting it again mends this",
            keys::PRE
        ));
    }
    // No vocabulary has a token for this character of private use.
    match subject.runtime.encode("\u{10fffd}", AS_PROMPT) {
        Err(TokenizerError::Refused(cause)) => Some(format!(
            "llama.cpp crashes on any character that the vocabulary lacks: {cause}"
        )),
        _ => None,
    }
}

fn compare(subject: &Subject, source: &SourceTokenizer, extra_text: &str) -> Result<Vec<Verdict>> {
    let encoder = &source.encoder;
    let comparison = Comparison {
        source: encoder,
        runtime: subject.runtime,
    };
    let (mut compared, mut differences) = (0, Vec::new());
    let mut try_sample = |sample: &Sample| {
        compared += 1;
        differences.extend(comparison.difference(sample));
    };
    // The user's own text comes first, so that it is the example.
    for paragraph in paragraphs(extra_text) {
        try_sample(&Sample::new(encoder, paragraph.to_owned())?);
    }
    source.samples()?.iter().for_each(&mut try_sample);
    for text in vocab::marker_strings(encoder) {
        try_sample(&Sample::new(encoder, text)?);
    }
    if !differences.is_empty() {
        return judge(subject, source, &comparison, &differences, compared);
    }
    Ok(vec![match other_cuts(subject, source) {
        Some(detail) => (Outcome::Warned, detail),
        None => (
            Outcome::Passed,
            format!("equal to the source's on {compared} strings"),
        ),
    }])
}

/// One verdict for each remedy, and for each cause that has none.
fn judge(
    subject: &Subject,
    source: &SourceTokenizer,
    comparison: &Comparison,
    differences: &[Difference],
    compared: usize,
) -> Result<Vec<Verdict>> {
    let identity = source.identity().ok();
    let report = |outcome, group: &[&Difference], why: &str| {
        let example = comparison.show(group.first()?);
        let count = group.len();
        let what = match group[0].cause {
            Cause::Crash => "make llama.cpp crash",
            _ => "get other ids",
        };
        Some((
            outcome,
            format!("{count} of {compared} strings {what}: {why}{example}"),
        ))
    };
    let (mendable, rest): (Vec<_>, Vec<_>) = differences.iter().partition(|difference| {
        match identity {
            Some(_) => subject.is_mended_by_converting(&difference.sample),
            // No name fits, so the file's name is wrong too.
            None => difference.cause == Cause::Splitting,
        }
    });
    let (misnamed, lasting): (Vec<_>, Vec<_>) = (rest.into_iter())
        .partition(|difference| subject.is_mended_by_renaming(&difference.sample));

    let mut verdicts = Vec::new();
    if !mendable.is_empty() {
        let (outcome, why) = blame(subject, source, identity, &mendable, compared)?;
        verdicts.extend(report(outcome, &mendable, &why));
    }
    verdicts.extend(report(
        Outcome::Warned,
        &misnamed,
        &subject.advice_on_renaming(),
    ));
    for cause in [
        Cause::Crash,
        Cause::Splitting,
        Cause::Normalizer,
        Cause::Marker,
        Cause::MissingCharacter,
        Cause::NotModelled,
    ] {
        let group: Vec<_> = lasting
            .iter()
            .copied()
            .filter(|d| d.cause == cause)
            .collect();
        let outcome = match cause {
            Cause::Splitting if !is_mostly_right(group.len(), compared) => Outcome::Failed,
            Cause::NotModelled => Outcome::NotChecked,
            _ => Outcome::Warned,
        };
        verdicts.extend(report(outcome, &group, &explain(&source.encoder, cause)));
    }
    Ok(verdicts)
}

/// A rule that cuts elsewhere than the source's may still give its ids on every probe.
fn other_cuts(subject: &Subject, source: &SourceTokenizer) -> Option<String> {
    let ours = source.identity().ok()?;
    let rule = subject.runtime.vocabulary().pre_tokenizer()?;
    let right = PreTokenizer::named(&ours.name).filter(|right| right.name != rule.name)?;
    let mut texts = source.samples().ok()?.iter().map(|sample| &sample.text);
    let text = texts.find(|text| rule.split(text) != right.split(text))?;
    Some(format!(
        "no probe gets other ids, but `{}` cuts {text:?} into {:?}, and this source's `{}` does not",
        rule.name,
        rule.split(text).ok()?,
        right.name
    ))
}

/// Cuts after a run of line breaks once a piece is long, so that memory stays small.
fn paragraphs(mut text: &str) -> impl Iterator<Item = &str> {
    const LEAST_BYTES: usize = 400;
    const MOST_BYTES: usize = 4000;
    std::iter::from_fn(move || {
        let window = &text[..text.ceil_char_boundary(MOST_BYTES)];
        let mut ends = window.match_indices('\n').map(|(at, _)| at + 1);
        let end = ends.find(|&end| end >= LEAST_BYTES && !text[end..].starts_with(['\r', '\n']));
        let paragraph;
        (paragraph, text) = text.split_at(end.unwrap_or(window.len()));
        (!paragraph.is_empty()).then_some(paragraph)
    })
}

/// How grave the file's own differences are, and what causes them.
fn blame(
    subject: &Subject,
    source: &SourceTokenizer,
    identity: Option<&Identity>,
    differences: &[&Difference],
    compared: usize,
) -> Result<Verdict> {
    let name = (subject.runtime.vocabulary().pre_tokenizer()).map(|rule| rule.name.as_str());
    let is_split_wrongly = differences.iter().any(|d| d.cause == Cause::Splitting);
    let other_name = name.filter(|&name| identity.is_none_or(|ours| ours.name != name));
    // The hash is no excuse if we found it misleading.
    let listed = source.listed_name()?.filter(|_| identity.is_some());
    let wrong_name = other_name.filter(|&name| is_split_wrongly && listed.as_deref() != Some(name));
    let why = match (wrong_name, identity) {
        (Some(name), Some(ours)) if ours.kind.has_merges() => format!(
            "the pre-tokenizer `{name}` is the wrong split rule; this source needs `{}`",
            ours.name
        ),
        (Some(name), _) => {
            format!("the pre-tokenizer `{name}` is the wrong split rule, and no known name fits")
        }
        (None, _) => "the file's merges, scores, token types or flags are not the source's; \
                      converting it again mends this"
            .to_owned(),
    };
    // A converter that reads tokenizer.model, or follows the hash alone, may differ now and then.
    let may_differ = name.is_none() || (other_name.is_some() && wrong_name.is_none());
    let loses_marker = |d: &&Difference| d.cause == Cause::Marker && d.sample.ids.len() == 1;
    let is_slight = is_rare(differences.len(), compared) && !differences.iter().any(loses_marker);
    Ok(match may_differ && is_slight {
        true => (Outcome::Warned, why),
        false => (Outcome::Failed, why),
    })
}

pub fn explain(source: &Encoder, cause: Cause) -> String {
    let why = match cause {
        Cause::Splitting => "llama.cpp only approximates this tokenizer's rules",
        Cause::Normalizer => &format!(
            "llama.cpp does not prepare text as the source does ({})",
            source.preparation().join(", ")
        ),
        Cause::Marker => "llama.cpp has other rules for added tokens and the spaces beside them",
        Cause::MissingCharacter => "they have characters that the vocabulary lacks",
        Cause::Crash => "it aborts on any character that has neither a token nor byte tokens",
        Cause::NotModelled => return "what llama.cpp does with them is not modelled".into(),
    };
    format!("{why}, which no GGUF file can mend")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paragraphs_are_bounded_and_lose_nothing() {
        for text in [
            "",
            "one\n\ntwo",
            &"é".repeat(5000),
            &"line\r\n\r\n".repeat(900),
        ] {
            let pieces: Vec<&str> = paragraphs(text).collect();
            assert_eq!(pieces.concat(), text);
            assert!(
                pieces
                    .iter()
                    .all(|p| p.len() <= 4003 && !p.starts_with('\r'))
            );
        }
    }
}
