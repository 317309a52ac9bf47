//! The file of a table: where it is, and how it gains a hash and keeps its comments.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{self, Path, PathBuf};

use toml_edit::{Array, ArrayOfTables, DocumentMut, Item, RawString, Value, value};

use super::{FILE_NAME, Row, SCHEMA, Table, user_table_path};
use crate::error::{Error, Result};
use crate::{platform, text};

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

pub struct TableFile {
    pub path: PathBuf,
    pub place: Place,
    /// `None` if there is no file yet.
    original: Option<String>,
    document: DocumentMut,
    /// The rows that lie under the file's, then the file's.
    pub(super) table: Table,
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
            Place::User => Table::built_in().rows,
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

    /// Extends the file's own row, or appends one if there is none or a later row would win.
    pub(super) fn record(&mut self, name: &str, repo: &str, hash: &str) {
        let rival = (self.table.rows.iter()).rposition(|row| row.name != name && row.has(hash));
        let own = self
            .table
            .rows
            .iter()
            .rposition(|row| row.is_of(name, repo));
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
    platform::flush(file.as_file())?;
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
