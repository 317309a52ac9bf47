//! Computes the fingerprints of a table's repositories again, and says what each one changes.

use std::path::{self, Path};

use serde::Serialize;

use super::Table;
use super::file::TableFile;
use crate::error::{Error, Result};
use crate::report::Reporter;
use crate::source::open_repository;
use crate::vocab::encoder::Encoder;
use crate::vocab::fingerprint::fingerprint;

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

impl TableFile {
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
        let hash = open_repository(&source, None, reporter)
            .and_then(|opened| fingerprint(&Encoder::open(&*opened)?));
        self.reconcile(name, repo, hash, |file, hash| {
            if file.lists(name, repo, hash) {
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
            fingerprint(&Encoder::open(&*opened)?)
        });
        if hash.is_ok() && !self.table.has_name(name) && !Table::built_in().has_name(name) {
            reporter.warn(&format!(
                "`{name}` is a new name; llama.cpp refuses a file whose pre-tokenizer it lacks"
            ));
        }
        self.reconcile(name, &repo, hash, |file, hash| {
            let wins = file.table.find(hash).is_some_and(|row| row.name == name);
            match wins && file.lists(name, &repo, hash) {
                true => Status::Unchanged,
                false => Status::New,
            }
        })
    }

    fn reconcile(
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
            for row in self.table.rows.iter().filter(|row| row.has(&hash)) {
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

    fn lists(&self, name: &str, repo: &str, hash: &str) -> bool {
        (self.table.rows.iter()).any(|row| row.is_of(name, repo) && row.has(hash))
    }
}
