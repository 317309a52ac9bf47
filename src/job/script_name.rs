//! The name under which scripts for convert_hf_to_gguf.py expect a file that they did not name:
//! base, size, fine-tune and version, as the GGUF convention orders them.

use std::sync::LazyLock;

use fancy_regex::Regex;

use crate::gguf::{Metadata, keys};

type Pattern = LazyLock<Regex>;

static SIZE: Pattern = Pattern::new(|| whole_word(r"(a|\d+x)?\d+(\.\d+)?[mbt]"));
static SIZE_WORD: Pattern = Pattern::new(|| whole_word("small|mini|medium|large|x?xl"));
static VERSION: Pattern = Pattern::new(|| whole_word(r"(v|iter)?\d+(\.\d+)*"));
static FINETUNE: Pattern = Pattern::new(|| whole_word("chat|instruct|vision|lora"));

/// `given` holds the user's keys. `counted` is the size to state if the name has none; without it,
/// no size is stated at all.
pub(super) fn stem(name: &str, given: &Metadata, counted: Option<String>) -> String {
    let words = Vec::from_iter(name.split('-'));
    let has_number = words.iter().skip(1).any(|word| is(&SIZE, word));
    let size = if has_number { &SIZE } else { &SIZE_WORD };
    let ends_base = |word: &str| {
        let is_plain = word.starts_with(char::is_alphabetic) || is(&VERSION, word);
        !is_plain || is(size, word) || is(&FINETUNE, word)
    };
    let before_versions = || {
        words
            .iter()
            .rposition(|word| !is(&VERSION, word))
            .map_or(1, |at| at + 1)
    };
    let end = (1..words.len()).find(|&at| ends_base(words[at]));
    let (base, rest) = words.split_at(end.unwrap_or_else(before_versions));

    let (sizes, rest_without_sizes): (Vec<&str>, Vec<_>) =
        rest.iter().partition(|word| is(size, word));
    let (versions, finetunes): (Vec<&str>, Vec<_>) = rest_without_sizes
        .iter()
        .partition(|word| is(&VERSION, word));
    let field = |key: &str, found: String| {
        let stated = given.text(&format!("general.{key}")).map(String::from);
        stated.or(Some(found).filter(|found| !found.is_empty()))
    };
    let base = match rest.is_empty() {
        true => given
            .text(keys::NAME)
            .map_or_else(|| titled(name), String::from),
        false => base.join("-"),
    };
    let sizes = match has_number {
        true => Vec::from_iter(sizes.into_iter().map(with_capital_unit)).join("-"),
        false => sizes.join("-"),
    };
    let fields = [
        field("basename", base),
        counted.map(|counted| field("size_label", sizes).unwrap_or(counted)),
        field("finetune", finetunes.join("-")),
        field("version", versions.join("-")),
    ];
    let joined = Vec::from_iter(fields.iter().flatten().map(|field| field.trim())).join("-");
    joined.replace([' ', '/', '\\'], "-")
}

fn whole_word(pattern: &str) -> Regex {
    Regex::new(&format!("(?i)^({pattern})$")).expect("the pattern is valid")
}

fn is(pattern: &Regex, word: &str) -> bool {
    pattern.is_match(word).unwrap_or(false)
}

fn with_capital_unit(size: &str) -> String {
    let (number, unit) = size.split_at(size.len() - 1);
    format!("{number}{}", unit.to_uppercase())
}

/// In a word without capitals, each run of letters gets one: `my_model` gives `My_Model`.
fn titled(name: &str) -> String {
    let word = |word: &str| {
        if word.contains(char::is_uppercase) || is(&VERSION, word) {
            return word.to_owned();
        }
        let runs = word.split_inclusive(|c: char| !c.is_alphabetic());
        String::from_iter(runs.flat_map(|run| {
            let mut letters = run.chars();
            let first = letters.next().into_iter().flat_map(char::to_uppercase);
            first.chain(letters)
        }))
    };
    Vec::from_iter(name.split('-').map(word)).join("-")
}
