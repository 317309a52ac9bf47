//! A conversation, and its simpler forms for models that lack tools, reasoning or a system role.

use serde_json::{Value, json};

use crate::template::spaced_json;
use crate::text::JsonObject;

#[derive(Clone, Default, PartialEq)]
pub struct Conversation {
    /// At least one.
    pub messages: Vec<Message>,
    /// Each is an object.
    pub tools: Vec<Value>,
    /// Further variables for the chat template, such as `enable_thinking`.
    pub variables: JsonObject,
    /// Whether parts that are not text were left out of its messages.
    pub has_media: bool,
}

#[derive(Clone, Default, PartialEq)]
pub struct Message {
    pub role: String,
    pub content: String,
    pub reasoning: String,
    pub calls: Vec<ToolCall>,
    /// Such as `name` and `tool_call_id`.
    pub other_fields: JsonObject,
}

#[derive(Clone, PartialEq)]
pub struct ToolCall {
    pub id: Option<Value>,
    pub name: String,
    pub arguments: Value,
}

impl Message {
    pub fn new(role: &str, content: String) -> Self {
        Self {
            role: role.into(),
            content,
            ..Self::default()
        }
    }
}

/// In the order in which they are tried.
pub const SIMPLER_FORMS: [fn(Conversation) -> Conversation; 5] = [
    |it| it.with_reasoning_as_text(true),
    |it| it.with_reasoning_as_text(false),
    |it| it.with_reasoning_as_text(true).with_tools_as_text(),
    |it| it.with_reasoning_as_text(false).with_tools_as_text(),
    |it| (it.with_reasoning_as_text(false).with_tools_as_text()).without_system_role(),
];

impl Conversation {
    pub fn has_reasoning(&self) -> bool {
        let mut messages = self.messages.iter();
        messages.any(|it| !it.reasoning.is_empty() || it.content.contains("</think>"))
    }

    /// For a model that has no chat template.
    pub fn into_plain_text(self) -> String {
        let simple = self.with_reasoning_as_text(false).with_tools_as_text();
        let turns = simple.messages.iter().map(|message| {
            let mut letters = message.role.chars();
            let initial = String::from_iter(letters.next()).to_uppercase();
            format!("{initial}{}: {}", letters.as_str(), message.content)
        });
        Vec::from_iter(turns).join("\n")
    }

    fn with_reasoning_as_text(mut self, is_tagged: bool) -> Self {
        for message in &mut self.messages {
            let reasoning = match std::mem::take(&mut message.reasoning) {
                text if is_tagged && !text.is_empty() => format!("<think>\n{text}\n</think>"),
                text => text,
            };
            message.content = paragraphs(&reasoning, &message.content);
        }
        self
    }

    /// The tools are listed in the system message, and the user gives their results.
    fn with_tools_as_text(mut self) -> Self {
        let mut messages = Vec::new();
        if !self.tools.is_empty() {
            let tools = Vec::from_iter(self.tools.drain(..).map(|tool| spaced_json(&tool)));
            let list = format!("<tools>\n{}\n</tools>", tools.join("\n"));
            messages.push(Message::new("system", list));
        }
        for mut message in self.messages {
            for ToolCall {
                name, arguments, ..
            } in std::mem::take(&mut message.calls)
            {
                let call = spaced_json(&json!({"name": name, "arguments": arguments}));
                let call = format!("<tool_call>\n{call}\n</tool_call>");
                message.content = paragraphs(&message.content, &call);
            }
            if message.role == "tool" {
                let result = format!("<tool_response>\n{}\n</tool_response>", message.content);
                message = Message::new("user", result);
            }
            messages.push(message);
        }
        self.messages = alternating(messages);
        self
    }

    fn without_system_role(mut self) -> Self {
        for message in self.messages.iter_mut().filter(|it| it.role == "system") {
            message.role = "user".into();
        }
        self.messages = alternating(self.messages);
        self
    }
}

/// Joins neighbours of one role, which many templates refuse.
fn alternating(mut messages: Vec<Message>) -> Vec<Message> {
    messages.dedup_by(|later, earlier| {
        let is_joined = later.role == earlier.role;
        if is_joined {
            earlier.content = paragraphs(&earlier.content, &later.content);
        }
        is_joined
    });
    messages
}

fn paragraphs(first: &str, second: &str) -> String {
    let gap = if first.is_empty() || second.is_empty() {
        ""
    } else {
        "\n\n"
    };
    format!("{first}{gap}{second}")
}
