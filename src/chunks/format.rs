//! Tells JSON records from plain text, whatever the file is called.

use std::path::Path;

use super::document::REPLY_FIELDS;

/// A record that is understood has one of these, or else a question and a reply.
const WHOLE_FIELDS: [&str; 4] = ["messages", "conversations", "conversation", "text"];
const QUESTION_FIELDS: [&str; 2] = ["instruction", "prompt"];
const LINES_JUDGED: usize = 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Plain,
    /// JSON of some other shape under a plain file's name. It is read as it stands.
    OtherJson,
    Records,
}

impl Format {
    /// `start` is the start of the file. It is not parsed, since its first line may be the bad one.
    pub fn of(path: &Path, start: &str) -> Self {
        let ending = path.extension().unwrap_or_default().to_ascii_lowercase();
        let lines = start.lines().filter(|line| !line.trim().is_empty());
        let lines = Vec::from_iter(lines.take(LINES_JUDGED));
        let objects = lines.iter().filter(|line| opens_object(line)).count();
        let is_json = |line: &&&str| {
            line.trim_start()
                .starts_with(['{', '}', '[', ']', '"', '\''])
        };
        let is_spread_out =
            opens_object(start) && 2 * lines.iter().filter(is_json).count() > lines.len();
        let has_field = |field: &&str| {
            let spellings = [format!("\"{field}\""), format!("'{field}'")];
            let places = spellings.iter().flat_map(|key| start.split(key).skip(1));
            (places.map(str::trim_start)).any(|after| after.starts_with(':'))
        };
        let has_any = |fields: &[&str]| fields.iter().any(has_field);
        if ["json", "jsonl", "ndjson"].iter().any(|it| ending == *it) {
            Self::Records
        } else if !is_spread_out && 2 * objects <= lines.len() {
            Self::Plain
        } else if has_any(&WHOLE_FIELDS) || has_any(&QUESTION_FIELDS) && has_any(&REPLY_FIELDS) {
            Self::Records
        } else {
            Self::OtherJson
        }
    }
}

/// Alone or in an array. Single quotes are those of a dictionary that Python printed.
fn opens_object(text: &str) -> bool {
    let text = text.trim_start_matches(|c: char| c == '[' || c.is_whitespace());
    (text.strip_prefix('{')).is_some_and(|rest| rest.trim_start().starts_with(['"', '\'']))
}
