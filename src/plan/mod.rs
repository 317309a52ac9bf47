//! Decides everything about the output before a byte is written: each key, and each tensor's
//! name, shape, type, file and offset.

mod authorship;
mod calibration;
mod files;
mod general;
mod importance;
mod model;
mod overrides;
mod preset;
mod prune;
mod purpose;
mod roles;
mod types;

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::path::PathBuf;

pub use authorship::Authorship;
pub use calibration::CalibrationOptions;
pub use files::{OutputFile, Splitting};
pub use general::{ModelName, general_keys, size_label};
pub use importance::ImportanceOptions;
pub use model::{Model, ModelTensor};
pub use preset::{Preset, tensor_type_named};
pub use purpose::Purpose;
pub use roles::{Role, is_quantizable, split_layer};
pub use types::TypeOptions;

use crate::error::{Error, Problems, Result, abridged};
use crate::gguf::{MAX_NAME_BYTES, MAX_RANK, MAX_ROW_LEN, MAX_TENSORS, Metadata, TensorInfo, keys};
use crate::loader::chunks::Chunks;
use crate::quant::{self, TensorType};
use crate::report::Reporter;
use crate::source::importance::{Entry, ImportanceMatrix};
use preset::Traits;
use types::Choice;

/// The version of ggml's block layouts.
const QUANTIZATION_VERSION: u32 = 2;

#[derive(Default)]
pub struct PlanOptions {
    pub types: TypeOptions,
    pub importance: Option<ImportanceOptions>,
    pub calibration: Option<CalibrationOptions>,
    pub allow_requantize: bool,
    pub prune_layers: BTreeSet<u64>,
    pub key_overrides: Metadata,
    pub splitting: Splitting,
    /// Write only this part, counted from 1.
    pub only_part: Option<NonZeroUsize>,
}

pub struct Target {
    pub preset: &'static Preset,
    /// Of the whole model. Parts are named after it.
    pub path: PathBuf,
}

pub struct Plan {
    pub model: Model,
    pub outputs: Vec<Output>,
    /// The tokens to calibrate on.
    pub chunks: Option<Chunks>,
    matrix: Option<ImportanceMatrix>,
    /// One for each of the model's tensors.
    entries: Vec<Option<Entry>>,
}

/// The model in one preset.
pub struct Output {
    pub preset: &'static Preset,
    /// Of the whole model.
    pub path: PathBuf,
    /// Those to write, which may be only one of `part_count`.
    pub files: Vec<OutputFile>,
    pub part_count: usize,
}

impl Plan {
    pub fn new(
        mut model: Model,
        targets: &[Target],
        options: &PlanOptions,
        reporter: &dyn Reporter,
    ) -> Result<Self> {
        refuse_unstorable(&model)?;
        // llama-quantize's order, along which its presets count.
        if options.splitting != Splitting::Keep {
            let layer = |tensor: &ModelTensor| split_layer(&tensor.name).map(|(layer, _)| layer);
            model
                .tensors
                .sort_by(|a, b| (layer(a), &a.name).cmp(&(layer(b), &b.name)));
        }

        let matrix = options
            .importance
            .as_ref()
            .map(|o| importance::open(o, &model, reporter));
        let matrix = matrix.transpose()?;
        let has_importance = matrix.is_some() || options.calibration.is_some();
        // Before pruning, as llama-quantize takes them.
        let mut overridden = model.metadata.clone();
        overridden.extend(options.key_overrides.clone());
        let traits = Traits::of(&overridden, has_importance);
        drop(overridden);
        let earlier_names = prune::prune(&mut model, &options.prune_layers, reporter)?;
        overrides::apply(&options.key_overrides, &mut model.metadata, reporter)?;
        let chunks = (options.calibration.as_ref()).map(|o| calibration::open(o, &model, reporter));
        let entry = |name: &String| matrix.as_ref()?.entries.get(name).cloned();
        let mut plan = Self {
            entries: earlier_names.iter().map(entry).collect(),
            chunks: chunks.transpose()?,
            model,
            matrix,
            outputs: Vec::new(),
        };
        types::report_idle_options(&plan.model, &options.types, reporter);
        let mut problems = Problems::default();
        for target in targets {
            let choices = types::choose(&plan.model, &traits, target.preset, &options.types);
            let output = problems.keep(plan.output(target, &choices, options));
            if output.is_some() {
                if !options
                    .calibration
                    .as_ref()
                    .is_some_and(|c| c.chooses_types)
                {
                    report_fallbacks(target.preset, &choices, reporter);
                }
                report_packed(&plan.model, &choices, reporter);
            }
            plan.outputs.extend(output);
        }
        problems.into_result().map(|()| plan)
    }

    /// For each tensor, whether it can be quantized and the options leave its type to the preset.
    pub fn open_types(&self, options: &TypeOptions) -> Vec<bool> {
        types::open_types(&self.model, options)
    }

    /// Lays out its one output again, with a type for each of the model's tensors.
    pub fn retype(&mut self, types: &[TensorType], options: &PlanOptions) -> Result<()> {
        let choices = Vec::from_iter(types.iter().map(|&ty| Choice {
            ty,
            fell_back: false,
        }));
        let Output { preset, path, .. } = self.outputs.remove(0);
        self.outputs = vec![self.output(&Target { preset, path }, &choices, options)?];
        Ok(())
    }

