//! Understands a record in any of the usual layouts of data sets.

use serde_json::{Value, json};

use super::conversation::{Conversation, Message, ToolCall};
use crate::error::abridged;
use crate::text::JsonObject;

/// The error is a lower-case clause.
type Result<T> = std::result::Result<T, String>;

pub const REPLY_FIELDS: [&str; 3] = ["completion", "output", "response"];

pub enum Document {
    Text(String),
    Conversation(Conversation),
}

impl Document {
    pub fn parse(record: Value) -> Result<Self> {
        if let Value::String(text) = record {
            return Ok(Self::Text(text));
        }
        let mut record = Fields::of(record)?;
        if record.0.contains_key("role") && record.0.contains_key("content") {
            return Err("it is a single message; each list of them belongs in `messages`".into());
        }
        let names = abridged(record.0.keys().map(|name| format!("`{name:.40}`")));
        let is_share_gpt = record.0.contains_key("conversations");
        let Some(turns) = turns(&mut record)? else {
            return record.text(&["text", "content"])?.map(Self::Text).ok_or(format!(
                "it has none of `messages`, `conversations`, `text`, `prompt` with `completion`, \
                 and `instruction` with `output`; its fields that are not null are [{names}]"
            ));
        };
        if turns.is_empty() {
            return Err("it has no messages".into());
        }
        let mut conversation = Conversation::default();
        for (number, turn) in (1..).zip(turns) {
            let message = message(turn, &mut conversation.has_media);
            let message = message.map_err(|cause| format!("message {number}: {cause}"))?;
            conversation.messages.push(message);
        }
        if let Some(system) = record.text(&["system"])?.filter(|text| !text.is_empty())
            && conversation.messages[0].role != "system"
        {
            (conversation.messages).insert(0, Message::new("system", system));
        }
        let is_bare = is_share_gpt || !record.0.contains_key("tools");
        for tool in record.list(&["tools", "functions"])?.unwrap_or_default() {
            conversation.tools.push(match embedded_json(tool) {
                tool if !tool.is_object() => return Err("a tool is not a JSON object".into()),
                tool if is_bare && tool["function"].is_null() => {
                    json!({"type": "function", "function": tool})
                }
                tool => tool,
            });
        }
        if let Some(variables) = record.take(&["chat_template_kwargs"]) {
            let variables = Fields::of(embedded_json(variables));
            conversation.variables = variables
                .or(Err("`chat_template_kwargs` is not an object"))?
                .0;
        }
        Ok(Self::Conversation(conversation))
    }
}

/// The messages, if the record is a conversation.
fn turns(record: &mut Fields) -> Result<Option<Vec<Value>>> {
    let turn = |role: &str, content: &Value| json!({"role": role, "content": content});
    if let Some(turns) = record.list(&["messages", "conversations", "conversation"])? {
        return Ok(Some(turns));
    }
    let Some(reply) = record.take(&REPLY_FIELDS) else {
        return Ok(None);
    };
    let mut turns = Vec::new();
    for pair in record.list(&["history"])?.unwrap_or_default() {
        turns.extend([turn("user", &pair[0]), turn("assistant", &pair[1])]);
    }
    let question = match record.text(&["instruction"])? {
        Some(instruction) => match record.text(&["input", "context"])? {
            Some(input) if !input.is_empty() => Some(format!("{instruction}\n\n{input}").into()),
            _ => Some(instruction.into()),
        },
        None => match (record.take(&["prompt"]), record.take(&["input", "context"])) {
            // Some data sets have put the input into the prompt already.
            (Some(Value::String(prompt)), Some(Value::String(input)))
                if !prompt.contains(&input) =>
            {
                Some(format!("{prompt}\n\n{input}").into())
            }
            (prompt, _) => prompt,
        },
    };
    let Some(question) = question else {
        return Ok(None);
    };
    for (role, side) in [("user", question), ("assistant", reply)] {
        match side {
            Value::Array(messages) => turns.extend(messages),
            content => turns.push(turn(role, &content)),
        }
    }
    Ok(Some(turns))
}

