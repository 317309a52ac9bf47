//! Puts conversations in a model's chat template, and finds what the template leaves out.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::conversation::{Conversation, Message};
use crate::gguf::Metadata;
use crate::gguf::keys::tokenizer::CHAT_TEMPLATE;
use crate::template::{render_each, spaced_json};
use crate::tokenizer::{Vocabulary, quote};

pub struct ChatTemplate<'a> {
    usual: &'a str,
    /// transformers takes this one, if there is one, for a conversation that has tools.
    tool_use: Option<&'a str>,
    vocabulary: &'a Vocabulary,
    parse_special: bool,
}

pub struct Rendered {
    /// With the special tokens that the conversation spells out [quoted](quote).
    pub text: String,
    /// What the template left out, as in "the tool calls".
    pub losses: BTreeSet<&'static str>,
}

const MESSAGES: &str = "some messages";

/// Templates differ in how they want the same conversation.
#[derive(Clone, Copy, PartialEq)]
enum Dialect {
    Usual,
    /// DeepSeek's take the arguments of a call as a string.
    TextArguments,
    /// Mistral's refuse a call unless its id has nine characters.
    ShortIds,
    /// Those of some vision models take content only as a list of parts.
    ContentParts,
}

impl<'a> ChatTemplate<'a> {
    pub fn of(
        metadata: &'a Metadata,
        vocabulary: &'a Vocabulary,
        parse_special: bool,
    ) -> Option<Self> {
        let template = |key: &str| metadata.text(key).filter(|text| !text.trim().is_empty());
        Some(Self {
            usual: template(CHAT_TEMPLATE)?,
            tool_use: template(&format!("{CHAT_TEMPLATE}.tool_use")),
            vocabulary,
            parse_special,
        })
    }

    /// Each conversation's text, or why the template rejects it. The outer error is the renderer's.
    pub fn render(
        &self,
        conversations: &[Conversation],
    ) -> Result<Vec<Result<Rendered, String>>, String> {
        let mut results = self.render_in(Dialect::Usual, &Vec::from_iter(conversations))?;
        let is_understood = |result: &Result<Rendered, String>| {
            (result.as_ref()).is_ok_and(|it| !it.losses.contains(MESSAGES))
        };
        for dialect in [
            Dialect::TextArguments,
            Dialect::ShortIds,
            Dialect::ContentParts,
        ] {
            let differs = |it: &Conversation| {
                dialect == Dialect::ContentParts
                    || it.messages.iter().any(|it| !it.calls.is_empty())
            };
            let (again, slots): (Vec<_>, Vec<_>) = (conversations.iter().zip(&mut results))
                .filter(|(conversation, result)| !is_understood(result) && differs(conversation))
                .unzip();
            for (slot, result) in slots.into_iter().zip(self.render_in(dialect, &again)?) {
                if is_understood(&result) {
                    *slot = result;
                }
            }
        }
        Ok(results)
    }

    /// Each conversation is rendered twice: as it is, and with a mark on each of its parts.
    fn render_in(
        &self,
        dialect: Dialect,
        conversations: &[&Conversation],
    ) -> Result<Vec<Result<Rendered, String>>, String> {
        let (mut jobs, mut marks) = (Vec::new(), Vec::new());
        for &conversation in conversations {
            let (marked, own_marks) = marked(conversation.clone());
            let template = usize::from(self.tool_use.is_some() && !conversation.tools.is_empty());
            jobs.extend([conversation, &marked].map(|it| (template, self.variables(it, dialect))));
            marks.push(own_marks);
        }
        let templates = Vec::from_iter([self.usual].into_iter().chain(self.tool_use));
        let texts = render_each(&templates, jobs)?;
        let result = |([text, marked], marks): (&[Result<String, String>; 2], Marks)| {
            let text = text.clone()?;
            // A template that looks up each call's tool may reject only the marked names.
            let is_lost = |mark: &String| marked.as_ref().is_ok_and(|it| !it.contains(mark));
            let lost = marks.into_iter().filter(|(mark, _)| is_lost(mark));
            let losses = lost.map(|(_, part)| part).collect();
            Ok(Rendered { text, losses })
        };
        Ok(texts.as_chunks().0.iter().zip(marks).map(result).collect())
    }

