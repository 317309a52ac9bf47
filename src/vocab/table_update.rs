//! Recomputes the fingerprints of the table, and rewrites its file with the comments kept.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{self, Path, PathBuf};

use serde::Serialize;
use toml_edit::{Array, ArrayOfTables, DocumentMut, Item, RawString, Value, value};

use super::fingerprint;
use super::table::{BUILT_IN, FILE_NAME, Row, SCHEMA, Table, user_table_path};
use crate::error::{Error, Result};
use crate::report::Reporter;
use crate::source::open_repository;
use crate::text;

const NEW_FILE_COMMENT: &str = "\
# Pre-tokenizer names by fingerprint. `convert update-hashes` maintains this file.
# Where a hash stands twice, the later row wins.
";
const ITEM_START: &str = "\n    ";

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    /// The user named the file.
    Given,
    /// The file that the next build embeds.
    Checkout,
    /// Holds only what the built-in table lacks.
    User,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Unchanged,
    /// The table lacked the hash.
    New,
    /// The hash is another name's, and stays so.
    Collision,
    /// No hash could be computed.
    Failed,
}

#[derive(Serialize)]
pub struct Outcome {
    pub name: String,
    pub repo: String,
    pub status: Status,
    pub hash: Option<String>,
    /// The other names under which the hash stands.
    pub shared_with: Vec<String>,
    pub error: Option<String>,
}

pub struct TableFile {
    pub path: PathBuf,
    pub place: Place,
    /// `None` if there is no file yet.
    original: Option<String>,
    document: DocumentMut,
    /// The rows that lie under the file's, then the file's.
    table: Table,
    rows_under: usize,
}

impl TableFile {
    /// Opens `given`; or else the table of the checkout that we are in; or else the user's.
    pub fn open(given: Option<&Path>, may_be_new: bool) -> Result<Self> {
        let (path, place) = locate(given)?;
        let is_new = !path.exists() && (may_be_new || place == Place::User);
        let original = (!is_new).then(|| text::read_text(&path)).transpose()?;
        let empty = format!("{NEW_FILE_COMMENT}schema = {SCHEMA}\n");
        let text = original.as_ref().unwrap_or(&empty);
        let mut table = Table::parse(text, path.display())?;
        let document = text
            .parse::<DocumentMut>()
            .ok()
            .filter(|document| (document.get("tokenizer")).is_none_or(Item::is_array_of_tables));
        let document = document.ok_or_else(|| {
            let remedy = "Begin each row with a line `[[tokenizer]]`.";
            Error::invalid(path.display(), "its rows are written inline", remedy)
        })?;
        let under = match place {
            Place::User => Table::parse(BUILT_IN, FILE_NAME)?.rows,
            _ => Vec::new(),
        };
        let rows_under = under.len();
        table.rows.splice(..0, under);
        Ok(Self {
            path,
            place,
            original,
            document,
            table,
            rows_under,
        })
    }

    /// Each name and repository once, in the table's order. No names means all of them.
    pub fn sources(&self, names: &[String]) -> Result<Vec<(String, String)>> {
        let mut sources = Vec::new();
        for row in &self.table.rows {
            if let Some(repo) = &row.repo {
                let source = (row.name.clone(), repo.clone());
                if (names.is_empty() || names.contains(&row.name)) && !sources.contains(&source) {
                    sources.push(source);
                }
            }
        }
        let unknown = |name: &&String| !sources.iter().any(|(known, _)| known == *name);
        match names.iter().find(unknown) {
            None => Ok(sources),
            Some(name) => {
                let known = self.table.rows.iter().map(|row| &row.name);
                let nearest = known.filter(|known| *known != name);
                let nearest = nearest.min_by_key(|known| strsim::levenshtein(name, known));
                let hint = nearest.map(|known| format!("The nearest name is {known}. "));
                Err(Error::invalid(
                    format!("--only {name}"),
                    "the table has no repository under this name",
                    format!(
                        "{}Add one with --add {name}=SOURCE.",
                        hint.unwrap_or_default()
                    ),
                ))
            }
        }
    }

