//! Shows a plan, or what was written from it.

use std::time::Instant;

use indicatif::HumanBytes;
use serde_json::json;

use super::inspect::{tensor_json, tensor_table};
use super::terminal::Terminal;
use crate::error::Result;
use crate::gguf::TensorInfo;
use crate::job::Produced;
use crate::plan::{Output, size_label};
use crate::verify::{Finding, Outcome};

pub fn show(
    produced: &Produced,
    dry_run: bool,
    json: bool,
    started: Instant,
    terminal: &Terminal,
) -> Result<()> {
    let seconds = started.elapsed().as_secs_f64();
    if json {
        return terminal.print_json(&json!({
            "dry_run": dry_run,
            "seconds": seconds,
            "outputs": Vec::from_iter(produced.plan.outputs.iter().map(output_json)),
            "checks": produced.findings,
        }));
    }
    let mut lines = Vec::new();
    for output in &produced.plan.outputs {
        if dry_run {
            lines.extend(tensor_table(tensors(output)));
        }
        let verb = if dry_run { "would write" } else { "wrote" };
        for file in &output.files {
            let (path, bytes) = (file.path.display(), file.layout.file_len);
            let exact = if dry_run {
                format!(" ({bytes} bytes)")
            } else {
                String::new()
            };
            lines.push(format!("{verb} {path}: {}{exact}", HumanBytes(bytes)));
        }
        let weights: u64 = tensors(output).map(TensorInfo::weight_count).sum();
        if weights > 0 {
            lines.push(format!(
                "  {}, {} tensors, {} weights, {:.2} bits per weight",
                output.preset.name,
                tensors(output).count(),
                size_label(weights),
                bits_per_weight(tensors(output))
            ));
        }
    }
    lines.extend(check_lines(&produced.findings));
    if !dry_run {
        lines.push(format!("done in {seconds:.1} s"));
    }
    terminal.print(&lines.join("\n"))
}

pub fn check_lines(findings: &[Finding]) -> Vec<String> {
    let mut lines = Vec::new();
    let mut passed = Vec::new();
    for finding in findings {
        if finding.outcome == Outcome::NotChecked {
            lines.push(format!("{} not checked: {}", finding.check, finding.detail));
        } else if finding.outcome == Outcome::Passed && !passed.contains(&finding.check) {
            passed.push(finding.check);
        }
    }
    if !passed.is_empty() {
        // Four names fit a line of 80 columns.
        let rows = Vec::from_iter(passed.chunks(4).map(|names| names.join(", ")));
        lines.push(format!("checks passed: {}", rows.join(",\n  ")));
    }
    lines
}

fn tensors(output: &Output) -> impl Iterator<Item = &TensorInfo> + Clone {
    output.files.iter().flat_map(|file| &file.tensors)
}

pub fn bits_per_weight<'a>(tensors: impl Iterator<Item = &'a TensorInfo>) -> f64 {
    let sizes = tensors.map(|tensor| (tensor.byte_len(), tensor.weight_count()));
    let (bytes, weights) = sizes.fold((0, 0), |sum, size| (sum.0 + size.0, sum.1 + size.1));
    8.0 * bytes as f64 / weights.max(1) as f64
}

fn output_json(output: &Output) -> serde_json::Value {
    let files = output.files.iter().map(|file| {
        json!({
            "path": file.path.to_string_lossy(),
            "bytes": file.layout.file_len,
            "tensors": Vec::from_iter(file.tensors.iter().map(tensor_json)),
        })
    });
    json!({
        "type": output.preset.name,
        "bits_per_weight": bits_per_weight(tensors(output)),
        "parts": output.part_count,
        "files": Vec::from_iter(files),
    })
}