    fn output(&self, target: &Target, choices: &[Choice], options: &PlanOptions) -> Result<Output> {
        let (model, preset) = (&self.model, target.preset);
        refuse_unconvertible(model, choices, options.allow_requantize)?;
        if self.chunks.is_none() {
            importance::require_coverage(model, &self.entries, choices, preset)?;
        }

        let mut metadata = model.metadata.clone();
        if let Some(id) = preset.id {
            metadata.set(keys::QUANTIZATION_VERSION, QUANTIZATION_VERSION);
            metadata.set(keys::FILE_TYPE, id);
        }
        if choices
            .iter()
            .zip(&model.tensors)
            .any(|(c, t)| c.ty != t.own_type)
        {
            importance::record(self.matrix.as_ref(), &mut metadata);
            let types = model
                .tensors
                .iter()
                .zip(choices)
                .filter(|(t, c)| t.is_calibrated_as(c.ty));
            let types = Vec::from_iter(types.map(|(_, choice)| choice.ty));
            let calibration = options.calibration.as_ref().zip(self.chunks.as_ref());
            calibration::record(calibration, &types, &mut metadata);
        }
        if let Some(stated) = options.key_overrides.get(keys::FILE_TYPE) {
            metadata.set(keys::FILE_TYPE, stated.clone());
        }
        let info = |(tensor, choice): (&ModelTensor, &Choice)| TensorInfo {
            name: tensor.name.clone(),
            shape: tensor.data.shape().to_vec(),
            ty: choice.ty,
            offset: 0,
        };
        let tensors: Vec<TensorInfo> = model.tensors.iter().zip(choices).map(info).collect();
        let mut files =
            files::lay_out(model, &metadata, &tensors, &target.path, options.splitting)?;
        let part_count = files.len();
        match options.only_part.map(NonZeroUsize::get) {
            Some(part) if part <= part_count => files = vec![files.swap_remove(part - 1)],
            Some(part) => {
                let cause = format!("there is no part {part}: the plan has {part_count}");
                let remedy = "Run with --dry-run to list the parts.";
                return Err(Error::invalid(target.path.display(), cause, remedy));
            }
            None => {}
        }
        Ok(Output {
            preset,
            path: target.path.clone(),
            files,
            part_count,
        })
    }

    pub fn files(&self) -> impl Iterator<Item = &OutputFile> {
        self.outputs.iter().flat_map(|output| &output.files)
    }

    pub fn has_importance(&self, tensor: usize) -> bool {
        self.entries[tensor].is_some() || self.chunks.is_some()
    }

    /// The weight of each column of one of a tensor's matrices, if a matrix covers the tensor.
    pub fn importance(&self, tensor: usize, expert: u64) -> Result<Option<Vec<f32>>> {
        let (Some(matrix), Some(entry)) = (&self.matrix, &self.entries[tensor]) else {
            return Ok(None);
        };
        let row_len = self.model.tensors[tensor].data.row_len();
        let columns = matrix.columns(entry, expert, row_len)?;
        Ok(Some(columns.unwrap_or_else(|| vec![1.0; row_len as usize])))
    }
}

fn refuse_unstorable(model: &Model) -> Result<()> {
    let refuse = |cause: String| {
        Error::invalid(
            &model.label,
            cause,
            "Check the model, and any file given with --arch-dir.",
        )
    };
    if model.tensors.len() as u64 > MAX_TENSORS {
        return Err(refuse(format!("it has more than {MAX_TENSORS} tensors")));
    }
    let mut problems = Problems::default();
    for ModelTensor { name, data, .. } in &model.tensors {
        let fault = if name.len() > MAX_NAME_BYTES {
            format!("a name longer than {MAX_NAME_BYTES} bytes")
        } else if data.shape().len() > MAX_RANK {
            format!("more than {MAX_RANK} axes")
        } else if data.row_len() > MAX_ROW_LEN {
            format!("rows longer than the limit of {MAX_ROW_LEN}")
        } else {
            continue;
        };
        problems.push(refuse(format!("tensor {name} has {fault}")));
    }
    problems.into_result()
}

fn refuse_unconvertible(model: &Model, choices: &[Choice], allow_requantize: bool) -> Result<()> {
    let changed = model
        .tensors
        .iter()
        .zip(choices)
        .filter(|(t, c)| t.own_type != c.ty && !t.is_packed());
    for (ModelTensor { name, own_type, .. }, Choice { ty, .. }) in changed {
        let (cause, remedy) = if !quant::can_decode(*own_type) {
            (
                format!("is {own_type}, which cannot be decoded"),
                "Start from an unquantized file.",
            )
        } else if !quant::can_encode(*ty) {
            (
                format!("would be {ty}, which cannot be encoded"),
                "Choose another type for it.",
            )
        } else if own_type.is_quantized() && !allow_requantize {
            (
                format!("is already quantized to {own_type}"),
                "Quantizing twice loses quality. Start from a 16-bit file, or pass --allow-requantize.",
            )
        } else {
            continue;
        };
        return Err(Error::invalid(
            &model.label,
            format!("tensor {name} {cause}"),
            remedy,
        ));
    }
    Ok(())
}

fn report_fallbacks(preset: &Preset, choices: &[Choice], reporter: &dyn Reporter) {
    let stand_ins = || {
        choices
            .iter()
            .filter(|c| c.fell_back)
            .map(|choice| choice.ty)
    };
    if let count @ 1.. = stand_ins().count() {
        reporter.note(&format!(
            "{count} tensors have rows that do not divide into {}'s blocks; they use {}",
            preset.name,
            abridged(BTreeSet::from_iter(stand_ins()))
        ));
    }
}

fn report_packed(model: &Model, choices: &[Choice], reporter: &dyn Reporter) {
    let tensors = model.tensors.iter().zip(choices);
    let mut kept = tensors.filter(|(tensor, c)| tensor.is_packed() && c.ty == tensor.own_type);
    if let Some((_, Choice { ty, .. })) = kept.next() {
        reporter.note(&format!(
            "{} tensors stay {ty}, as published, without loss; --tensor-type changes that",
            1 + kept.count()
        ));
    }
}
