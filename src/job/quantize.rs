//! From a GGUF model to GGUF files of other types.

use std::path::{Path, PathBuf};

use super::checks::{accept, check_structure};
use super::naming;
use super::produce::{Produced, Production};
use crate::arch::Library;
use crate::error::Result;
use crate::plan::Model;
use crate::report::Reporter;
use crate::source::GgufModel;
use crate::verify::Outcome;

pub fn quantize(
    input: &Path,
    production: &Production,
    reporter: &dyn Reporter,
) -> Result<Produced> {
    let gguf = GgufModel::open(input)?;
    let inputs: Vec<PathBuf> = gguf.paths().collect();
    let (model, usual_name) = (Model::from_gguf(&gguf), naming::without_type(input));
    let mut plan = production.plan(model, &production.presets, &usual_name, reporter)?;
    production.check_destinations(&plan, &inputs, reporter)?;

    let mut findings = Vec::new();
    if production.verify {
        findings = check_structure(&plan, &Library::open(&[])?)?;
        // The input's own faults are passed on, as llama-quantize would, but not in silence.
        for finding in findings.iter_mut().filter(|f| f.outcome == Outcome::Failed) {
            finding.outcome = Outcome::Warned;
        }
        findings = accept(findings, &input.display(), reporter)?;
    }
    if !production.dry_run {
        findings.extend(production.write(&mut plan, &gguf, &inputs, reporter)?);
    }
    Ok(Produced { plan, findings })
}
