//! Shows a plan, or what was written from it.

use std::path::PathBuf;
use std::time::Instant;

use indicatif::HumanBytes;
use serde_json::json;

use super::inspect::{tensor_json, tensor_table};
use super::next_step;
use super::options::Style;
use super::terminal::Terminal;
use super::verify::finding_line;
use crate::error::Result;
use crate::gguf::TensorInfo;
use crate::job::{Produced, Production, modelfile_path};
use crate::plan::{Output, Plan, size_label};
use crate::verify::{Finding, Outcome};

pub fn show(
    produced: &Produced,
    production: &Production,
    style: Style,
    started: Instant,
    terminal: &Terminal,
) -> Result<()> {
    let (seconds, dry_run) = (started.elapsed().as_secs_f64(), production.dry_run);
    let modelfile = |output| production.modelfile.then(|| modelfile_path(output));
    if style.json {
        let outputs = produced.plan.outputs.iter();
        return terminal.print_json(&json!({
            "dry_run": dry_run,
            "seconds": seconds,
            "outputs": Vec::from_iter(outputs.map(|output| output_json(output, modelfile(output)))),
            "checks": produced.findings,
        }));
    }
    if terminal.is_quiet && !dry_run {
        return Ok(());
    }
    let mut lines = Vec::new();
    for output in &produced.plan.outputs {
        if dry_run || style.verbose {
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
        lines.extend(modelfile(output).map(|path| format!("{verb} {}", path.display())));
    }
    match style.verbose {
        true => lines.extend(produced.findings.iter().map(finding_line)),
        false => lines.extend(check_lines(&produced.findings)),
    }
    terminal.print_wrapped(&lines.join("\n"))?;
    if dry_run {
        return Ok(());
    }
    // Not wrapped, so that they can be pasted.
    terminal.print(&match &commands(&produced.plan, production.modelfile)[..] {
        [] => format!("done in {seconds:.1} s"),
        commands => format!(
            "done in {seconds:.1} s; to run it:\n  {}",
            commands.join("\n  ")
        ),
    })
}

/// For the first output, if all of it was written.
fn commands(plan: &Plan, has_modelfile: bool) -> Vec<String> {
    let (model, output) = (&plan.model, &plan.outputs[0]);
    if output.files.len() < output.part_count {
        return Vec::new();
    }
    let mut commands = vec![next_step::in_llama_cpp(model, output)];
    if has_modelfile {
        commands.extend(next_step::in_ollama(model, output));
    }
    commands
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

fn output_json(output: &Output, modelfile: Option<PathBuf>) -> serde_json::Value {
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
        "modelfile": modelfile.as_ref().map(|path| path.to_string_lossy()),
    })
}
