//! One regex that cuts text into pieces, read in llama.cpp's dialect.
//!
//! llama.cpp's regex engine knows no Unicode classes. Where a regex names one, each character
//! outside ASCII is seen only as its major class, so `\p{Lu}` matches any letter. We get the same
//! by matching against stand-ins, which also keeps the compiled regexes tiny.

use std::sync::OnceLock;

use fancy_regex::Regex;
use serde::Deserialize;

use super::unicode::{self, Class};
use super::{Result, TokenizerError};

// The stand-ins are control characters, which no regex names.
const OTHER: char = '\x00';
const LETTER: char = '\x01';
const MARK: char = '\x02';
const NUMBER: char = '\x03';
const PUNCTUATION: char = '\x04';
const SYMBOL: char = '\x05';
const HAN_LETTER: char = '\x06';
const HAN_UNASSIGNED: char = '\x07';
const JOINER: char = '\x08';
const WHITESPACE: char = '\x0B';
const LONG_S: char = '\x0E';

const LETTERS: &str = r"[A-Za-z\x01\x06\x0E]";
const DIALECT: [(&str, &str); 16] = [
    (r"\p{L}", LETTERS),
    (r"\p{Lu}", LETTERS),
    (r"\p{Ll}", LETTERS),
    (r"\p{Lt}", LETTERS),
    (r"\p{Lm}", LETTERS),
    (r"\p{Lo}", LETTERS),
    (r"\p{M}", r"[\x02]"),
    (r"\p{N}", r"[0-9\x03]"),
    (r"\p{P}", r"[!-#%-*,-/:;?@\[-\]_{}\x04]"),
    (r"\p{S}", r"[$+<=>^`|~\x05]"),
    (r"\p{Han}", r"[\x06\x07]"),
    (r"\p{Join_Control}", r"[\x08]"),
    (r"\u017F", r"\x0E"),
    (r"\s", r"[\t-\r ]"),
    (r"\S", r"[^\t-\r ]"),
    (r"\d", "[0-9]"),
];

/// Each match becomes a piece, and so does the text between matches.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Split {
    regex: String,
    runtime: Option<String>,
    #[serde(skip)]
    compiled: OnceLock<Regex>,
}

impl Split {
    /// As a `tokenizer.json` spells it. Its `ByteLevel` and `Digits` steps are regexes here too.
    pub fn source_regex(&self) -> &str {
        &self.regex
    }

    /// What llama.cpp does in its place. The same, unless llama.cpp approximates.
    fn runtime_regex(&self) -> &str {
        self.runtime.as_deref().unwrap_or(&self.regex)
    }

    /// Cuts each piece further. A regex never sees past the ends of a piece.
    pub fn apply<'a>(&self, pieces: &[&'a str]) -> Result<Vec<&'a str>> {
        let regex = self.compiled.get_or_init(|| self.compile());
        let by_class = self.runtime_regex().contains(r"\p{");
        let mut finer = Vec::with_capacity(pieces.len());
        let (mut seen, mut origins) = (String::new(), Vec::new());
        for piece in pieces {
            seen.clear();
            origins.clear();
            for (offset, character) in piece.char_indices() {
                seen.push(stand_in(character, by_class));
                origins.resize(seen.len(), offset);
            }
            origins.push(piece.len());

            let mut done = 0;
            let mut cut = |at: usize| {
                if at > done {
                    finer.push(&piece[done..at]);
                    done = at;
                }
            };
            for found in regex.find_iter(seen.as_str()) {
                let found = found.map_err(|_| {
                    let cause = "the text has a run of like characters too long to split";
                    TokenizerError::NotModelled(cause.into())
                })?;
                cut(origins[found.start()]);
                cut(origins[found.end()]);
            }
            cut(piece.len());
        }
        Ok(finer)
    }

    fn compile(&self) -> Regex {
        let mut regex = self.runtime_regex().to_owned();
        for (class, members) in DIALECT {
            regex = regex.replace(class, members);
        }
        Regex::new(&regex).expect("a test compiles every embedded regex")
    }
}

fn stand_in(character: char, by_class: bool) -> char {
    match character {
        OTHER..=JOINER | LONG_S => OTHER,
        _ if character.is_ascii() => character,
        _ if character.is_whitespace() => WHITESPACE,
        _ if !by_class => character,
        '\u{200C}' | '\u{200D}' => JOINER,
        '\u{17F}' => LONG_S,
        _ => match (unicode::class(character), unicode::is_han(character)) {
            (Class::Letter, true) => HAN_LETTER,
            (_, true) => HAN_UNASSIGNED,
            (Class::Letter, _) => LETTER,
            (Class::Mark, _) => MARK,
            (Class::Number, _) => NUMBER,
            (Class::Punctuation, _) => PUNCTUATION,
            (Class::Symbol, _) => SYMBOL,
            _ => OTHER,
        },
    }
}
