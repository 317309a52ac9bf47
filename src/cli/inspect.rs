//! `convert inspect`.

use std::path::PathBuf;

use clap::Args;
use indexmap::IndexMap;
use indicatif::HumanBytes;
use serde::Serialize;

use super::tensors::{bits_per_weight, tensor_json, tensor_table};
use super::terminal::Terminal;
use crate::error::Result;
use crate::gguf::{GgufFile, TensorInfo, Value};
use crate::model::size_label;

/// A longer value is cut; `--json` has all of it.
const VALUE_WIDTH: usize = 60;

#[derive(Args)]
pub struct Arguments {
    /// A GGUF file, or one part of a split model
    file: PathBuf,
    /// Print everything as JSON, without shortening arrays
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Description<'a> {
    version: u32,
    bytes: u64,
    weights: u64,
    bits_per_weight: f64,
    metadata: IndexMap<&'a str, &'a Value>,
    metadata_types: IndexMap<&'a str, &'static str>,
    tensors: Vec<serde_json::Value>,
}

pub fn run(arguments: Arguments, terminal: &Terminal) -> Result<()> {
    let file = GgufFile::open(&arguments.file)?;
    let weights = file.tensors.iter().map(TensorInfo::weight_count).sum();
    let bits_per_weight = bits_per_weight(file.tensors.iter());
    if arguments.json {
        return terminal.print_json(&Description {
            version: file.version,
            bytes: file.file_len,
            weights,
            bits_per_weight,
            metadata: file.metadata.iter().collect(),
            metadata_types: file
                .metadata
                .iter()
                .map(|(key, v)| (key, v.type_name()))
                .collect(),
            tensors: file.tensors.iter().map(tensor_json).collect(),
        });
    }
    let (path, size) = (file.path.display(), HumanBytes(file.file_len));
    let mut lines = vec![
        format!("{path}: GGUF {}, {size}", file.version),
        String::new(),
    ];
    for (key, value) in file.metadata.iter() {
        lines.push(format!("{key}: {}", brief(value)));
    }
    if !file.tensors.is_empty() {
        lines.push(String::new());
        lines.extend(tensor_table(file.tensors.iter()));
        let (count, weights) = (file.tensors.len(), size_label(weights));
        lines.push(format!(
            "{count} tensors, {weights} weights, {bits_per_weight:.2} bits per weight"
        ));
    }
    terminal.print_wrapped(&lines.join("\n"))
}

/// The type, and the start of the value.
pub fn brief(value: &Value) -> String {
    let mut text = value.to_string();
    if let Some((cut, _)) = text.char_indices().nth(VALUE_WIDTH) {
        text.replace_range(cut.., "...");
    }
    let count = match value {
        Value::Array(array) => format!(" x {}", array.len()),
        _ => String::new(),
    };
    format!("{}{count} = {text}", value.type_name())
}
