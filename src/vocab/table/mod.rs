//! The table from fingerprints to pre-tokenizer names: the built-in rows, then the user's.

mod file;
mod update;

use std::env;
use std::fmt::Display;
use std::path::PathBuf;

use serde::Deserialize;

pub use file::{Place, TableFile};
pub use update::{Outcome, Status};

use crate::error::{Error, Result};
use crate::text;

const FILE_NAME: &str = "pre_tokenizer_hashes.toml";
const BUILT_IN: &str = include_str!("../../../pre_tokenizer_hashes.toml");
const SCHEMA: u32 = 1;

const CONFIG_DIR_VARIABLE: &str = "HF2GGUF_CONFIG_DIR";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Table {
    schema: u32,
    #[serde(default, rename = "tokenizer")]
    rows: Vec<Row>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Row {
    pub name: String,
    /// The Hub id or folder that the hashes come from.
    repo: Option<String>,
    /// Oldest first.
    hashes: Vec<String>,
}

impl Row {
    fn has(&self, hash: &str) -> bool {
        self.hashes.iter().any(|own| own.eq_ignore_ascii_case(hash))
    }

    fn is_of(&self, name: &str, repo: &str) -> bool {
        self.name == name && self.repo.as_deref() == Some(repo)
    }
}

impl Table {
    /// `subject` is what messages call the file.
    fn parse(text: &str, subject: impl Display) -> Result<Self> {
        let refuse = |cause: String| {
            let remedy = "Correct the file, or remove it to use the built-in table alone.";
            Error::invalid(&subject, cause, remedy)
        };
        let table: Self = toml::from_str(text)
            .map_err(|error| refuse(error.to_string().trim_end().to_owned()))?;
        if table.schema != SCHEMA {
            let schema = table.schema;
            return Err(refuse(format!(
                "has schema {schema}, and this version reads schema {SCHEMA}"
            )));
        }
        let is_hash = |hash: &str| hash.len() == 64 && hash.bytes().all(|b| b.is_ascii_hexdigit());
        for row in &table.rows {
            if let Some(hash) = row.hashes.iter().find(|hash| !is_hash(hash)) {
                let name = &row.name;
                return Err(refuse(format!(
                    "{hash:?}, under `{name}`, is not 64 hexadecimal digits"
                )));
            }
        }
        Ok(table)
    }

    fn built_in() -> Self {
        Self::parse(BUILT_IN, FILE_NAME).expect("a test parses the embedded table")
    }

    /// The built-in table, with the user's over it.
    pub fn load() -> Result<Self> {
        let mut table = Self::built_in();
        if let Some(path) = user_table_path().filter(|path| path.exists()) {
            let user = Self::parse(&text::read_text(&path)?, path.display())?;
            table.rows.extend(user.rows);
        }
        Ok(table)
    }

    /// The last row that has `hash`.
    pub fn find(&self, hash: &str) -> Option<&Row> {
        self.rows.iter().rfind(|row| row.has(hash))
    }

    pub fn has_name(&self, name: &str) -> bool {
        self.rows.iter().any(|row| row.name == name)
    }
}

/// Where the user's table is, or would be. `None` if the user has no home folder.
fn user_table_path() -> Option<PathBuf> {
    let folder = match env::var_os(CONFIG_DIR_VARIABLE).filter(|folder| !folder.is_empty()) {
        Some(folder) => folder.into(),
        None => dirs::config_dir()?.join(env!("CARGO_PKG_NAME")),
    };
    Some(folder.join(FILE_NAME))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_later_row_wins() {
        let table = Table::built_in();
        let mpt = table.rows.iter().find(|row| row.name == "mpt").unwrap();
        assert_eq!(table.find(&mpt.hashes[0]).unwrap().name, "olmo");
    }

    #[test]
    fn a_damaged_table_is_refused_with_its_cause() {
        for (text, cause) in [
            ("schema = 2", "schema 2"),
            ("schema = 1\nrows = []", "unknown field"),
            (
                "schema = 1\n[[tokenizer]]\nname = 'x'\nhashes = ['abc']",
                "\"abc\", under `x`",
            ),
        ] {
            let message = Table::parse(text, "t.toml").err().unwrap().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }
}
