//! `convert update-hashes`.

use std::path::PathBuf;

use clap::Args;
use serde_json::json;

use super::terminal::Terminal;
use crate::error::{Error, Result, abridged};
use crate::vocab::table::{Outcome, Place, Status, TableFile};

#[derive(Args)]
pub struct Arguments {
    /// Recompute only the rows with this pre-tokenizer name
    #[arg(long, value_name = "NAME")]
    only: Vec<String>,
    /// Record that the tokenizer of this folder or Hub id uses the pre-tokenizer NAME
    #[arg(long, value_name = "NAME=SOURCE", value_parser = addition)]
    add: Vec<(String, PathBuf)>,
    /// Write nothing, and fail if the table would change
    #[arg(long)]
    check: bool,
    /// The table to update [default: the one in this source checkout, or else your own]
    #[arg(long, value_name = "FILE")]
    table: Option<PathBuf>,
    /// Print the result for each repository as JSON
    #[arg(long)]
    json: bool,
}

fn addition(text: &str) -> Result<(String, PathBuf), &'static str> {
    let is_name = |name: &str| !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_graphic());
    match text.split_once('=') {
        Some((name, source)) if is_name(name) && !source.is_empty() => {
            Ok((name.into(), source.into()))
        }
        _ => Err("give a pre-tokenizer name and a folder or Hub id, such as qwen2=owner/name"),
    }
}

pub fn run(arguments: Arguments, terminal: &Terminal) -> Result<()> {
    let Arguments {
        only,
        add,
        check,
        table,
        json,
    } = arguments;
    let mut table = TableFile::open(table.as_deref(), !add.is_empty())?;
    let sources = match only.is_empty() && !add.is_empty() {
        true => Vec::new(),
        false => table.sources(&only)?,
    };
    let mut outcomes = Vec::new();
    let mut show = |outcome| {
        let shown = if json {
            Ok(())
        } else {
            terminal.print_wrapped(&describe(&outcome))
        };
        outcomes.push(outcome);
        shown
    };
    for (name, repo) in &sources {
        show(table.refresh(name, repo, terminal))?;
    }
    for (name, source) in &add {
        show(table.add(name, source, terminal))?;
    }

    let count = |status| {
        outcomes
            .iter()
            .filter(|outcome| outcome.status == status)
            .count()
    };
    let (new, failed) = (count(Status::New), count(Status::Failed));
    let written = new > 0 && !check;
    if written {
        table.save()?;
    }
    let path = table.path.display().to_string();
    if json {
        terminal.print_json(&json!({ "table": path, "written": written, "rows": outcomes }))?;
    } else {
        let (unchanged, colliding) = (count(Status::Unchanged), count(Status::Collision));
        let ending = match table.place {
            _ if !written => "Nothing was written.".into(),
            Place::Given => format!("Wrote {path}."),
            Place::Checkout => format!("Wrote {path}. Build again to use it."),
            Place::User => format!("Wrote {path}, which conversions now read."),
        };
        terminal.print_wrapped(&format!(
            "{unchanged} unchanged, {new} new, {colliding} colliding, {failed} failed. {ending}"
        ))?;
    }

    let not_added = outcomes[sources.len()..]
        .iter()
        .filter(|added| added.status == Status::Failed);
    let not_added = abridged(not_added.map(|added| &added.repo));
    let (cause, remedy) = if !not_added.is_empty() {
        (
            format!("{not_added} could not be added"),
            "Fix the error shown above, then run again.",
        )
    } else if failed > 0 && failed == outcomes.len() {
        (
            "no repository could be read".into(),
            "Fix the errors shown above, then run again.",
        )
    } else if check && new > 0 {
        (
            "the table is out of date".into(),
            "Run again without --check.",
        )
    } else {
        return Ok(());
    };
    Err(Error::invalid(path, cause, remedy))
}

fn describe(outcome: &Outcome) -> String {
    let Outcome { name, repo, .. } = outcome;
    let status = match outcome.status {
        Status::Unchanged => "unchanged",
        Status::New => "new",
        Status::Collision => "collision",
        Status::Failed => "failed",
    };
    let detail = outcome.hash.as_ref().or(outcome.error.as_ref());
    let mut line = format!(
        "{status:9}  {name} ({repo}): {}",
        detail.map_or("", String::as_str)
    );
    let others = outcome.shared_with.join(", ");
    if outcome.status == Status::Collision {
        line += &format!("\n  This hash is left to {others}. To take it over: --add {name}={repo}");
    } else if !others.is_empty() {
        line += &format!("\n  This hash collides with that of {others}; the later row wins.");
    }
    line
}
