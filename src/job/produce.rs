//! What conversion and quantization share: write a plan, check the result, give it its name.

use std::num::{NonZeroU64, NonZeroUsize};
use std::path::{Path, PathBuf};

use super::checks::{accept, reopen_output};
use super::eval::{HeldBackResult, measure_held_back};
use super::naming::OutputName;
use super::{budget, calibration, modelfile, overwrite, projector, types_file};
use crate::calibrate::{Budget, Calibrated, Candidates};
use crate::error::Result;
use crate::model::Model;
use crate::pipeline::{self, PendingFile, Writer};
use crate::plan::{Plan, PlanOptions, Preset};
use crate::report::Reporter;
use crate::runtime_memory::RuntimeMemory;
use crate::source::Storage;
use crate::verify::{self, Coverage, Finding, Original};

pub struct OutputOptions {
    /// If there are none, the model's own 16-bit type.
    pub presets: Vec<&'static Preset>,
    pub name: OutputName,
    pub plan_options: PlanOptions,
    /// In place of presets. The options then have a calibration or an importance matrix.
    pub budget: Option<Budget>,
    /// Files that were read to make the options, which the output must not replace either.
    pub other_inputs: Vec<PathBuf>,
    pub threads: NonZeroUsize,
    /// Of calibration, in bytes.
    pub max_memory: Option<NonZeroU64>,
    pub dry_run: bool,
    pub verify: bool,
    /// Write one for Ollama beside each output.
    pub modelfile: bool,
    /// Replace an output even if it holds another model.
    pub force: bool,
}

pub struct Produced {
    pub plan: Plan,
    /// The one that goes with a text model.
    pub projector: Option<Plan>,
    pub findings: Vec<Finding>,
    /// One for each of the plan's outputs, if they were calibrated and could be measured.
    pub held_back: Vec<HeldBackResult>,
    /// The types that each tensor may take, if they are chosen within a budget.
    pub candidates: Option<Candidates>,
    /// What llama.cpp will take, if that is the budget.
    pub memory: Option<RuntimeMemory>,
}

impl Produced {
    /// Before anything is checked or written.
    pub(super) fn of(plan: Plan) -> Self {
        Self {
            plan,
            projector: None,
            findings: Vec::new(),
            held_back: Vec::new(),
            candidates: None,
            memory: None,
        }
    }

    pub fn plans(&self) -> impl Iterator<Item = &Plan> {
        [&self.plan].into_iter().chain(&self.projector)
    }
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
        let targets = name.targets(usual_name, presets, None);
        if self.budget.is_some() {
            // `budget::plan_within` goes on from here, once the projector's size is known.
            let mut plan = Plan::before_calibration(model, &targets, options, reporter)?;
            plan.usual_name = usual_name.into();
            return Ok(plan);
        }
        let plan = Plan::new(model, &targets, options, reporter)?;
        calibration::refuse_if_idle(&plan)?;
        projector::refuse_unloadable(&plan)?;
        for output in &plan.outputs {
            output.report_fallbacks(reporter);
        }
        Ok(plan)
    }

    /// Refuses files that cannot be written as asked, or that would replace `inputs`. Makes room.
    pub(super) fn check_destinations(
        &self,
        produced: &Produced,
        inputs: &[PathBuf],
        reporter: &dyn Reporter,
    ) -> Result<()> {
        let (plan, files) = (&produced.plan, || produced.plans().flat_map(Plan::files));
        if self.modelfile {
            modelfile::refuse_unfit(plan)?;
        }
        if let OutputName::Given(path) = &self.name {
            overwrite::refuse_unused_adapter(path, inputs)?;
        }
        if self.dry_run {
            return calibration::check_needs(produced, self, reporter);
        }
        let inputs = self.with_own_inputs(inputs);
        for file in files() {
            pipeline::refuse_unsafe_destination(&file.path, &inputs)?;
        }
        if !self.force {
            overwrite::check_plan(plan, &inputs, None)?;
            produced.plans().try_for_each(overwrite::check_companion)?;
        }
        if self.budget.is_some() {
            // An earlier list that lies in the model's folder is not one of the model's files.
            types_file::check_destination(plan, &self.with_own_inputs(&[]))?;
        }
        if self.modelfile {
            modelfile::check_destinations(plan, &inputs)?;
        }
        let sizes = files().map(|file| (&*file.path, file.layout.file_len));
        pipeline::make_room(sizes, reporter)?;
        calibration::check_needs(produced, self, reporter)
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
        produced: &mut Produced,
        storage: &dyn Storage,
        inputs: &[PathBuf],
        reporter: &dyn Reporter,
    ) -> Result<()> {
        let budget = self.budget;
        let calibration = calibration::prepare(produced, storage, self, reporter)?;
        if budget.is_some() {
            budget::choose_types(produced, calibration.as_ref(), storage, self, reporter)?;
            // Other types mean other sizes, and perhaps other parts.
            self.check_destinations(produced, inputs, reporter)?;
        }
        let plan = &produced.plan;
        let first_files = || plan.outputs.iter().map(|output| &*output.files[0].path);
        let _locks = pipeline::lock_split_outputs(first_files())?;
        if !self.force {
            let inputs = self.with_own_inputs(inputs);
            overwrite::check_plan(plan, &inputs, Some((storage, self.threads)))?;
        }
        let findings = match calibration {
            Some(calibration) => {
                let calibrated = calibration.run(plan, inputs)?;
                let outcome = self.write_files(produced, Some(&calibrated), storage, reporter);
                calibrated.close(outcome, reporter)?
            }
            None => self.write_files(produced, None, storage, reporter)?,
        };
        pipeline::note_stale_files(first_files(), inputs, reporter);
        if budget.is_some() {
            types_file::save(plan, reporter)?;
        }
        if self.modelfile {
            modelfile::save(produced, reporter)?;
        }
        produced.held_back = measure_held_back(plan, storage, self, reporter);
        produced.findings.extend(findings);
        Ok(())
    }

    fn write_files(
        &self,
        produced: &Produced,
        calibrated: Option<&Calibrated>,
        storage: &dyn Storage,
        reporter: &dyn Reporter,
    ) -> Result<Vec<Finding>> {
        let mut writers: Vec<Writer> =
            (produced.plans().map(Writer::create)).collect::<Result<_>>()?;
        if let Some(calibrated) = calibrated {
            calibrated.hand_to(&mut writers[0])?;
        }
        let pending = Writer::finish_all(writers, storage, self.threads, reporter)?;
        let findings = self.check_written(produced, calibrated, &pending, storage, reporter)?;
        PendingFile::commit_all(pending)?;
        Ok(findings)
    }

    /// `pending` is in the order of the plans' files.
    fn check_written(
        &self,
        produced: &Produced,
        calibrated: Option<&Calibrated>,
        mut pending: &[PendingFile],
        storage: &dyn Storage,
        reporter: &dyn Reporter,
    ) -> Result<Vec<Finding>> {
        let (mut findings, threads) = (Vec::new(), self.threads);
        let outputs = produced
            .plans()
            .flat_map(|plan| (plan.outputs.iter()).map(|output| (&plan.model, output)));
        for (index, (model, output)) in outputs.enumerate() {
            let model = calibrated
                .and_then(|it| it.model_of(index))
                .unwrap_or(model);
            let original = Some(Original { model, storage });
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
