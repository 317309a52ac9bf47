//! Whether the tokens are spelt as the runtime expects, and as the source has them.

use tokenizers::Decoder;
use tokenizers::decoders::byte_level::ByteLevel;

use super::{Outcome, Subject, Verdict};
use crate::error::abridged;
use crate::gguf::keys::tokenizer as keys;
use crate::gguf::{Array, Value};
use crate::tokenizer::{Kind, TokenType, Vocabulary};
use crate::vocab::{SPACE_MARK, SourceTokenizer};

pub fn check(subject: &Subject, has_tensors: bool) -> Verdict {
    let vocabulary = subject.runtime.vocabulary();
    if let Some(cause) = misspelt_space(vocabulary) {
        return (Outcome::Failed, cause);
    }
    let count = vocabulary.len();
    let Some(source) = subject.source else {
        return (Outcome::Passed, format!("{count} tokens load"));
    };
    // With tensors, the embedding decides how many tokens there are, and other checks see to that.
    let all = source.encoder.token_count;
    if count < all && !has_tensors && source.declared_size() != Some(count as u64) {
        let lost = abridged((count as u32..all as u32).map(|id| source.encoder.describe(id)));
        let detail = format!("the file has {count} of the source's {all} tokens, and lacks {lost}");
        return (Outcome::Failed, detail);
    }
    if let Some(cause) = other_token(subject, source).or_else(|| hidden_tokens(subject, source)) {
        return (Outcome::Failed, cause);
    }
    if let Some(Value::Array(Array::String(merges))) = subject.file.get(keys::MERGES)
        && (vocabulary.pre_tokenizer().is_some() || vocabulary.kind() == Kind::WhitespaceBpe)
        && !source.encoder.has_ranks
        && let Some(cause) = other_merge(
            merges.iter().filter(|merge| !merge.contains(&0)),
            source.merges_within(count),
        )
    {
        return (Outcome::Failed, cause);
    }
    let detail = format!("{count} tokens load, and are the source's");
    (Outcome::Passed, detail)
}

fn other_token(subject: &Subject, source: &SourceTokenizer) -> Option<String> {
    let vocabulary = subject.runtime.vocabulary();
    // Converters differ on whether to write `▁` or a space in a token that is matched whole.
    let plain = |text: &str| text.replace(SPACE_MARK, " ");
    let decoded = |text: &str| {
        plain(
            &ByteLevel::default()
                .decode(vec![text.to_owned()])
                .unwrap_or_default(),
        )
    };
    let bare = |text: &str| text.strip_prefix(' ').unwrap_or(text).to_owned();
    let mut tokens = source
        .tokens
        .ordinary()
        .chain(source.written_added_tokens());
    tokens.find_map(|(id, expected)| {
        if vocabulary.text(id)? == expected || expected.contains(&0) {
            return None;
        }
        let (found, expected) = (subject.token(id), String::from_utf8_lossy(expected));
        let is_same = if source.encoder.is_added(id) {
            // llama.cpp's converter writes these as the source decodes them.
            [plain(&expected), decoded(&expected)]
                .iter()
                .any(|text| bare(text) == bare(&plain(&found)))
        } else {
            // Older converters did not mark `[unused0]` as beginning a word. No text leads to it.
            let is_unmarked = vocabulary.kind() == Kind::WordPiece
                && found.starts_with('[')
                && found.ends_with(']')
                && expected.strip_prefix(SPACE_MARK) == Some(&found);
            is_unmarked || plain(&found) == plain(&expected)
        };
        let why = match decoded(&found) == plain(&expected) {
            true => "the tokens were recoded to GPT-2 bytes",
            false => "the file has another vocabulary",
        };
        (!is_same)
            .then(|| format!("token {id} is {found:?}, but {expected:?} in the source: {why}"))
    })
}

/// A control token such as `<think>` gets the right id, but vanishes from replies.
fn hidden_tokens(subject: &Subject, source: &SourceTokenizer) -> Option<String> {
    let is_control =
        |vocabulary: &Vocabulary, id| vocabulary.token_type(id) == Some(TokenType::Control);
    let mut ids = Vec::from_iter(source.written_added_tokens().map(|(id, _)| id));
    ids.retain(|&id| source.is_plainly_visible(id) && is_control(subject.runtime.vocabulary(), id));
    // llama.cpp makes some spellings control tokens in any file.
    ids.retain(|&id| {
        subject
            .converted()
            .is_some_and(|ours| !is_control(ours.vocabulary(), id))
    });
    (!ids.is_empty()).then(|| {
        format!(
            "these are control tokens, which llama.cpp leaves out of replies, but they are not \
             special in the source: {}",
            subject.list(&ids)
        )
    })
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
