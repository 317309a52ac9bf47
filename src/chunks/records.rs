//! Reads the records of a JSONL file or of a JSON array, one at a time and no further than asked.

use serde_json::{Deserializer, Value};

use super::document::Document;
use crate::error::{Error, Result};
use crate::text::{LazyText, MAX_FILE_BYTES};

const MAX_RECORD_BYTES: usize = 16 << 20;
/// What is looked at first for the end of a record, or of white space.
const WINDOW_BYTES: usize = 1 << 14;

const REMEDY: &str = "Correct or remove it, or rename its fields. A record is a JSON object such as \
    {\"messages\": [{\"role\": \"user\", \"content\": \"...\"}]} or {\"text\": \"...\"}, with no NaN \
    and no half of a surrogate pair. JSON without such fields is read as plain text if its file has \
    the ending .txt.";

pub struct Records<'a> {
    label: &'a str,
    text: &'a mut LazyText,
    /// Bytes that have been read.
    pub offset: usize,
    line: usize,
    /// Of an array, the items that have been read.
    items: Option<usize>,
}

pub struct Record {
    /// For messages, as in "line 7".
    pub place: String,
    pub document: Document,
}

impl<'a> Records<'a> {
    pub fn new(label: &'a str, text: &'a mut LazyText) -> Result<Self> {
        let mut records = Self {
            label,
            text,
            offset: 0,
            line: 1,
            items: None,
        };
        records.items = records.skip('[')?.then_some(0);
        Ok(records)
    }

    pub fn read(&mut self) -> Result<Option<Record>> {
        if !self.find_record()? {
            return Ok(None);
        }
        let place = self.place();
        let value = self.value(&place)?;
        match Document::parse(value) {
            Ok(document) => Ok(Some(Record { place, document })),
            Err(cause) => Err(self.invalid(&place, &cause)),
        }
    }

    /// Moves to the start of the next record, if there is one.
    fn find_record(&mut self) -> Result<bool> {
        let Some(items) = self.items else {
            return Ok(self.peek()?.is_some());
        };
        let is_closed = self.skip(']')?;
        let is_separated = !is_closed && (items == 0 || self.skip(',')?);
        self.items = (!is_closed).then_some(items + 1);
        let cause = match self.peek()? {
            None if is_closed => return Ok(false),
            Some(_) if is_separated => return Ok(true),
            None => "the array is not closed",
            Some(_) if is_closed => "there is more after the end of the array",
            Some(_) => "a comma is missing before it",
        };
        Err(self.invalid(&self.place(), cause))
    }

    fn place(&self) -> String {
        match self.items {
            Some(item) => format!("item {item} (line {})", self.line),
            None => format!("line {}", self.line),
        }
    }

    fn value(&mut self, place: &str) -> Result<Value> {
        let mut window = WINDOW_BYTES;
        loop {
            let (text, is_whole) = self.text.start(self.offset + window)?;
            let text = &text[self.offset..];
            let mut values = Deserializer::from_str(text).into_iter::<Value>();
            match values.next().expect("a record starts here") {
                Ok(value) => {
                    self.line += text[..values.byte_offset()].matches('\n').count();
                    self.offset += values.byte_offset();
                    return Ok(value);
                }
                Err(error) if is_whole || !error.is_eof() => {
                    return Err(self.invalid(place, &self.syntax_fault(&error)));
                }
                Err(_) if window < MAX_RECORD_BYTES => window *= 4,
                Err(_) => {
                    let limit = MAX_RECORD_BYTES >> 20;
                    let cause = format!("the record is longer than the limit of {limit} MiB");
                    return Err(self.invalid(place, &cause));
                }
            }
        }
    }

    /// The parser counts from the start of the record, and may have run on into the next line.
    fn syntax_fault(&self, error: &serde_json::Error) -> String {
        let message = error.to_string();
        let fault = message.split(" at line ").next().unwrap_or_default();
        match (self.items, error.line()) {
            (None, 1) => format!("not valid JSON: {fault} at column {}", error.column()),
            (None, _) => "not valid JSON: the record is cut short, or broken over lines".into(),
            (_, line) => format!("not valid JSON: {fault} on line {}", self.line + line - 1),
        }
    }

    /// Whether `wanted` came next.
    fn skip(&mut self, wanted: char) -> Result<bool> {
        let is_next = self.peek()? == Some(wanted);
        self.offset += usize::from(is_next);
        Ok(is_next)
    }

    /// The next character after white space. Files that were joined have byte-order marks inside.
    fn peek(&mut self) -> Result<Option<char>> {
        while self.offset as u64 <= MAX_FILE_BYTES {
            let (text, is_whole) = self.text.start(self.offset + WINDOW_BYTES)?;
            let text = &text[self.offset..];
            let rest = text.trim_start_matches([' ', '\t', '\r', '\n', '\u{feff}']);
            let space = &text[..text.len() - rest.len()];
            self.line += space.matches('\n').count();
            self.offset += space.len();
            if is_whole || !rest.is_empty() {
                return Ok(rest.chars().next());
            }
        }
        let limit = MAX_FILE_BYTES >> 20;
        Err(Error::invalid(
            self.label,
            format!("no more than {limit} MiB of records can be read"),
            "Give fewer --chunks, or remove the fields that hold no text.",
        ))
    }

    fn invalid(&self, place: &str, cause: &str) -> Error {
        Error::invalid(format!("{}, {place}", self.label), cause, REMEDY)
    }
}