    /// A new hash that is another name's is not taken over: that would rename other models.
    pub fn refresh(&mut self, name: &str, repo: &str, reporter: &dyn Reporter) -> Outcome {
        let source = match repo.starts_with('.') || Path::new(repo).is_absolute() {
            true => self.path.parent().unwrap_or(Path::new("")).join(repo),
            // As an address, so that no folder of the same name stands in for it.
            false => format!("https://huggingface.co/{repo}").into(),
        };
        let hash =
            open_repository(&source, None, reporter).and_then(|opened| fingerprint(&*opened));
        self.settle(name, repo, hash, |file, hash| {
            if file.rows_of(name, repo).any(|(_, row)| has(row, hash)) {
                Status::Unchanged
            } else if file.table.find(hash).is_some_and(|row| row.name != name) {
                Status::Collision
            } else {
                Status::New
            }
        })
    }

    /// Makes the hash of `source` stand for `name`, even if it was another name's.
    pub fn add(&mut self, name: &str, source: &Path, reporter: &dyn Reporter) -> Outcome {
        let mut repo = source.display().to_string();
        let hash = open_repository(source, None, reporter).and_then(|opened| {
            repo = match opened.hub_id() {
                Some(id) => id.to_owned(),
                None => (path::absolute(source).map_err(Error::io(source, "locate"))?)
                    .display()
                    .to_string(),
            };
            fingerprint(&*opened)
        });
        if hash.is_ok() && !self.knows(name) {
            reporter.warn(&format!(
                "`{name}` is a new name; llama.cpp refuses a file whose pre-tokenizer it lacks"
            ));
        }
        self.settle(name, &repo, hash, |file, hash| {
            let wins = file.table.find(hash).is_some_and(|row| row.name == name);
            match wins && file.rows_of(name, &repo).any(|(_, row)| has(row, hash)) {
                true => Status::Unchanged,
                false => Status::New,
            }
        })
    }

    fn knows(&self, name: &str) -> bool {
        let is_in = |table: &Table| table.rows.iter().any(|row| row.name == name);
        is_in(&self.table) || Table::parse(BUILT_IN, FILE_NAME).is_ok_and(|table| is_in(&table))
    }

    fn settle(
        &mut self,
        name: &str,
        repo: &str,
        hash: Result<String>,
        judge: impl FnOnce(&Self, &str) -> Status,
    ) -> Outcome {
        let mut outcome = Outcome {
            name: name.to_owned(),
            repo: repo.to_owned(),
            status: Status::Failed,
            hash: None,
            shared_with: Vec::new(),
            error: hash.as_ref().err().map(Error::to_string),
        };
        if let Ok(hash) = hash {
            for row in self.table.rows.iter().filter(|row| has(row, &hash)) {
                if row.name != name && !outcome.shared_with.contains(&row.name) {
                    outcome.shared_with.push(row.name.clone());
                }
            }
            outcome.status = judge(self, &hash);
            if outcome.status == Status::New {
                self.record(name, repo, &hash);
            }
            outcome.hash = Some(hash);
        }
        outcome
    }

    fn rows_of(&self, name: &str, repo: &str) -> impl Iterator<Item = (usize, &Row)> {
        (self.table.rows.iter().enumerate())
            .filter(move |(_, row)| row.name == name && row.repo.as_deref() == Some(repo))
    }

    /// Extends the file's own row, or appends one if there is none or a later row would win.
    fn record(&mut self, name: &str, repo: &str, hash: &str) {
        let rival = (self.table.rows.iter()).rposition(|row| row.name != name && has(row, hash));
        let own = self.rows_of(name, repo).map(|(index, _)| index).last();
        let own = own.filter(|&index| index >= self.rows_under && Some(index) > rival);
        let rows = (self.document.entry("tokenizer"))
            .or_insert(Item::ArrayOfTables(ArrayOfTables::new()))
            .as_array_of_tables_mut()
            .expect("checked on opening");
        if let Some(index) = own {
            let row = rows.get_mut(index - self.rows_under);
            let hashes = row.and_then(|row| row["hashes"].as_array_mut());
            push_line(hashes.expect("both readers saw the same rows"), hash);
            self.table.rows[index].hashes.push(hash.to_owned());
        } else {
            rows.push(toml_edit::Table::from_iter([
                ("name", value(name)),
                ("repo", value(repo)),
                ("hashes", value(Array::from_iter([hash]))),
            ]));
            self.table.rows.push(Row {
                name: name.to_owned(),
                repo: Some(repo.to_owned()),
                hashes: vec![hash.to_owned()],
            });
        }
    }

