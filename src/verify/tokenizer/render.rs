//! Renders a chat template in the environment that transformers gives it.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use fancy_regex::Regex;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Rest, Serde, Value};
use minijinja::{Environment, Error, ErrorKind, State, context};
use serde_json::json;

use crate::jinja;

/// Published templates take a few thousand steps for a short conversation.
const FUEL: u64 = 200_000;
const MOST_PROMPT_BYTES: usize = 1 << 20;
const MOST_NESTED_CALLS: usize = 100;
const MOST_TEMPLATE_BYTES: usize = 256 << 10;
/// Published templates take milliseconds.
const PATIENCE: Duration = Duration::from_secs(10);
/// The engine's rate.
const BYTES_PER_FUEL: usize = 64;
/// The engine recurses over a chain of operators, and over lists as deep as its fuel can make
/// them. A stack takes memory only as far as it is used.
const LEAST_STACK_BYTES: usize = 64 << 20;
const STACK_BYTES_PER_TEMPLATE_BYTE: usize = 2 << 10;

/// The prompt for `turns`, which alternate between the user and the assistant.
pub fn render(template: &str, turns: &[&str], bos: &str, eos: &str) -> Result<String, Error> {
    if template.len() > MOST_TEMPLATE_BYTES {
        let limit = MOST_TEMPLATE_BYTES >> 10;
        return raise_exception(format!("it is longer than the limit of {limit} KiB"));
    }
    render_within(PATIENCE, template, turns, bos, eos)
}

/// Fuel covers neither compiling nor comparing lists. A thread that is given up on runs until the
/// process ends.
fn render_within(
    patience: Duration,
    template: &str,
    turns: &[&str],
    bos: &str,
    eos: &str,
) -> Result<String, Error> {
    let stack = LEAST_STACK_BYTES + template.len() * STACK_BYTES_PER_TEMPLATE_BYTE;
    let [template, bos, eos] = [template, bos, eos].map(String::from);
    let turns = Vec::from_iter(turns.iter().map(|turn| turn.to_string()));
    let (sender, receiver) = mpsc::channel();
    let work = move || drop(sender.send(render_here(&template, &turns, &bos, &eos)));
    if let Err(error) = thread::Builder::new().stack_size(stack).spawn(work) {
        return raise_exception(format!("no thread can be started: {error}"));
    }
    receiver.recv_timeout(patience).unwrap_or_else(|error| {
        raise_exception(match error {
            RecvTimeoutError::Timeout => format!("it takes longer than the limit of {patience:?}"),
            RecvTimeoutError::Disconnected => "the template engine failed".into(),
        })
    })
}

fn render_here(template: &str, turns: &[String], bos: &str, eos: &str) -> Result<String, Error> {
    let mut environment = Environment::new();
    let mut syntax = SyntaxConfig::builder();
    environment.set_syntax(syntax.trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_fuel(Some(FUEL));
    environment.set_recursion_limit(MOST_NESTED_CALLS);
    environment.set_unknown_method_callback(python_method);
    environment.add_filter("tojson", to_json);
    // minijinja can iterate over none, and Python cannot.
    environment.add_test("iterable", |value: &Value| {
        !value.is_none() && value.try_iter().is_ok()
    });
    environment.add_function("raise_exception", |message: &Value| {
        jinja::size([message])?;
        raise_exception(message.to_string())
    });
    // The date has no bearing on what is checked.
    environment.add_function("strftime_now", |_: Rest<Value>| "1 January 2025");

    let roles = ["user", "assistant"].into_iter().cycle();
    let messages = roles
        .zip(turns)
        .map(|(role, text)| json!({"role": role, "content": text}));
    let variables = context! {
        messages => Serde(Vec::from_iter(messages)),
        add_generation_prompt => turns.len() % 2 == 1,
        bos_token => bos,
        eos_token => eos,
        tools => (),
        documents => (),
    };
    let prompt = environment.render_str(&without_generation_tags(template), variables)?;
    if prompt.len() > MOST_PROMPT_BYTES {
        return raise_exception(format!("a short conversation takes {} bytes", prompt.len()));
    }
    Ok(prompt)
}

/// transformers' own `{% generation %}` block only marks the assistant's text for training.
fn without_generation_tags(template: &str) -> String {
    let tag = Regex::new(r"(\{%[-+]?\s*(?:end)?)generation(\s*[-+]?%\})").expect("a valid pattern");
    tag.replace_all(template, "${1}with${2}").into_owned()
}

/// Unlike minijinja's filter, this leaves `<` and `>` alone, so that markers survive.
fn to_json(
    state: &State,
    value: &Value,
    _layout: Option<Value>,
    _options: Kwargs,
) -> Result<String, Error> {
    charge(state, jinja::size([value])?)?;
    serde_json::to_string(value)
        .map_err(|error| Error::new(ErrorKind::BadSerialization, error.to_string()))
}

/// Pays first for the most that a method can build or compare, which the library does not.
fn python_method(
    state: &mut State,
    value: &Value,
    name: &str,
    arguments: &[Value],
) -> Result<Value, Error> {
    let (text, given) = (value.as_str().unwrap_or_default(), jinja::size(arguments)?);
    let work = match name {
        "format" => {
            let numbers = text
                .split(|c: char| !c.is_ascii_digit())
                .filter(|n| !n.is_empty());
            let widest = numbers.map(|n| n.parse().unwrap_or(usize::MAX)).max();
            (text.matches('{').count()).saturating_mul(given.saturating_add(widest.unwrap_or(0)))
        }
        "strip" | "lstrip" | "rstrip" => text.len().saturating_mul(given) / BYTES_PER_FUEL,
        _ => given,
    };
    charge(state, work.saturating_add(jinja::size([value])?))?;
    minijinja_contrib::pycompat::unknown_method_callback(state, value, name, arguments)
}

fn charge(state: &State, bytes: usize) -> Result<(), Error> {
    state.consume_fuel((bytes / BYTES_PER_FUEL) as u64)
}

fn raise_exception(message: String) -> Result<String, Error> {
    Err(Error::new(ErrorKind::InvalidOperation, message))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rendered(template: &str) -> Result<String, Error> {
        render(template, &["<Hi>", "Yes"], "<s>", "</s>")
    }

    #[test]
    fn has_what_transformers_adds_to_jinja() {
        let template = "{% for m in messages %}\n  {% generation %}\n\
            {{ m.role.upper() }}{{ m.content | tojson(ensure_ascii=False) }}\n\
            {%- endgeneration %}{% break %}{% endfor %}{{ eos_token if tools is none and tools is not iterable }}";
        assert_eq!(rendered(template).unwrap(), "USER\"<Hi>\"</s>");
        let refusal = rendered("{{ raise_exception('no system role') }}").unwrap_err();
        assert!(refusal.to_string().contains("no system role"));
    }

    #[test]
    fn a_template_that_is_slow_without_fuel_is_given_up_on() {
        let template = format!("{{{{ a{} }}}}", "+a".repeat(4000));
        let refusal = render_within(Duration::from_millis(1), &template, &[], "", "").unwrap_err();
        assert!(refusal.to_string().contains("longer than the limit of 1ms"));
    }

    #[test]
    fn an_endless_template_runs_out_of_fuel() {
        let template =
            "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}";
        assert_eq!(rendered(template).unwrap_err().kind(), ErrorKind::OutOfFuel);
    }
}
