//! `convert verify`.

use std::path::PathBuf;

use clap::Args;
use serde_json::json;

use super::adapter_flags::AdapterFlags;
use super::findings::finding_line;
use super::options::ExaminingOptions;
use super::terminal::Terminal;
use super::usage::wrong_usage;
use crate::error::{Error, Result};
use crate::job::{self, Source, Verdict};
use crate::text;
use crate::verify::Finding;

#[derive(Args)]
pub struct Arguments {
    /// A GGUF file, from any tool
    file: PathBuf,
    /// Compare with this folder, Hub id or GGUF file: every row, the keys and the token ids
    #[arg(long, value_name = "SOURCE")]
    model: Option<PathBuf>,
    /// A branch, tag or commit on the Hub [default: main]
    #[arg(long, value_name = "REV", requires = "model")]
    revision: Option<String>,
    /// For a draft such as EAGLE-3 or DFlash, the folder or Hub id of the model that it drafts for
    #[arg(long, value_name = "SOURCE", requires = "model")]
    target_model_dir: Option<PathBuf>,
    /// Also tokenize this file's text
    #[arg(long, value_name = "FILE")]
    text: Option<PathBuf>,
    #[command(flatten)]
    options: ExaminingOptions,
    #[command(flatten)]
    adapters: AdapterFlags,
}

pub fn run(arguments: Arguments, terminal: &Terminal) -> Result<()> {
    let (revision, adapters) = (arguments.revision, arguments.adapters.0);
    if arguments.model.is_none() && !adapters.is_empty() {
        wrong_usage("an adapter needs its base model: add --model SOURCE");
    }
    let source = arguments.model.map(|location| Source {
        adapters,
        ..Source::new(location, revision)
    });
    let text = arguments.text.as_deref().map(text::read_text).transpose()?;
    let verdict = job::verify(
        &arguments.file,
        source.as_ref(),
        arguments.target_model_dir.as_deref(),
        &arguments.options.library.open()?,
        text.as_deref(),
        arguments.options.threads.count(),
        terminal,
    )?;
    if arguments.options.json {
        let tensors = verdict.errors.iter().map(|tensor| {
            json!({ "name": tensor.name, "type": tensor.ty.name(), "relative_error": tensor.relative })
        });
        terminal.print_json(&json!({
            "passed": verdict.first_failure().is_none(),
            "checks": verdict.findings,
            "tensors": Vec::from_iter(tensors),
        }))?;
    } else {
        terminal.print_wrapped(&describe(&verdict))?;
    }
    match verdict.first_failure() {
        None => Ok(()),
        Some(Finding { check, detail, .. }) => Err(Error::invalid(
            arguments.file.display(),
            format!(
                "the {check} check failed: {}",
                detail.lines().next().unwrap_or_default()
            ),
            "Do not rely on this file. Convert the model again with `convert --model SOURCE`.",
        )),
    }
}

fn describe(verdict: &Verdict) -> String {
    let mut lines = Vec::from_iter(verdict.findings.iter().map(finding_line));
    let worst = verdict
        .errors
        .iter()
        .max_by(|a, b| a.relative.total_cmp(&b.relative));
    if let Some(worst) = worst.filter(|worst| worst.relative > 0.0) {
        let percent = 100.0 * worst.relative;
        lines.push(format!(
            "largest error: {percent:.2}% in {} ({})",
            worst.name, worst.ty
        ));
    }
    lines.join("\n")
}
