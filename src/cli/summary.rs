//! Shows a plan, or what was written from it.

use std::path::PathBuf;
use std::time::Instant;

use clap::Args;
use indicatif::HumanBytes;
use serde_json::json;

use super::findings::{check_lines, finding_line};
use super::tensors::{bits_per_weight, tensor_json, tensor_table};
use super::terminal::Terminal;
use super::{budget_summary, next_step};
use crate::calibrate::Budget;
use crate::error::Result;
use crate::gguf::TensorInfo;
use crate::job::{HeldBackResult, OutputOptions, Produced, modelfile_path, projector_path};
use crate::model::size_label;
use crate::plan::Output;

#[derive(Args, Clone, Copy)]
pub struct Style {
    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
    /// Also print each tensor's type, and what each check found
    #[arg(long)]
    pub verbose: bool,
}

pub fn show(
    produced: &Produced,
    output_options: &OutputOptions,
    style: Style,
    started: Instant,
    terminal: &Terminal,
) -> Result<()> {
    let (seconds, dry_run) = (started.elapsed().as_secs_f64(), output_options.dry_run);
    let modelfile = |output| output_options.modelfile.then(|| modelfile_path(output));
    let projectors = || produced.projector.iter().flat_map(|plan| &plan.outputs);
    if style.json {
        let outputs = produced
            .plan
            .outputs
            .iter()
            .enumerate()
            .map(|(index, output)| {
                let mut json = output_json(output, modelfile(output));
                json["held_back"] = json!(produced.held_back.get(index));
                json
            });
        return terminal.print_json(&json!({
            "dry_run": dry_run,
            "seconds": seconds,
            "outputs": Vec::from_iter(outputs),
            "projectors": Vec::from_iter(projectors().map(|output| output_json(output, None))),
            "tag": budget_summary::tag(produced),
            "memory": budget_summary::memory_json(produced),
            "checks": produced.findings,
        }));
    }
    if terminal.is_quiet && !dry_run {
        return Ok(());
    }
    // A dry run is asked for its sizes, so they come before its long tables.
    let (mut lines, mut tables) = (Vec::new(), Vec::new());
    let verb = if dry_run { "would write" } else { "wrote" };
    let main = (produced.plan.outputs.iter()).map(|it| (it, output_options.budget, modelfile(it)));
    let mut held_back = produced.held_back.iter();
    for (output, budget, modelfile) in main.chain(projectors().map(|it| (it, None, None))) {
        if dry_run && output.tensors().next().is_some() {
            tables.push(format!("\nthe tensors of {}:", output.path.display()));
            tables.extend(tensor_table(output.tensors()));
        } else if style.verbose {
            lines.extend(tensor_table(output.tensors()));
        }
        for file in &output.files {
            let (path, bytes) = (file.path.display(), file.layout.file_len);
            let size = HumanBytes(bytes);
            lines.push(match dry_run {
                true => format!("{verb} {path}: {size} ({bytes} bytes)"),
                false => format!("{verb} {path}: {size}"),
            });
        }
        lines.extend(contents(output, budget));
        lines.extend(held_back.next().and_then(held_back_line));
        lines.extend(modelfile.map(|path| format!("{verb} {}", path.display())));
    }
    lines.extend(budget_summary::lines(produced));
    match style.verbose {
        true => lines.extend(produced.findings.iter().map(finding_line)),
        false => lines.extend(check_lines(&produced.findings)),
    }
    lines.extend(tables);
    terminal.print_wrapped(&lines.join("\n"))?;
    if dry_run {
        return Ok(());
    }
    // Not wrapped, so that they can be pasted.
    terminal.print(&match &commands(produced, output_options.modelfile)[..] {
        [] => format!("done in {seconds:.1} s"),
        commands => format!(
            "done in {seconds:.1} s; to run it:\n  {}",
            commands.join("\n  ")
        ),
    })
}

/// Nothing for a vocabulary.
fn contents(output: &Output, budget: Option<Budget>) -> Option<String> {
    let target = match budget {
        Some(Budget::BitsPerWeight(bits)) => format!(" (target {bits:.2})"),
        _ => String::new(),
    };
    let weights: u64 = output.tensors().map(TensorInfo::weight_count).sum();
    (weights > 0).then(|| {
        format!(
            "  {}, {} tensors, {} weights, {:.2} bits per weight{target}",
            output.preset.name,
            output.tensors().count(),
            size_label(weights),
            bits_per_weight(output.tensors())
        )
    })
}

fn held_back_line(result: &HeldBackResult) -> Option<String> {
    let figures = match &result.divergence {
        Some(divergence) => {
            let (mean, error) = divergence.kl_mean.to_digits(3);
            let same_top = 100.0 * divergence.same_top.value;
            format!("KL divergence {mean} {error}, same top token {same_top:.1}%")
        }
        None => format!("cosine similarity {:.5}", result.cosine_similarity?.value),
    };
    Some(format!(
        "  on {} held-back tokens of {}: {figures}",
        result.scored_tokens,
        result.texts.join(" and ")
    ))
}

/// For the first output, if all of it was written.
fn commands(produced: &Produced, has_modelfile: bool) -> Vec<String> {
    let (model, output) = (&produced.plan.model, &produced.plan.outputs[0]);
    if !output.is_whole() {
        return Vec::new();
    }
    let projector = (produced.projector.as_ref()).map(|plan| projector_path(plan, output.preset));
    let mut commands = vec![next_step::in_llama_cpp(model, output, projector)];
    if let Some(memory) = &produced.memory {
        commands[0] += &format!(" {}", memory.flags());
    }
    if has_modelfile {
        commands.extend(next_step::in_ollama(model, output));
    }
    commands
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
        "bits_per_weight": bits_per_weight(output.tensors()),
        "parts": output.part_count,
        "files": Vec::from_iter(files),
        "modelfile": modelfile.as_ref().map(|path| path.to_string_lossy()),
    })
}
