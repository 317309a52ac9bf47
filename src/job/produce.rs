//! What conversion and quantization share: write a plan, check the result, give it its name.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use super::{OutputName, calibration, modelfile};
use crate::arch::Library;
use crate::calibrate::Budget;
use crate::error::{Error, Problems, Result};
use crate::gguf::{GgufFile, Layout};
use crate::pipeline::{self, GuidedWriter, PendingFile};
use crate::plan::{Model, OutputFile, Plan, PlanOptions, Preset};
use crate::report::Reporter;
use crate::source::{GgufModel, Storage};
use crate::verify::{self, Coverage, Finding, Original, Outcome};

pub struct Production {
    /// If there are none, the model's own 16-bit type.
    pub presets: Vec<&'static Preset>,
    pub name: OutputName,
    pub options: PlanOptions,
    /// In place of presets. The options then have a calibration.
    pub budget: Option<Budget>,
    /// Files that the options came from, which the output must not replace either.
    pub other_inputs: Vec<PathBuf>,
    pub threads: NonZeroUsize,
    pub dry_run: bool,
    pub verify: bool,
    /// Write one for Ollama beside each output.
    pub modelfile: bool,
}

pub struct Produced {
    pub plan: Plan,
    pub findings: Vec<Finding>,
}

impl Production {
    /// `usual_name` is the output's path without a type, should the user have given none.
    pub(super) fn plan(
        &self,
        model: Model,
        presets: &[&'static Preset],
        usual_name: &Path,
        inputs: &[PathBuf],
        reporter: &dyn Reporter,
    ) -> Result<Plan> {
        let plan = match self.budget {
            None => Plan::new(
                model,
                &self.name.targets(usual_name, presets, None),
                &self.options,
                reporter,
            )?,
            Some(budget) => calibration::plan_within(budget, model, self, usual_name, reporter)?,
        };
        if self.budget.is_none() {
            calibration::refuse_if_idle(&plan)?;
        }
        if !self.dry_run {
            self.check_destinations(&plan, inputs, reporter)?;
        } else if self.modelfile {
            modelfile::refuse_unfit(&plan)?;
        }
        Ok(plan)
    }

    fn check_destinations(
        &self,
        plan: &Plan,
        inputs: &[PathBuf],
        reporter: &dyn Reporter,
    ) -> Result<()> {
        let inputs = [inputs, &self.other_inputs].concat();
        for file in plan.files() {
            pipeline::refuse_unsafe_destination(&file.path, &inputs)?;
        }
        if self.budget.is_some() {
            calibration::refuse_unsafe_types_path(plan, &inputs)?;
        }
        if self.modelfile {
            modelfile::refuse_unfit(plan)?;
            modelfile::check_destinations(plan, &inputs)?;
        }
        let sizes = plan.files().map(|file| (&*file.path, file.layout.file_len));
        pipeline::make_room(sizes, reporter)
    }

    /// No file gets its name until all are written and have passed.
    pub(super) fn write(
        &self,
        plan: &mut Plan,
        storage: &dyn Storage,
        inputs: &[PathBuf],
        reporter: &dyn Reporter,
    ) -> Result<Vec<Finding>> {
        let calibration = calibration::prepare(plan, storage, self, reporter)?;
        if self.budget.is_some() {
            // Other types mean other sizes, and perhaps other parts.
            self.check_destinations(plan, inputs, reporter)?;
        }
        let guide = |writer: &GuidedWriter| calibration.map_or(Ok(()), |c| c.write(writer));
        let pending = pipeline::write(plan, storage, guide, self.threads, reporter)?;
        let mut findings = Vec::new();
        let mut unchecked = pending.iter();
        for output in &plan.outputs {
            let parts = output
                .files
                .iter()
                .zip(&mut unchecked)
                .map(|(p, file)| reopen(p, file));
            let written = GgufModel::from_parts(parts.collect::<Result<_>>()?);
            if self.verify && written.tensor_infos().next().is_some() {
                let original = Some(Original {
                    model: &plan.model,
                    storage,
                });
                let (checked, _) = verify::check_weights(
                    &written,
                    original,
                    Coverage::Sampled,
                    self.threads,
                    reporter,
                )?;
                findings.extend(accept(checked, &output.files[0].path.display(), reporter)?);
            }
        }
        PendingFile::commit_all(pending)?;
        if self.budget.is_some() {
            calibration::save_types(plan, reporter)?;
        }
        if self.modelfile {
            modelfile::save(plan, reporter)?;
        }
        Ok(findings)
    }
}

pub(super) fn check_structure(plan: &Plan, library: &Library) -> Result<Vec<Finding>> {
    let shapes = plan
        .model
        .tensors
        .iter()
        .map(|t| (t.name.as_str(), t.data.shape()));
    verify::check_structure(&plan.model.metadata, &shapes.collect(), library)
}

/// What the reader finds must be what was planned, so that checks of the plan hold for the file.
fn reopen(planned: &OutputFile, pending: &PendingFile) -> Result<GgufFile> {
    let file = GgufFile::open(pending.temporary_path())?;
    let found = Layout::new(&file.metadata, &mut file.tensors.clone());
    if found.header != planned.layout.header || file.tensors != planned.tensors {
        return Err(Error::invalid(
            planned.path.display(),
            "its header reads back otherwise than it was written",
            "Check the disk, then run again.",
        ));
    }
    Ok(file)
}

/// Reports the warnings, and turns failures into an error about `subject`.
pub(super) fn accept(
    findings: Vec<Finding>,
    subject: &dyn std::fmt::Display,
    reporter: &dyn Reporter,
) -> Result<Vec<Finding>> {
    let mut problems = Problems::default();
    for Finding {
        check,
        outcome,
        detail,
    } in &findings
    {
        match outcome {
            Outcome::Passed | Outcome::NotChecked => {}
            Outcome::Warned => reporter.warn(detail),
            Outcome::Failed => problems.push(Error::invalid(
                subject,
                format!("the {check} check failed: {detail}"),
                "Nothing was written. Mend the cause, or pass --no-verify to get the file as it is.",
            )),
        }
    }
    problems.into_result().map(|()| findings)
}