    /// Replaces the file in one step.
    pub fn save(&self) -> Result<()> {
        let now = self.path.exists().then(|| text::read_text(&self.path));
        if now.transpose()? != self.original {
            let cause = "it was changed during this run, and is left as it is";
            return Err(Error::invalid(self.path.display(), cause, "Run again."));
        }
        let mut text = self.document.to_string();
        if self
            .original
            .as_ref()
            .is_some_and(|text| text.contains("\r\n"))
        {
            text = text.replace("\r\n", "\n").replace('\n', "\r\n");
        }
        replace(&self.path, &text).map_err(Error::io(&self.path, "write"))
    }
}

fn locate(given: Option<&Path>) -> Result<(PathBuf, Place)> {
    if let Some(path) = given {
        return Ok((path.to_owned(), Place::Given));
    }
    let here = std::env::current_dir().unwrap_or_default();
    let is_checkout =
        |folder: &&Path| folder.join(FILE_NAME).is_file() && folder.join("Cargo.toml").is_file();
    match (here.ancestors().find(is_checkout), user_table_path()) {
        (Some(checkout), _) => Ok((checkout.join(FILE_NAME), Place::Checkout)),
        (None, Some(path)) => Ok((path, Place::User)),
        (None, None) => Err(Error::invalid(
            FILE_NAME,
            "there is no home folder to keep it in",
            "Set HF2GGUF_CONFIG_DIR, or name a file with --table.",
        )),
    }
}

fn has(row: &Row, hash: &str) -> bool {
    row.hashes.iter().any(|own| own.eq_ignore_ascii_case(hash))
}

/// Appends `hash` on a line of its own. A comment stays beside the hash that it follows.
fn push_line(hashes: &mut Array, hash: &str) {
    let text = |raw: Option<&RawString>| raw.and_then(RawString::as_str).unwrap_or("").to_owned();
    let mut after_last = String::new();
    if let Some(last) = hashes.iter_mut().last() {
        after_last = text(last.decor().suffix());
        last.decor_mut().set_suffix("");
    }
    after_last += &text(Some(hashes.trailing()));
    for item in hashes.iter_mut() {
        if !text(item.decor().prefix()).contains('\n') {
            item.decor_mut().set_prefix(ITEM_START);
        }
    }
    let prefix = format!("{}{ITEM_START}", after_last.trim_end());
    hashes.push_formatted(Value::from(hash).decorated(prefix, ""));
    hashes.set_trailing_comma(true);
    hashes.set_trailing("\n");
}

/// Keeps the file's permissions, and a link that leads to it.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let path = fs::canonicalize(path).or_else(|_| path::absolute(path))?;
    let folder = path.parent().unwrap_or(&path);
    fs::create_dir_all(folder)?;
    let mut file = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
    if let Ok(old) = fs::metadata(&path) {
        file.as_file().set_permissions(old.permissions())?;
    }
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist(&path)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comment_stays_beside_its_hash() {
        for (before, after) in [
            ("[]", "[\n    \"b\",\n]"),
            ("[\"a\"] # old", "[\n    \"a\",\n    \"b\",\n] # old"),
            (
                "[\n    \"a\", # old\n]",
                "[\n    \"a\", # old\n    \"b\",\n]",
            ),
            (
                "[\n    \"a\" # old\n]",
                "[\n    \"a\", # old\n    \"b\",\n]",
            ),
        ] {
            let mut document: DocumentMut = format!("h = {before}\n").parse().unwrap();
            push_line(document["h"].as_array_mut().unwrap(), "b");
            assert_eq!(document.to_string(), format!("h = {after}\n"));
        }
    }
}
