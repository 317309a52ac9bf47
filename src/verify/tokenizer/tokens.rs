//! Whether the tokens are spelt as the runtime expects, and as the source has them.

use tokenizers::Decoder;
use tokenizers::decoders::byte_level::ByteLevel;

use super::{Outcome, Subject, Verdict};
use crate::gguf::keys::tokenizer as keys;
use crate::gguf::{Array, Value};
use crate::loader::tokenizer::{Kind, Vocabulary};
use crate::vocab::SPACE_MARK;

pub fn check(subject: &Subject) -> Verdict {
    let vocabulary = subject.runtime.vocabulary();
    if let Some(cause) = misspelt_space(vocabulary) {
        return (Outcome::Failed, cause);
    }
    let count = vocabulary.len();
    let Some(source) = subject.source else {
        return (Outcome::Passed, format!("{count} tokens load"));
    };
    // Converters differ on whether to write `▁` or a space in a token that is matched whole.
    let plain = |text: &str| text.replace(SPACE_MARK, " ");
    for (id, expected) in source.ordinary_tokens() {
        if vocabulary.text(id).is_none_or(|found| found == expected) {
            continue;
        }
        let (found, expected) = (subject.token(id), String::from_utf8_lossy(expected));
        if plain(&found) != plain(&expected) {
            let decoded = ByteLevel::default().decode(vec![found.clone()]);
            let why = match decoded.is_ok_and(|text| plain(&text) == plain(&expected)) {
                true => "the tokens were recoded to GPT-2 bytes",
                false => "the file has another vocabulary",
            };
            let detail = format!("token {id} is {found:?}, but {expected:?} in the source: {why}");
            return (Outcome::Failed, detail);
        }
    }
    if let Some(Value::Array(Array::String(merges))) = subject.file.get(keys::MERGES)
        && vocabulary.pre_tokenizer().is_some()
        && let Some(cause) = other_merge(merges.iter(), source.merges_within(count))
    {
        return (Outcome::Failed, cause);
    }
    let detail = format!("{count} tokens load, and are the source's");
    (Outcome::Passed, detail)
}

fn other_merge<'a>(
    mut found: impl Iterator<Item = &'a [u8]>,
    mut expected: impl Iterator<Item = &'a [u8]>,
) -> Option<String> {
    // llama.cpp's converter writes `Ġ` for a space inside a token.
    let spaced = |merge: Option<&[u8]>| merge.map(|m| String::from_utf8_lossy(m).replace('Ġ', " "));
    let pairs = (0..).map(|rank: usize| (rank, found.next(), expected.next()));
    let (rank, found, expected) = pairs
        .take_while(|(_, found, expected)| found.or(*expected).is_some())
        .find(|&(_, found, expected)| found != expected && spaced(found) != spaced(expected))?;
    let [found, expected] = [found, expected].map(|merge| match merge {
        Some(merge) => format!("{:?}", String::from_utf8_lossy(merge)),
        None => "missing".to_owned(),
    });
    Some(format!(
        "merge {rank} is {found}, but {expected} in the source"
    ))
}

/// The two kinds of BPE look alike in a file. Only the name says how their tokens are spelt.
fn misspelt_space(vocabulary: &Vocabulary) -> Option<String> {
    let name = &vocabulary.pre_tokenizer()?.name;
    let has = |token: &str| vocabulary.id(token).is_some();
    match vocabulary.kind() {
        // The second is `▁` in GPT-2's bytes.
        Kind::SentencePieceBpe if !has(SPACE_MARK) && (has("Ġ") || has("âĸģ")) => {
            Some(format!(
                "the tokens were recoded to GPT-2 bytes, but `{name}` reads them as plain text, \
             so llama.cpp finds none with a space or a letter outside ASCII"
            ))
        }
        Kind::ByteBpe if !has("Ġ") && has(SPACE_MARK) => Some(format!(
            "the tokens are plain text with `▁` for a space, but `{name}` reads them as GPT-2 bytes"
        )),
        _ => None,
    }
}
