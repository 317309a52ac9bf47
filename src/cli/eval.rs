//! `convert eval`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Args;
use indicatif::HumanBytes;

use super::calibration_flags::ChunkFlags;
use super::options::ExaminingOptions;
use super::plot;
use super::terminal::Terminal;
use crate::error::Result;
use crate::job::{self, EvalOptions, EvalResults, ModelResult, Source};
use crate::measure::Estimate;
use crate::pipeline;

const LINE_WIDTH: usize = 80;
const COLUMNS: [(&str, usize); 5] = [
    ("size", 12),
    ("perplexity", 12),
    ("mean KL", 11),
    ("99% KL", 11),
    ("same top", 10),
];

#[derive(Args)]
pub struct Arguments {
    /// GGUF files of one model
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Compare with this GGUF file, folder or Hub id [default: give the perplexity alone]
    #[arg(long, value_name = "REFERENCE")]
    against: Option<PathBuf>,
    /// The text or JSONL file to predict
    #[arg(long, value_name = "FILE")]
    text: PathBuf,
    /// The most chunks to run [default: the whole text]
    #[arg(long, value_name = "N")]
    chunks: Option<NonZeroUsize>,
    #[command(flatten)]
    chunk_flags: ChunkFlags,
    /// Draw size against divergence
    #[arg(long, value_name = "FILE.svg", requires = "against", value_parser = svg_path)]
    plot: Option<PathBuf>,
    /// A branch, tag or commit of the reference on the Hub [default: main]
    #[arg(long, value_name = "REV", requires = "against")]
    revision: Option<String>,
    #[command(flatten)]
    options: ExaminingOptions,
}

/// Otherwise `--plot *.gguf` would replace a model.
fn svg_path(word: &str) -> Result<PathBuf, &'static str> {
    let is_svg = word.to_lowercase().ends_with(".svg");
    is_svg
        .then(|| word.into())
        .ok_or("the name must end in .svg")
}

pub fn run(arguments: Arguments, terminal: &Terminal) -> Result<()> {
    let revision = arguments.revision;
    let options = EvalOptions {
        files: arguments.files,
        reference: arguments.against.map(|it| Source::new(it, revision)),
        library: arguments.options.library.open()?,
        text: arguments.text,
        chunks: (arguments.chunk_flags).options(arguments.chunks.or(Some(NonZeroUsize::MAX))),
        output: arguments.plot,
        threads: arguments.options.threads.count(),
    };
    let results = job::evaluate(&options, terminal)?;
    match arguments.options.json {
        true => terminal.print_json(&results)?,
        false => terminal.print(&table(&results))?,
    }
    match &options.output {
        Some(path) => pipeline::write_whole(path, plot::svg(&results.files).as_bytes()),
        None => Ok(()),
    }
}

/// Each model has a line of figures, and their standard errors below them.
fn table(results: &EvalResults) -> String {
    let columns = &COLUMNS[..if results.reference.is_some() { 5 } else { 2 }];
    let room = LINE_WIDTH - columns.iter().map(|(_, width)| width).sum::<usize>();
    // A name that is long, or whose width on a terminal is not its length, gets its own line.
    let fits = |name: &str| name.len() <= room && name.bytes().all(|b| matches!(b, b' '..=b'~'));
    let references = results.reference.iter().map(|one| ("reference", one));
    let rows = Vec::from_iter(references.chain(results.files.iter().map(|one| (&*one.name, one))));
    let names = rows.iter().map(|&(name, _)| name).filter(|name| fits(name));
    let name_width = names.map(str::len).fold("file".len(), usize::max);
    let line = |name: &str, cells: &[String]| {
        let cells = cells.iter().zip(columns);
        let cells = String::from_iter(cells.map(|(cell, (_, width))| format!("{cell:>width$}")));
        format!("{name:name_width$}{cells}")
    };

    let mut lines = vec![line("file", &COLUMNS.map(|(title, _)| title.into()))];
    for (mut name, result) in rows {
        if !fits(name) {
            lines.push(std::mem::take(&mut name).into());
        }
        let (values, errors): (Vec<_>, Vec<_>) = cells(result).into_iter().unzip();
        lines.extend([line(name, &values), line("", &errors)]);
    }
    lines.push(format!(
        "{} tokens scored; ± is one standard error",
        results.scored_tokens
    ));
    lines.join("\n")
}

fn cells(result: &ModelResult) -> Vec<(String, String)> {
    let size = (HumanBytes(result.bytes).to_string(), String::new());
    let mut cells = vec![size, figure(result.perplexity, 5)];
    if let Some(divergence) = &result.divergence {
        let Estimate {
            value,
            standard_error,
        } = divergence.same_top;
        let percent = |share: f64| format!("{:.1}%", 100.0 * share);
        let same_top = (percent(value), format!("±{}", percent(standard_error)));
        cells.extend([
            figure(divergence.kl_mean, 3),
            figure(divergence.kl_p99, 3),
            same_top,
        ]);
    }
    cells
}

/// The value to so many digits, and its error to the same place.
pub fn figure(
    Estimate {
        value,
        standard_error,
    }: Estimate,
    digits: i32,
) -> (String, String) {
    if !(value == 0.0 || (1e-4..1e6).contains(&value)) {
        return (format!("{value:.2e}"), format!("±{standard_error:.1e}"));
    }
    let places = match value == 0.0 {
        true => 0,
        false => (digits - 1 - value.log10().floor() as i32).max(0) as usize,
    };
    (
        format!("{value:.places$}"),
        format!("±{standard_error:.places$}"),
    )
}
