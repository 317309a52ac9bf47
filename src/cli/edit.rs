//! `convert edit`.

use std::path::PathBuf;

use clap::{ArgGroup, Args};
use indicatif::HumanBytes;
use serde_json::json;

use super::findings::check_lines;
use super::inspect::brief;
use super::terminal::Terminal;
use crate::error::Result;
use crate::gguf::Value;
use crate::job::{self, Change, Edit, EditOptions, Edited, Setting};

#[derive(Args)]
#[command(group = ArgGroup::new("changes").required(true).multiple(true))]
pub struct Arguments {
    /// A GGUF file, or one part of a split model
    file: PathBuf,
    /// Where to write the result [default: replace FILE]
    #[arg(value_name = "OUT.gguf")]
    output: Option<PathBuf>,
    /// The file to write, in place of OUT.gguf
    #[arg(short = 'o', long, alias = "output", value_name = "PATH")]
    #[arg(conflicts_with = "output")]
    outfile: Option<PathBuf>,
    /// Set a key. An existing key keeps its type. A new key needs a type, as `inspect` shows
    /// them: u32, f32, bool, string, [i32] and so on. Write an array as JSON
    #[arg(long, value_name = "KEY[:TYPE]=VALUE", value_parser = setting, group = "changes")]
    set: Vec<Setting>,
    /// Remove a key
    #[arg(long, value_name = "KEY", group = "changes")]
    remove: Vec<String>,
    /// Replace the chat template with the Jinja text in this file
    #[arg(long, value_name = "FILE", group = "changes")]
    chat_template: Option<PathBuf>,
    /// Replace OUT.gguf even if it holds another model or type
    #[arg(long)]
    force: bool,
    /// Print the changes, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Skip the checks of the result
    #[arg(long)]
    no_verify: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: Arguments, terminal: &Terminal) -> Result<()> {
    let edit = Edit {
        input: arguments.file,
        output: arguments.output.or(arguments.outfile),
        options: EditOptions {
            settings: arguments.set,
            removals: arguments.remove,
            chat_template: arguments.chat_template,
        },
        dry_run: arguments.dry_run,
        verify: !arguments.no_verify,
        force: arguments.force,
    };
    let Edited {
        changes,
        files,
        findings,
    } = job::edit(&edit, terminal)?;
    if arguments.json {
        let changes = changes.iter().map(
            |Change { key, before, after }| json!({"key": key, "before": before, "after": after}),
        );
        let files = files
            .iter()
            .map(|(path, bytes)| json!({"path": path.to_string_lossy(), "bytes": bytes}));
        return terminal.print_json(&json!({
            "dry_run": edit.dry_run,
            "changes": Vec::from_iter(changes),
            "files": Vec::from_iter(files),
            "checks": findings,
        }));
    }
    if terminal.is_quiet && !edit.dry_run {
        return Ok(());
    }
    let mut lines = Vec::new();
    for Change { key, before, after } in &changes {
        for (sign, value) in [('-', before), ('+', after)] {
            lines.extend(
                value
                    .iter()
                    .map(|it| format!("{sign} {key}: {}", brief(it))),
            );
        }
    }
    if changes.is_empty() {
        lines.push("the keys already have these values".into());
    }
    let verb = if edit.dry_run { "would write" } else { "wrote" };
    for (path, bytes) in &files {
        lines.push(format!("{verb} {}: {}", path.display(), HumanBytes(*bytes)));
    }
    lines.extend(check_lines(&findings));
    terminal.print_wrapped(&lines.join("\n"))
}

fn setting(entry: &str) -> Result<Setting, String> {
    let wrong_form = "it is not of the form KEY=VALUE or KEY:TYPE=VALUE";
    let (name, text) = entry.split_once('=').ok_or(wrong_form)?;
    let (key, ty) = name
        .rsplit_once(':')
        .map_or((name, None), |(key, ty)| (key, Some(ty.to_lowercase())));
    if key.is_empty() || key.contains(char::is_whitespace) {
        return Err(wrong_form.into());
    }
    if let Some(ty) = &ty {
        let item = ty.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        if !Value::SCALAR_TYPES.contains(&item.unwrap_or(ty)) {
            let valid = Value::SCALAR_TYPES.join(", ");
            return Err(format!(
                "there is no type {ty}; the valid ones are {valid}, and arrays such as [i32]"
            ));
        }
    }
    Ok(Setting {
        key: key.into(),
        ty,
        text: text.into(),
    })
}
