//! The vocabulary of RWKV's World models. Each line has an id, the token as a Python literal, and
//! its length in bytes.

use std::collections::BTreeMap;

use tokenizers::AddedToken;
use tokenizers::models::bpe::Vocab;

use super::{Definition, Model, Settings, damaged};
use crate::error::Result;
use crate::source::Repository;

pub const FILE: &str = "rwkv_vocab_v20230424.txt";

/// These models end a turn with an empty line.
const TURN_END: &[u8] = b"\n\n";

pub fn read(repository: &dyn Repository, settings: &mut Settings) -> Result<Definition> {
    let file = repository.describe(FILE);
    let (mut vocab, mut turn_end) = (Vocab::new(), None);
    let lines = repository.text(FILE)?.unwrap_or_default();
    for (number, line) in (1..).zip(lines.lines()) {
        let cause = || format!("line {number} is not an id from 1 up, a token and its length");
        let (id, bytes) = entry(line).ok_or_else(|| damaged(&file, cause()))?;
        turn_end = turn_end.or((bytes == TURN_END).then_some(id));
        vocab.insert(escape(&bytes), id);
    }
    // Id 0 begins and ends a text. Some published settings add tokens that the file already has,
    // under ids that were never trained, and name those for the roles.
    let stated = settings.numbered_tokens();
    let first = stated.get(&0).map(|token| token.content.as_str());
    let first = first.or(settings.token("bos_token")).unwrap_or("<s>");
    let mut added = BTreeMap::from([(0, AddedToken::from(first, true))]);
    settings.replace_roles(&["bos_token", "eos_token"], &added[&0].content);
    let last = vocab.values().copied().max().unwrap_or(0);
    let is_new = |(id, token): &(u32, AddedToken)| {
        *id > last && !vocab.contains_key(&escape(token.content.as_bytes()))
    };
    added.extend(stated.into_iter().filter(is_new));
    vocab.extend(added.iter().map(|(&id, token)| (token.content.clone(), id)));
    Ok(Definition {
        added_tokens: added.into_values().collect(),
        turn_end,
        ..Definition::new(file, Model::Rwkv(vocab))
    })
}

fn entry(line: &str) -> Option<(u32, Vec<u8>)> {
    let (id, rest) = line.split_once(' ')?;
    let (literal, len) = rest.rsplit_once(' ')?;
    let quoted = literal.strip_prefix('b');
    let is_text = quoted.is_none();
    let quoted = quoted.unwrap_or(literal);
    let inside = |quote| quoted.strip_prefix(quote)?.strip_suffix(quote);
    let bytes = unescape(inside('\'').or_else(|| inside('"'))?, is_text)?;
    let id = id.parse().ok().filter(|&id| id > 0)?;
    (len.parse() == Ok(bytes.len()) && !bytes.is_empty()).then_some((id, bytes))
}

/// The bytes of a token as a GGUF file spells it.
pub fn bytes_of(token: &str) -> Option<Vec<u8>> {
    unescape(token, false)
}

/// Reads the inside of a Python literal. In text, `\xe9` is a character and not a byte.
fn unescape(mut rest: &str, is_text: bool) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    while let Some((plain, escaped)) = rest.split_once('\\') {
        bytes.extend(plain.bytes());
        let (letter, after) = escaped.split_at_checked(1)?;
        let digit_count = match letter {
            "x" => 2,
            "u" if is_text => 4,
            "U" if is_text => 8,
            _ => 0,
        };
        let digits;
        (digits, rest) = after.split_at_checked(digit_count)?;
        let code = match letter {
            "n" => '\n'.into(),
            "r" => '\r'.into(),
            "t" => '\t'.into(),
            "\\" | "'" | "\"" => letter.as_bytes()[0].into(),
            _ => u32::from_str_radix(digits, 16).ok()?,
        };
        match is_text {
            true => bytes.extend(char::from_u32(code)?.to_string().bytes()),
            false => bytes.push(code.try_into().ok()?),
        }
    }
    bytes.extend(rest.bytes());
    Some(bytes)
}

/// A GGUF file has each token as Python shows bytes, without the quotes.
fn escape(bytes: &[u8]) -> String {
    let spelling = |&byte: &u8| match byte {
        b'"' => "\"".into(),
        b'\'' if !bytes.contains(&b'"') => "'".into(),
        _ => byte.escape_ascii().to_string(),
    };
    bytes.iter().map(spelling).collect()
}
