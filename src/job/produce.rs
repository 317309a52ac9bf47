//! What conversion and quantization share: write a plan, check the result, give it its name.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use super::checks::{accept, reopen_output};
use super::naming::OutputName;
use super::{calibration, modelfile, overwrite, types_file};
use crate::calibrate::Budget;
use crate::error::Result;
use crate::model::Model;
use crate::pipeline::{self, PendingFile, Writer};
use crate::plan::{Plan, PlanOptions, Preset};
use crate::report::Reporter;
use crate::source::Storage;
use crate::verify::{self, Coverage, Finding, Original};

pub struct OutputOptions {
    /// If there are none, the model's own 16-bit type.
    pub presets: Vec<&'static Preset>,
    pub name: OutputName,
    pub plan_options: PlanOptions,
    /// In place of presets. The options then have a calibration.
    pub budget: Option<Budget>,
    /// Files that were read to make the options, which the output must not replace either.
    pub other_inputs: Vec<PathBuf>,
    pub threads: NonZeroUsize,
    pub dry_run: bool,
    pub verify: bool,
    /// Write one for Ollama beside each output.
    pub modelfile: bool,
    /// Replace an output even if it holds another model.
    pub force: bool,
}

pub struct Produced {
    pub plan: Plan,
    pub findings: Vec<Finding>,
}

impl OutputOptions {
    /// `usual_name` is the output's path without a type, should the user have given none.
    pub(super) fn plan(
        &self,
        model: Model,
        presets: &[&'static Preset],
        usual_name: &Path,
        reporter: &dyn Reporter,
    ) -> Result<Plan> {
        let (name, options) = (&self.name, &self.plan_options);
        if let Some(budget) = self.budget {
            return calibration::plan_within(budget, model, name, usual_name, options, reporter);
        }
        let targets = name.targets(usual_name, presets, None);
        let plan = Plan::new(model, &targets, options, reporter)?;
        calibration::refuse_if_idle(&plan)?;
        for output in &plan.outputs {
            output.report_fallbacks(reporter);
        }
        Ok(plan)
    }

    /// Refuses files that cannot be written as asked, or that would replace `inputs`. Makes room.
    pub(super) fn check_destinations(
        &self,
        plan: &Plan,
        inputs: &[PathBuf],
        reporter: &dyn Reporter,
    ) -> Result<()> {
        if self.modelfile {
            modelfile::refuse_unfit(plan)?;
        }
        if let OutputName::Given(path) = &self.name {
            overwrite::refuse_unused_adapter(path, inputs)?;
        }
        if self.dry_run {
            return Ok(());
        }
        let inputs = self.with_own_inputs(inputs);
        for file in plan.files() {
            pipeline::refuse_unsafe_destination(&file.path, &inputs)?;
        }
        if !self.force {
            overwrite::check_plan(plan, &inputs, None)?;
        }
        if self.budget.is_some() {
            types_file::check_destination(plan, &inputs)?;
        }
        if self.modelfile {
            modelfile::check_destinations(plan, &inputs)?;
        }
        let sizes = plan.files().map(|file| (&*file.path, file.layout.file_len));
        pipeline::make_room(sizes, reporter)
    }

    fn with_own_inputs(&self, inputs: &[PathBuf]) -> Vec<PathBuf> {
        let mut inputs = [inputs, &self.other_inputs].concat();
        inputs.extend(
            self.plan_options
                .importance
                .iter()
                .map(|it| it.path.clone()),
        );
        inputs
    }

    /// No file gets its name until all are written and have passed.
    pub(super) fn write(
        &self,
        plan: &mut Plan,
        storage: &dyn Storage,
        inputs: &[PathBuf],
        reporter: &dyn Reporter,
    ) -> Result<Vec<Finding>> {
        let budget = self.budget;
        let calibration = calibration::prepare(plan, storage, self, reporter)?;
        if budget.is_some() {
            // Other types mean other sizes, and perhaps other parts.
            self.check_destinations(plan, inputs, reporter)?;
        }
        let first_files = || plan.outputs.iter().map(|output| &*output.files[0].path);
        let _locks = pipeline::lock_split_outputs(first_files())?;
        if !self.force {
            let inputs = self.with_own_inputs(inputs);
            overwrite::check_plan(plan, &inputs, Some((storage, self.threads)))?;
        }
        let writer = Writer::create(plan)?;
        if let Some(calibration) = calibration {
            calibration.run(&plan.model, &writer)?;
        }
        let pending = writer.finish(storage, self.threads, reporter)?;
        let findings = self.check_written(plan, &pending, storage, reporter)?;
        PendingFile::commit_all(pending)?;
        pipeline::note_stale_files(first_files(), inputs, reporter);
        if budget.is_some() {
            types_file::save(plan, reporter)?;
        }
        if self.modelfile {
            modelfile::save(plan, reporter)?;
        }
        Ok(findings)
    }

    /// `pending` is in the order of `Plan::files`.
    fn check_written(
        &self,
        plan: &Plan,
        mut pending: &[PendingFile],
        storage: &dyn Storage,
        reporter: &dyn Reporter,
    ) -> Result<Vec<Finding>> {
        let (model, threads) = (&plan.model, self.threads);
        let original = Some(Original { model, storage });
        let mut findings = Vec::new();
        for output in &plan.outputs {
            let written = reopen_output(output, pending)?;
            pending = &pending[output.files.len()..];
            if self.verify && output.tensors().next().is_some() {
                let (checked, _) = verify::check_weights(
                    &written,
                    original,
                    Coverage::Sampled,
                    threads,
                    reporter,
                )?;
                findings.extend(accept(checked, &output.files[0].path.display(), reporter)?);
            }
        }
        Ok(findings)
    }
}
