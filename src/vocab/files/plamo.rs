//! PLaMo's `tokenizer.jsonl`. Each line is a list that starts with a token, its score and its type.

use serde_json::Value;
use tokenizers::AddedToken;
use tokenizers::models::bpe::Vocab;

use super::{Definition, Model, Settings, damaged, isolating};
use crate::error::Result;
use crate::source::Repository;

pub const FILE: &str = "tokenizer.jsonl";

pub const UNKNOWN: &str = "<|plamo:unk|>";

const ROLES: [(&str, &str); 5] = [
    ("unk_token", UNKNOWN),
    ("bos_token", "<|plamo:bos|>"),
    ("eos_token", "<|plamo:eos|>"),
    ("pad_token", "<|plamo:pad|>"),
    // It opens the next turn.
    ("eot_token", "<|plamo:op|>"),
];

pub fn read(repository: &dyn Repository, settings: &mut Settings) -> Result<Definition> {
    let file = repository.describe(FILE);
    let (mut vocab, mut scores, mut added_tokens) = (Vocab::new(), Vec::new(), Vec::new());
    let lines = repository.text(FILE)?.unwrap_or_default();
    for (id, line) in (0..).zip(lines.lines().filter(|line| !line.trim().is_empty())) {
        let row: Value = serde_json::from_str(line).unwrap_or_default();
        let Some((text, score)) = row[0].as_str().zip(row[1].as_f64()) else {
            let cause = format!("the line of token {id} does not start with a text and a score");
            return Err(damaged(&file, cause));
        };
        let is_marker = text.starts_with("<|plamo:") && text.ends_with("|>");
        if is_marker || row[2] == "CONTROL" || row[2] == "UNKNOWN" {
            added_tokens.push(AddedToken::from(text, true));
        }
        vocab.insert(text.to_owned(), id);
        scores.push(score as f32);
    }
    let mut bytes = (0..=u8::MAX).map(|byte| format!("<0x{byte:02X}>"));
    if let Some(token) = bytes.find(|token| !vocab.contains_key(token)) {
        return Err(damaged(&file, format!("it lacks the byte token {token}")));
    }
    for (id, token) in settings.numbered_tokens() {
        vocab.entry(token.content.clone()).or_insert(id);
        added_tokens.push(token);
    }
    let mut definition = Definition {
        added_tokens,
        pre_tokenizer: breaks(settings),
        scores: Some(scores),
        ..Definition::new(file, Model::Plamo(vocab))
    };
    definition.assume_roles(&ROLES, &[], settings);
    Ok(definition)
}

/// PLaMo 3 lets no token cross the ends of a run of one character, or of spaces.
fn breaks(settings: &Settings) -> Vec<Value> {
    let least = |what: &str| {
        let value = settings.get(&format!("break_around_{what}_threshold"))?;
        value.as_u64().filter(|&least| least > 0)
    };
    let repeats = least("repeated_chars").map(|least| format!(r"(.)\1{{{},}}", least - 1));
    let spaces = least("consecutive_spaces").map(|least| format!(" {{{least},}}"));
    repeats
        .iter()
        .chain(&spaces)
        .map(|it| isolating(it))
        .collect()
}