fn message(turn: Value, has_media: &mut bool) -> Result<Message> {
    let has_content = turn.get("content").or(turn.get("value")).is_some();
    let mut turn = Fields::of(turn)?;
    let speaker = turn.text(&["role", "from"])?.ok_or("it has no `role`")?;
    let speaker = speaker.trim().to_lowercase();
    let role = match &*speaker {
        "human" => "user",
        "gpt" | "chatgpt" | "bard" | "bing" | "model" | "function_call" => "assistant",
        "observation" | "function" | "function_response" => "tool",
        other => other,
    };
    let mut message = Message::new(role, String::new());
    let reasoning = turn.text(&["reasoning_content", "thinking", "reasoning"])?;
    message.reasoning = reasoning.unwrap_or_default();
    let mut calls = turn.list(&["tool_calls"])?.unwrap_or_default();
    calls.extend(turn.take(&["function_call"]));
    match turn.take(&["content", "value"]) {
        Some(value) if speaker == "function_call" => match embedded_json(value) {
            Value::Array(several) => calls.extend(several),
            one => calls.push(one),
        },
        Some(Value::String(text)) => message.content = text,
        Some(Value::Array(parts)) if role != "tool" || parts.iter().all(is_text_part) => {
            for part in parts {
                *has_media |= !add_part(&mut message, &part)?;
            }
        }
        Some(result) if role == "tool" => message.content = result.to_string(),
        Some(_) => return Err("its content is neither a string nor a list of parts".into()),
        None if has_content || !calls.is_empty() || !message.reasoning.is_empty() => {}
        None => return Err("it has no `content`".into()),
    }
    message.calls = calls.into_iter().map(tool_call).collect::<Result<_>>()?;
    message.other_fields = turn.0;
    Ok(message)
}

fn is_text_part(part: &Value) -> bool {
    part["type"] == "text"
}

/// Whether the part is text, unlike a picture or a sound.
fn add_part(message: &mut Message, part: &Value) -> Result<bool> {
    if let Some(text) = part.as_str().or(part["text"].as_str()) {
        message.content += text;
    } else if let Some(text) = part["thinking"].as_str() {
        message.reasoning += text;
    } else if part["type"].is_string() && !is_text_part(part) {
        return Ok(false);
    } else {
        return Err("a part of its content has no `text`".into());
    }
    Ok(true)
}

fn tool_call(call: Value) -> Result<ToolCall> {
    let fields = |value| Fields::of(value).or(Err("a tool call is not a JSON object"));
    let mut call = fields(embedded_json(call))?;
    let id = call.take(&["id"]);
    let mut function = call.take(&["function"]).map_or(Ok(call), fields)?;
    let arguments = function.take(&["arguments", "parameters"]);
    let arguments = arguments.filter(|arguments| arguments != "");
    Ok(ToolCall {
        id,
        name: (function.text(&["name"])?).ok_or("a tool call has no `name`")?,
        arguments: arguments.map_or(json!({}), embedded_json),
    })
}

/// APIs and data sets often store a list or an object as a string of JSON.
fn embedded_json(value: Value) -> Value {
    let parsed = value.as_str().map(serde_json::from_str);
    parsed.and_then(|it| it.ok()).unwrap_or(value)
}

/// An object without its nulls, which tables write for the fields that a row lacks.
struct Fields(JsonObject);

impl Fields {
    fn of(value: Value) -> Result<Self> {
        let Value::Object(mut object) = value else {
            return Err("it is not a JSON object".into());
        };
        object.retain(|_, value| !value.is_null());
        Ok(Self(object))
    }

    /// Removes the first of these fields that it has.
    fn take(&mut self, names: &[&str]) -> Option<Value> {
        self.take_named(names).map(|(_, value)| value)
    }

    fn take_named<'a>(&mut self, names: &[&'a str]) -> Option<(&'a str, Value)> {
        (names.iter()).find_map(|&name| Some((name, self.0.shift_remove(name)?)))
    }

    fn text(&mut self, names: &[&str]) -> Result<Option<String>> {
        let text = self.take_named(names).map(|(name, value)| match value {
            Value::String(text) => Ok(text),
            _ => Err(format!("`{name}` is not a string")),
        });
        text.transpose()
    }

    fn list(&mut self, names: &[&str]) -> Result<Option<Vec<Value>>> {
        let list = (self.take_named(names)).map(|(name, value)| match embedded_json(value) {
            Value::Array(items) => Ok(items),
            Value::String(text) if text.is_empty() => Ok(Vec::new()),
            _ => Err(format!("`{name}` is not a list")),
        });
        list.transpose()
    }
}
