//! Restates a chat template in Go's template language.
//!
//! Ollama runs no Jinja. It takes one of its own templates if the file's is within 100 edits of one
//! that it knows, and otherwise gives the model the bare question. So conversations of placeholders
//! are rendered here, and the text around the placeholders becomes the new template.

use super::quoting::is_printable;
use crate::job::chat;
use crate::report::Reporter;
use crate::template::RENDERED_DATE;
use crate::tokenizer::Vocabulary;

const SYSTEM: &str = "Placeholder s0";
const TURNS: [&str; 5] = [
    "Placeholder u1",
    "Placeholder a2",
    "Placeholder u3",
    "Placeholder a4",
    "Placeholder u5",
];

/// The text that surrounds the messages of a conversation.
pub struct Layout {
    /// Up to the first question, if there is no system message.
    opening: String,
    before_system: String,
    after_system: String,
    /// Before an earlier reply.
    after_question: String,
    pub after_reply: String,
    /// Before the reply that the model is to write.
    cue: String,
}

impl Layout {
    /// The error is a lower-case clause.
    pub fn learn(
        jinja: &str,
        vocabulary: &Vocabulary,
        reporter: &dyn Reporter,
    ) -> Result<Self, String> {
        let [bos, _] = vocabulary.bos_and_eos_text();
        let adds_bos = matches!(vocabulary.prompt_frame(), Ok((Some(_), _)));
        let render = |system, turns: &[&str]| -> Result<String, String> {
            let prompt = chat::render(jinja, vocabulary, system, turns)?;
            // Ollama would add a second one.
            let rest = prompt.strip_prefix(&*bos).filter(|_| adds_bos);
            Ok(rest.unwrap_or(&prompt).into())
        };
        let [opening, after_question, after_reply, cue] =
            around(&render(None, &TURNS[..3])?, &TURNS[..3])
                .ok_or("it leaves out part of a plain conversation")?;
        let with_system = render(Some(SYSTEM), &TURNS[..1]).ok();
        let with_system = with_system.and_then(|prompt| around(&prompt, &[SYSTEM, TURNS[0]]));
        let has_system = with_system.is_some();
        // A model that knows no system message gets it at the start of the first question.
        let [before_system, after_system, _] =
            with_system.unwrap_or_else(|| [opening.clone(), "\n\n".into(), String::new()]);
        let layout = Self {
            opening,
            before_system,
            after_system,
            after_question,
            after_reply,
            cue,
        };
        let is_followed = |system, turns| render(system, turns) == Ok(layout.prompt(system, turns));
        let mut systems = [None].into_iter().chain(has_system.then_some(Some(SYSTEM)));
        if !systems.all(|system| is_followed(system, &TURNS[..1]) && is_followed(system, &TURNS)) {
            reporter.warn(
                "the chat template changes its layout as a conversation goes on, which the \
                 Modelfile's TEMPLATE does not; some prompts will differ in Ollama",
            );
        }
        Ok(layout)
    }

    /// What `in_go` gives for turns that end with a question.
    fn prompt(&self, system: Option<&str>, turns: &[&str]) -> String {
        let mut prompt = system.map_or(self.opening.clone(), |system| {
            format!("{}{system}{}", self.before_system, self.after_system)
        });
        for (index, turn) in turns.iter().enumerate() {
            prompt += turn;
            prompt += match index % 2 {
                _ if index + 1 == turns.len() => &self.cue,
                0 => &self.after_question,
                _ => &self.after_reply,
            };
        }
        prompt
    }

    /// A tool's message counts as the user's. A last message from the assistant is continued.
    pub fn in_go(&self) -> String {
        format!(
            r#"{{{{- if .System }}}}
  {before_system}{{{{ .System }}}}{after_system}
{{{{- else }}}}
  {opening}
{{{{- end }}}}
{{{{- $last := "none" }}}}
{{{{- range .Messages }}}}
  {{{{- if eq .Role "assistant" }}}}
    {after_question}{{{{ .Content }}}}{{{{ $last = "reply" }}}}
  {{{{- else if ne .Role "system" }}}}
    {{{{- if eq $last "reply" }}}}{after_reply}{{{{ end }}}}
    {{{{- if eq $last "question" }}}}{{{{ "\n\n" }}}}{{{{ end }}}}
    {{{{- .Content }}}}{{{{ $last = "question" }}}}
  {{{{- end }}}}
{{{{- end }}}}
{{{{- if ne $last "reply" }}}}{cue}{{{{ end }}}}"#,
            opening = printed(&self.opening),
            before_system = printed(&self.before_system),
            after_system = printed(&self.after_system),
            after_question = printed(&self.after_question),
            after_reply = printed(&self.after_reply),
            cue = printed(&self.cue),
        )
    }
}

/// The text before, between and after `placeholders`, each of which must be there once.
fn around<const N: usize>(prompt: &str, placeholders: &[&str]) -> Option<[String; N]> {
    let (mut pieces, mut rest) = (Vec::new(), prompt);
    for placeholder in placeholders {
        let (before, after) = rest.split_once(placeholder)?;
        (prompt.matches(placeholder).count() == 1).then_some(())?;
        pieces.push(before.to_owned());
        rest = after;
    }
    pieces.push(rest.into());
    pieces.try_into().ok()
}

/// Actions that print `text`. Inside a Go string without quotes, it can neither act in the template
/// nor end the Modelfile's block.
fn printed(text: &str) -> String {
    let escaped = |c: char| match c {
        '\n' => r"\n".into(),
        '\\' => r"\\".into(),
        '"' => r"\x22".into(),
        _ if is_printable(&c.to_string()) && c <= '\u{ffff}' => c.to_string(),
        _ => format!(r"\U{:08x}", u32::from(c)),
    };
    let action = |part: &str| {
        format!(
            "{{{{- \"{}\" }}}}",
            String::from_iter(part.chars().map(escaped))
        )
    };
    Vec::from_iter(text.split(RENDERED_DATE).map(action)).join("{{ currentDate }}")
}
