//! Reads an architecture file or a fragment, and words the errors that concern one.

use super::inheritance::TABLES;
use super::schema::{Architecture, TensorRule};
use crate::error::{Error, Result, abridged};

const SCHEMA: i64 = 1;
/// The largest built-in file has 8 KiB.
const MAX_FILE_BYTES: usize = 1 << 20;

impl Architecture {
    pub fn parse(label: &str, text: &str) -> Result<Self> {
        Self::parse_fields(label, text, |_| true)
    }

    /// A fragment has only entries. The file that includes it says which models they are for.
    pub fn parse_fragment(label: &str, text: &str) -> Result<Self> {
        let is_allowed =
            |field: &str| ["schema", "include"].contains(&field) || TABLES.contains(&field);
        Self::parse_fields(label, text, is_allowed)
    }

    fn parse_fields(label: &str, text: &str, is_allowed: impl Fn(&str) -> bool) -> Result<Self> {
        let invalid = |cause: String| file_error(label, cause);
        if text.len() > MAX_FILE_BYTES {
            let limit = MAX_FILE_BYTES >> 20;
            return Err(invalid(format!(
                "it is larger than the limit of {limit} MiB"
            )));
        }
        let syntax = |error: toml::de::Error| invalid(error.to_string().trim_end().into());
        // The version comes first: a newer file's unknown fields are not typing errors.
        let table: toml::Table = toml::from_str(text).map_err(syntax)?;
        match table.get("schema").and_then(toml::Value::as_integer) {
            Some(SCHEMA) => {}
            Some(newer) if newer > SCHEMA => {
                let cause = format!("it has schema {newer}, and this version reads {SCHEMA}");
                return Err(Error::invalid(label, cause, "Update hf2gguf."));
            }
            _ => return Err(invalid(format!("it lacks `schema = {SCHEMA}`"))),
        }
        if let Some(field) = table.keys().find(|field| !is_allowed(field)) {
            let tables = TABLES.join(", ");
            return Err(invalid(format!(
                "a fragment cannot have `{field}`; its fields are schema, include, {tables}"
            )));
        }
        if table.get("include").is_some_and(|parts| !parts.is_table()) {
            return Err(invalid(
                "`include` must be a table that gives the fragments of each part, for example \
                 include = { attention = \"fused\" }"
                    .into(),
            ));
        }
        let file = Self {
            label: label.into(),
            ..toml::from_str(text).map_err(syntax)?
        };
        file.check_rules().map_err(invalid)?;
        Ok(file)
    }

    fn check_rules(&self) -> Result<(), String> {
        for (name, check) in &self.checks {
            let conditions = [&check.refuse_if, &check.warn_if, &check.note_if];
            if conditions.into_iter().flatten().count() != 1 {
                return Err(format!(
                    "check {name} needs one of refuse_if, warn_if and note_if"
                ));
            }
        }
        for (name, rules) in self.tensors.iter().chain(&self.mtp_tensors) {
            let complete = |rule: &TensorRule| match rule.values {
                Some(_) => rule.from.0.is_empty() && rule.shape.is_none(),
                None => !rule.from.0.is_empty() && rule.shape.is_some(),
            };
            if rules.0.is_empty() || !rules.0.iter().all(complete) {
                return Err(format!(
                    "tensor {name} needs either `from` and `shape`, or `values`"
                ));
            }
        }
        Ok(())
    }

    /// A setting of the model that the file's rules cannot use.
    pub fn bad_setting(&self, config_label: &str, cause: String) -> Error {
        let remedy = format!(
            "Correct the setting. The rules are those of {}{}.",
            self.label,
            self.fragment_note()
        );
        Error::invalid(config_label, cause, remedy)
    }

    /// A fault of the file itself.
    pub fn error(&self, cause: String) -> Error {
        file_error(&format!("{}{}", self.label, self.fragment_note()), cause)
    }

    /// A faulty rule may be in one of the user's fragments.
    fn fragment_note(&self) -> String {
        match self.user_fragments.is_empty() {
            true => String::new(),
            false => format!(", with {}", abridged(&self.user_fragments)),
        }
    }
}

fn file_error(label: &str, cause: String) -> Error {
    Error::invalid(
        label,
        cause,
        "Correct the file; docs/architectures.md gives the format.",
    )
}
