//! Renders a chat template in the environment that transformers gives it.

use fancy_regex::Regex;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Rest, Serde, Value};
use minijinja::{Environment, Error, ErrorKind};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::json::to_json;

/// Published templates take a few thousand steps for a short conversation.
const FUEL: u64 = 200_000;
const MOST_PROMPT_BYTES: usize = 1 << 20;
/// A long conversation may take this much of each for every one of its bytes.
const ALLOWANCE_PER_BYTE: usize = 64;
/// Low enough for the stack of any thread.
const MOST_NESTED_CALLS: usize = 100;

/// What a template is told the date is, in whatever format it asks.
pub const RENDERED_DATE: &str = "1 January 2025";

/// What the renderer's process is sent.
#[derive(Deserialize, Serialize)]
pub struct Request {
    pub templates: Vec<String>,
    /// The index of a template, and its variables.
    pub jobs: Vec<(usize, serde_json::Value)>,
}

/// `turns` alternate between the user and the assistant.
pub fn variables(system: Option<&str>, turns: &[&str], bos: &str, eos: &str) -> serde_json::Value {
    let roles = ["user", "assistant"].into_iter().cycle();
    let messages = (system.iter().map(|text| ("system", text)))
        .chain(roles.zip(turns))
        .map(|(role, text)| json!({"role": role, "content": text}));
    json!({
        "messages": Vec::from_iter(messages),
        "add_generation_prompt": turns.len() % 2 == 1,
        "bos_token": bos,
        "eos_token": eos,
        "tools": null,
        "documents": null,
    })
}

impl Request {
    /// In this process, which a model's template must not be given.
    pub fn render(&self) -> Result<Vec<Result<String, Error>>, Error> {
        let sizes = self.jobs.iter().map(|(_, it)| it.to_string().len());
        let allowance = ALLOWANCE_PER_BYTE * sizes.max().unwrap_or(0);
        let sources = Vec::from_iter(self.templates.iter().map(|it| without_generation_tags(it)));
        let mut environment = environment()?;
        environment.set_fuel(Some(FUEL + allowance as u64));
        let compiled = sources.iter().map(|it| environment.template_from_str(it));
        let compiled: Vec<_> = compiled.collect::<Result<_, _>>()?;
        let render = |(template, variables): &(usize, serde_json::Value)| {
            let prompt = compiled[*template].render(Serde(variables))?;
            if prompt.len() > MOST_PROMPT_BYTES.max(allowance) {
                return raise_exception(format!(
                    "a short conversation takes {} bytes",
                    prompt.len()
                ));
            }
            Ok(prompt)
        };
        Ok(self.jobs.iter().map(render).collect())
    }
}

fn environment<'a>() -> Result<Environment<'a>, Error> {
    let mut environment = Environment::new();
    let mut syntax = SyntaxConfig::builder();
    environment.set_syntax(syntax.trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_recursion_limit(MOST_NESTED_CALLS);
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_filter("tojson", to_json);
    // minijinja can iterate over none, and Python cannot.
    environment.add_test("iterable", |value: &Value| {
        !value.is_none() && value.try_iter().is_ok()
    });
    environment.add_function("raise_exception", raise_exception);
    environment.add_function("strftime_now", |_: Rest<Value>| RENDERED_DATE);
    Ok(environment)
}

/// transformers' own `{% generation %}` block only marks the assistant's text for training.
fn without_generation_tags(template: &str) -> String {
    let tag = Regex::new(r"(\{%[-+]?\s*(?:end)?)generation(\s*[-+]?%\})").expect("a valid pattern");
    tag.replace_all(template, "${1}with${2}").into_owned()
}

fn raise_exception(message: String) -> Result<String, Error> {
    Err(Error::new(ErrorKind::InvalidOperation, message))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rendered(template: &str) -> Result<String, Error> {
        let request = Request {
            templates: vec![template.into()],
            jobs: vec![(0, variables(None, &["<Hi>", "Yes"], "<s>", "</s>"))],
        };
        request.render()?.remove(0)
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
    fn an_endless_template_runs_out_of_fuel() {
        let template =
            "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}";
        assert_eq!(rendered(template).unwrap_err().kind(), ErrorKind::OutOfFuel);
    }
}
