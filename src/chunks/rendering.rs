//! Joins records into one text, as far as it is asked for.

use indexmap::IndexMap;

use super::Chunker;
use super::chat_template::{ChatTemplate, Rendered};
use super::conversation::{Conversation, SIMPLER_FORMS};
use super::document::Document;
use super::records::{Record, Records};
use crate::error::{Error, Result};
use crate::text::LazyText;
use crate::tokenizer::quote;

/// The bytes of records that one process renders: at least and at most.
const BATCH_BYTES: (usize, usize) = (16 << 10, 256 << 10);

pub struct Rendering<'a> {
    label: &'a str,
    chunker: &'a Chunker<'a>,
    records: Records<'a>,
    template: Option<ChatTemplate<'a>>,
    /// Nobody can correct the built-in text, so its conversations are fitted to the template.
    is_built_in: bool,
    /// Special tokens that a record spells out are [quoted](quote), unless they are to be parsed.
    text: String,
    is_whole: bool,
    has_plain_conversations: bool,
    /// For each kind of part that is left out: the first record's place, and how many there are.
    losses: IndexMap<String, (String, usize)>,
}

impl<'a> Rendering<'a> {
    pub fn new(
        label: &'a str,
        content: &'a mut LazyText,
        is_built_in: bool,
        chunker: &'a Chunker<'a>,
    ) -> Result<Self> {
        let parse_special = is_built_in || chunker.options.parse_special;
        let vocabulary = chunker.tokenizer.vocabulary();
        Ok(Self {
            label,
            chunker,
            records: Records::new(label, content)?,
            template: ChatTemplate::of(chunker.metadata, vocabulary, parse_special),
            is_built_in,
            text: String::new(),
            is_whole: false,
            has_plain_conversations: false,
            losses: IndexMap::new(),
        })
    }

    /// At most `len` bytes, and whether that is the whole text.
    pub fn start(&mut self, len: usize) -> Result<(&str, bool)> {
        while self.text.len() <= len && !self.is_whole {
            let end =
                self.records.offset + (len - self.text.len()).clamp(BATCH_BYTES.0, BATCH_BYTES.1);
            let mut batch = Vec::new();
            while self.records.offset < end && !self.is_whole {
                let record = self.records.read()?;
                self.is_whole = record.is_none();
                batch.extend(record);
            }
            self.append(batch)?;
        }
        let start = &self.text[..self.text.floor_char_boundary(len)];
        Ok((start, start.len() == self.text.len()))
    }

    /// Tells what could not be rendered as it was given.
    pub fn report(&self) {
        let (label, reporter) = (self.label, self.chunker.reporter);
        if self.has_plain_conversations {
            let cause = match self.template {
                Some(_) => "the chat template fails on some of the conversations",
                None => "the model has no chat template for the conversations",
            };
            reporter.note(&format!(
                "{cause} in {label}, so they are written as \"User: ...\" and \"Assistant: ...\""
            ));
        }
        for (loss, (first, count)) in &self.losses {
            let others = match count - 1 {
                0 => String::new(),
                rest => format!(" and {rest} more"),
            };
            reporter.warn(&format!("{label}, {first}{others}: {loss}"));
        }
    }

    fn append(&mut self, batch: Vec<Record>) -> Result<()> {
        let conversations = batch.iter().filter_map(|record| match &record.document {
            Document::Conversation(conversation) => Some(conversation.clone()),
            Document::Text(_) => None,
        });
        let conversations = Vec::from_iter(conversations);
        let results = match &self.template {
            None => Vec::new(),
            Some(template) if self.is_built_in => fitted(template, conversations),
            Some(template) => (template.render(&conversations)).map_err(|cause| {
                let subject = format!("{}, from {} on", self.label, batch[0].place);
                let cause = format!("the model's chat template cannot be run: {cause}");
                Error::invalid(subject, cause, "Give plain text, or shorter conversations.")
            })?,
        };
        let mut results = results.into_iter();
        for Record { place, document } in batch {
            let conversation = match document {
                Document::Conversation(conversation) => conversation,
                Document::Text(text) => {
                    self.append_plain(text);
                    continue;
                }
            };
            if conversation.has_media {
                self.count_loss(
                    "parts that are not text, such as pictures or `tool_use`, are left out".into(),
                    &place,
                );
            }
            match results.next() {
                Some(Ok(rendered)) => self.append_rendered(rendered, &place),
                Some(Err(cause)) if !self.is_built_in => {
                    return Err(Error::invalid(
                        format!("{}, {place}", self.label),
                        format!("the model's chat template rejects it: {cause}"),
                        "Correct or remove this conversation.",
                    ));
                }
                _ => {
                    self.has_plain_conversations = true;
                    self.append_plain(conversation.into_plain_text());
                }
            }
        }
        Ok(())
    }

    fn append_plain(&mut self, text: String) {
        if !text.trim().is_empty() {
            self.text += &match self.is_built_in || self.chunker.options.parse_special {
                true => text,
                false => quote(self.chunker.tokenizer.vocabulary(), text),
            };
            self.text += "\n\n";
        }
    }

    fn append_rendered(&mut self, Rendered { text, losses }: Rendered, place: &str) {
        // The tokenizer puts this before the whole text, so the template's own would double it.
        let opening = self.chunker.frame.0.filter(|_| self.text.is_empty());
        let opening = opening.and_then(|id| self.chunker.tokenizer.vocabulary().spelling(id));
        self.text += (text.strip_prefix(&*opening.unwrap_or_default())).unwrap_or(&text);
        for part in losses {
            let loss = format!(
                "the model's chat template leaves out {part}; what the model should see all the \
                 same must be written into the content of a user's or assistant's message"
            );
            self.count_loss(loss, place);
        }
    }

    fn count_loss(&mut self, loss: String, place: &str) {
        self.losses.entry(loss).or_insert((place.into(), 0)).1 += 1;
    }
}

/// Each conversation in the first form of which the template leaves nothing out.
fn fitted(
    template: &ChatTemplate,
    mut conversations: Vec<Conversation>,
) -> Vec<Result<Rendered, String>> {
    for conversation in &mut conversations {
        // Some templates otherwise tell the model to reason before replies that do not.
        let thinks = conversation.has_reasoning();
        (conversation.variables).insert("enable_thinking".into(), thinks.into());
    }
    let mut results = Vec::from_iter(conversations.iter().map(|_| Err(String::new())));
    let as_given: fn(Conversation) -> Conversation = |it| it;
    for (round, simplify) in [as_given].into_iter().chain(SIMPLER_FORMS).enumerate() {
        let pending = (conversations.iter().zip(&mut results)).filter(|(_, it)| it.is_err());
        let (forms, slots): (Vec<_>, Vec<_>) = pending
            .filter_map(|(given, slot)| {
                let form = simplify(given.clone());
                (round == 0 || form != *given).then_some((form, slot))
            })
            .unzip();
        let Ok(rendered) = template.render(&forms) else {
            break;
        };
        for (slot, result) in slots.into_iter().zip(rendered) {
            if result.as_ref().is_ok_and(|it| it.losses.is_empty()) {
                *slot = result;
            }
        }
    }
    results
}