    fn variables(&self, conversation: &Conversation, dialect: Dialect) -> Value {
        let mut variables =
            json!({"add_generation_prompt": false, "tools": null, "documents": null});
        for (name, value) in &conversation.variables {
            variables[name] = value.clone();
        }
        let mut ids = [0, 0];
        let messages = conversation.messages.iter();
        variables["messages"] = messages
            .map(|it| message_json(it, dialect, &mut ids))
            .collect();
        if !conversation.tools.is_empty() {
            variables["tools"] = conversation.tools.clone().into();
        }
        if !self.parse_special {
            variables = self.quoted(variables);
        }
        let [bos, eos] = self.vocabulary.bos_and_eos_text();
        (variables["bos_token"], variables["eos_token"]) = (bos.into(), eos.into());
        variables
    }

    fn quoted(&self, value: Value) -> Value {
        match value {
            Value::String(text) => quote(self.vocabulary, text).into(),
            Value::Array(items) => items.into_iter().map(|it| self.quoted(it)).collect(),
            Value::Object(fields) => (fields.into_iter())
                .map(|(name, value)| (quote(self.vocabulary, name), self.quoted(value)))
                .collect(),
            other => other,
        }
    }
}

/// `ids` counts the calls and the results so far.
fn message_json(message: &Message, dialect: Dialect, ids: &mut [usize; 2]) -> Value {
    let mut short_id = |kind: usize| {
        ids[kind] += 1;
        (dialect == Dialect::ShortIds).then(|| json!(format!("call{:05}", ids[kind])))
    };
    let mut fields = json!({"role": message.role, "content": message.content});
    if dialect == Dialect::ContentParts {
        fields["content"] = json!([{"type": "text", "text": message.content}]);
    }
    for (name, value) in &message.other_fields {
        fields[name] = value.clone();
    }
    if !message.reasoning.is_empty() {
        for name in ["reasoning_content", "thinking", "reasoning"] {
            fields[name] = json!(message.reasoning);
        }
    }
    if message.role == "tool"
        && let Some(id) = short_id(1)
    {
        fields["tool_call_id"] = id;
    }
    let calls = message.calls.iter().map(|call| {
        let mut function = json!({"name": call.name, "arguments": call.arguments});
        if dialect == Dialect::TextArguments && !call.arguments.is_string() {
            function["arguments"] = spaced_json(&call.arguments).into();
        }
        match short_id(0).or(call.id.clone()) {
            Some(id) => json!({"id": id, "type": "function", "function": function}),
            None => json!({"type": "function", "function": function}),
        }
    });
    if !message.calls.is_empty() {
        fields["tool_calls"] = calls.collect();
    }
    fields
}

/// Each mark, and the kind of part that it is on.
type Marks = Vec<(String, &'static str)>;

/// A template may trim, escape or reorder a part, but leaves a word of letters and digits as it is.
fn marked(mut conversation: Conversation) -> (Conversation, Marks) {
    let mut marks = Marks::new();
    let mut mark = |text: &mut String, at: Option<usize>, part| {
        if !text.trim().is_empty() {
            let word = format!("zq{}qz", marks.len());
            text.insert_str(at.unwrap_or(text.len()), &word);
            marks.push((word, part));
        }
    };
    for tool in &mut conversation.tools {
        let path = if tool["function"].is_null() {
            "/name"
        } else {
            "/function/name"
        };
        if let Some(Value::String(name)) = tool.pointer_mut(path) {
            mark(name, None, "the tools");
        }
    }
    for message in &mut conversation.messages {
        let part = match &*message.role {
            "system" => "the system message",
            "tool" => "the tool results",
            _ => MESSAGES,
        };
        mark(&mut message.content, None, part);
        if let Some(end) = message.content.find("</think>") {
            mark(&mut message.content, Some(end), "reasoning");
        }
        mark(&mut message.reasoning, None, "reasoning");
        for call in &mut message.calls {
            mark(&mut call.name, None, "the tool calls");
        }
    }
    (conversation, marks)
}
