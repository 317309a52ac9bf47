//! `convert embed`.

use std::path::PathBuf;

use clap::Args;

use super::options::ThreadOption;
use super::terminal::Terminal;
use crate::error::Result;
use crate::graph::Pooling;
use crate::job::{self, EmbedOptions};

#[derive(Args)]
pub struct Arguments {
    /// A GGUF file
    file: PathBuf,
    /// The texts to embed or to score
    #[arg(required = true, value_name = "TEXT")]
    texts: Vec<String>,
    /// The query that a reranker scores each text against
    #[arg(long, value_name = "TEXT")]
    query: Option<String>,
    /// How the tokens' vectors are joined [default: as the file says]
    #[arg(long, value_name = "MODE")]
    pooling: Option<Pooling>,
    /// Do not scale each vector to length 1
    #[arg(long)]
    no_normalize: bool,
    /// Print the pooling, and each text's ids and vectors, as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    threads: ThreadOption,
}

pub fn run(arguments: Arguments, terminal: &Terminal) -> Result<()> {
    let options = EmbedOptions {
        file: arguments.file,
        texts: arguments.texts,
        query: arguments.query,
        pooling: arguments.pooling,
        normalize: !arguments.no_normalize,
        threads: arguments.threads.count(),
    };
    let embedded = job::embed(&options, terminal)?;
    if arguments.json {
        return terminal.print_json(&embedded);
    }
    let line = |vector: &Vec<f32>| Vec::from_iter(vector.iter().map(f32::to_string)).join(" ");
    let texts = (embedded.texts.iter())
        .map(|text| Vec::from_iter(text.vectors.iter().map(line)).join("\n"));
    let separator = if embedded.pooling == Pooling::None {
        "\n\n"
    } else {
        "\n"
    };
    terminal.print(&Vec::from_iter(texts).join(separator))
}
