//! Compares the ids that llama.cpp will give with the source's, and says why they differ.

use std::borrow::Cow;

use super::encoder::{Encoder, Kind};
use super::files::SPACE_MARK;
use crate::error::Result;
use crate::tokenizer::{EncodeOptions, Tokenizer, TokenizerError};

/// As a chat prompt is read.
pub const AS_PROMPT: EncodeOptions = EncodeOptions {
    add_special: false,
    parse_special: true,
};

/// A longer string is cut down before it is shown.
const LONGEST_SHOWN_CHARS: usize = 20;
const MOST_SHOWN_IDS: usize = 80;

/// A rule that llama.cpp only approximates still gets most strings right.
pub fn is_mostly_right(differing: usize, compared: usize) -> bool {
    differing * 2 <= compared
}

/// Where converters, or two spellings of a rule, may fairly differ, they do so this seldom.
pub fn is_rare(differing: usize, compared: usize) -> bool {
    differing * 20 <= compared
}

/// A string, with the ids that the source gives it.
#[derive(Clone)]
pub struct Sample {
    pub text: String,
    pub ids: Vec<u32>,
}

impl Sample {
    pub fn new(source: &Encoder, text: String) -> Result<Self> {
        let ids = source.encode(&text)?;
        Ok(Self { text, ids })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// The text is cut or joined otherwise. Only this one speaks against a pre-tokenizer name.
    Splitting,
    /// The ids are equal if llama.cpp is given the text as the source has rewritten it.
    Normalizer,
    /// There is an added token, or text beside one.
    Marker,
    /// The vocabulary cannot spell the text.
    MissingCharacter,
    /// The same, and llama.cpp aborts.
    Crash,
    /// We cannot tell what llama.cpp does with this text.
    NotModelled,
}

pub struct Difference {
    pub sample: Sample,
    pub cause: Cause,
    found: Result<Vec<u32>, TokenizerError>,
}

pub struct Comparison<'a> {
    pub source: &'a Encoder,
    pub runtime: &'a dyn Tokenizer,
}

impl Comparison<'_> {
    pub fn difference(&self, sample: &Sample) -> Option<Difference> {
        let found = self.runtime.encode(&sample.text, AS_PROMPT);
        // Tokens that have no row are reported when they are dropped.
        let has_no_row = |&id: &u32| id as usize >= self.runtime.vocabulary().len();
        if found.as_ref() == Ok(&sample.ids) || sample.ids.iter().any(has_no_row) {
            return None;
        }
        let cause = match &found {
            Err(TokenizerError::NotModelled(_)) => Cause::NotModelled,
            Err(TokenizerError::Refused(_)) => Cause::Crash,
            Ok(ids) => self.cause(sample, ids),
        };
        let sample = sample.clone();
        Some(Difference {
            sample,
            cause,
            found,
        })
    }

    fn cause(&self, sample: &Sample, found: &[u32]) -> Cause {
        let source = self.source;
        let is_known = |id: &&u32| Some(**id) != source.unknown_id;
        let is_spelt_out = |id| {
            source
                .token(id)
                .is_some_and(|text| sample.text.contains(&text))
        };
        let gives_unknown =
            (source.unknown_id).is_some_and(|id| sample.ids.contains(&id) && !is_spelt_out(id));
        let lacks = |byte: char| source.id(&byte.to_string()).is_none();
        let is_byte_level = source.kind == Kind::ByteLevelBpe;
        let rewritten = self.rewritten(&sample.text);
        if rewritten.is_empty()
            || self.runtime.encode(&rewritten, AS_PROMPT).as_ref() == Ok(&sample.ids)
        {
            Cause::Normalizer
        } else if gives_unknown || (is_byte_level && source.spell(&sample.text).chars().any(lacks))
        {
            Cause::MissingCharacter
        } else if sample.ids.iter().any(|&id| source.is_added(id))
            || (found.iter().filter(is_known)).any(|&id| self.runtime.is_special(id))
        {
            Cause::Marker
        } else {
            Cause::Splitting
        }
    }

    /// The text that the source's model sees, less what llama.cpp itself would do to it.
    fn rewritten(&self, text: &str) -> String {
        let source = self.source;
        let adds_space = source.adds_space();
        if !source.kind.marks_spaces() {
            let text = source.normalize(text);
            let space = if adds_space && !text.starts_with(' ') {
                " "
            } else {
                ""
            };
            return format!("{space}{text}");
        }
        let text = source.spell(text).replace(SPACE_MARK, " ");
        let bare = text.strip_prefix(' ').filter(|_| adds_space);
        bare.unwrap_or(&text).to_owned()
    }

    /// The string and both tokenizations, on three lines.
    pub fn show(&self, difference: &Difference) -> String {
        let shorter = self.shorten(difference);
        let Difference { sample, found, .. } = shorter.as_ref().unwrap_or(difference);
        let found = match found {
            Ok(ids) => list(ids, |id| {
                self.runtime.vocabulary().spelling(id).map(Cow::into_owned)
            }),
            Err(error) => error.to_string(),
        };
        format!(
            "\n    text:      {:?}\n    source:    {}\n    llama.cpp: {found}",
            sample.text,
            list(&sample.ids, |id| self.source.token(id)),
        )
    }

    /// Drops ever smaller parts from either end, for as long as the difference stays.
    fn shorten(&self, difference: &Difference) -> Option<Difference> {
        let characters: Vec<char> = difference.sample.text.chars().collect();
        let (mut kept, mut cut, mut shortest) = (&characters[..], characters.len() / 2, None);
        while kept.len() > LONGEST_SHOWN_CHARS && cut > 0 {
            let parts = [&kept[..kept.len() - cut], &kept[cut..]];
            let differing = parts.into_iter().find_map(|part| {
                let sample = Sample::new(self.source, part.iter().collect()).ok()?;
                let found = self.difference(&sample)?;
                (found.cause == difference.cause).then_some((part, found))
            });
            match differing {
                Some((part, found)) => (kept, shortest) = (part, Some(found)),
                None => cut /= 2,
            }
            cut = cut.min(kept.len() / 2);
        }
        shortest
    }
}

fn list(ids: &[u32], token: impl Fn(u32) -> Option<String>) -> String {
    let ids = &ids[..ids.len().min(MOST_SHOWN_IDS)];
    let tokens: Vec<String> = ids.iter().filter_map(|&id| token(id)).collect();
    format!("{tokens:?} = {ids:?}")
}
