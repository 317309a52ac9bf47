//! One calibration from start to end: what it will take, its checkpoint, and its steps.

use std::collections::BTreeSet;
use std::fs;
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;

use indicatif::HumanBytes;

use super::choice::sensitivity;
use super::cost::{self, Needs};
use super::outliers::{self, Rescaled};
use super::sequential::Sequential;
use super::sequential::batches::Batches;
use super::sequential::blocks::Blocks;
use super::sequential::checkpoint::Checkpoint;
use super::sequential::fingerprint::fingerprint;
use super::sequential::store::Room;
use crate::chunks::Chunks;
use crate::error::{Error, Result, abridged};
use crate::graph::{self, Cost, Network, Pass, StoredWeights};
use crate::model::{Model, Role};
use crate::pipeline::{self, Writer};
use crate::plan::{Output, Plan};
use crate::quant;
use crate::report::Reporter;
use crate::source::Storage;

/// For activations, unless the user gives a limit.
const USUAL_ROOM: f64 = (4u64 << 30) as f64;
/// Of the memory that a limit leaves for activations. The rest is for the allocator's waste.
const USABLE_SHARE: f64 = 0.8;

/// A model that is ready to run on its calibration text.
pub struct Calibration<'a> {
    pub(super) network: Network,
    pub(super) chunks: Chunks,
    pub(super) reporter: &'a dyn Reporter,
    storage: &'a dyn Storage,
    weights: StoredWeights<'a>,
    rescaled: Rescaled,
    pub(super) threads: NonZeroUsize,
    max_memory: Option<NonZeroU64>,
}

/// The finished blocks of a plan's outputs.
pub struct Calibrated {
    checkpoint: Checkpoint,
    outputs: Vec<Blocks>,
    /// What they were made from.
    model: Model,
    /// The indices of its tensors that differ from the plan's.
    rescaled: BTreeSet<usize>,
}

impl<'a> Calibration<'a> {
    pub fn new(
        plan: &Plan,
        storage: &'a dyn Storage,
        chunks: Chunks,
        threads: NonZeroUsize,
        max_memory: Option<NonZeroU64>,
        reporter: &'a dyn Reporter,
    ) -> Result<Self> {
        let (network, weights) = graph::load(&plan.model, storage, chunks.len)?;
        Ok(Self {
            network,
            chunks,
            reporter,
            storage,
            weights,
            rescaled: Rescaled::nothing(&plan.model),
            threads,
            max_memory,
        })
    }

    /// Refuses a limit on memory that cannot be kept. Reads no weights.
    pub fn require_memory(&self, plan: &Plan, chooses_types: bool) -> Result<()> {
        let least = self.least_cost(plan, chooses_types).peak_bytes();
        let Some(limit) = self.max_memory.filter(|it| (it.get() as f64) < least) else {
            return Ok(());
        };
        let (limit, least) = (HumanBytes(limit.get()), (least / f64::from(1 << 20)).ceil());
        Err(Error::invalid(
            &plan.model.label,
            format!("calibrating it takes more memory than {limit}"),
            format!(
                "Give --max-memory {least}MiB or more. Each of the --threads adds a little to that."
            ),
        ))
    }

    /// Tells the time and memory that `run` will take, with those of choosing types before it.
    pub fn forecast(&self, plan: &Plan, chooses_types: bool) {
        let (needs, mut cost) = (self.needs(plan), self.least_cost(plan, chooses_types));
        cost.bytes = cost.bytes.max(needs.cost.bytes + self.room_bytes(&needs));
        let (tokens, forecast) = (self.chunks.tokens.len(), cost.forecast(self.threads));
        let disk = HumanBytes(self.disk_bytes(plan, &needs));
        (self.reporter).note(&format!(
            "calibrating on {tokens} tokens takes {forecast}, and {disk} of disk space"
        ));
    }

    /// `run` does so too, but only after the weights have been read and rescaled.
    pub fn refuse_second_run(plan: &Plan) -> Result<()> {
        Checkpoint::refuse_if_in_use(&checkpoint_folder(plan))
    }

    /// Refuses a disk that is too small for a new run. Reads no weights.
    pub fn require_disk_space(&self, plan: &Plan) -> Result<()> {
        let folder = checkpoint_folder(plan);
        // An earlier run's files count toward the need, and a target size names the folder only
        // when its types are chosen. `run` checks again.
        let beside = fs::read_dir(pipeline::folder_of(&folder))
            .into_iter()
            .flatten();
        if (beside.flatten()).any(|entry| entry.path().extension() == folder.extension()) {
            return Ok(());
        }
        let needed = self.disk_bytes(plan, &self.needs(plan));
        pipeline::make_room([(&*folder, needed)], self.reporter)
    }

    /// From here on, it works on a model that gives the same results with smaller activations.
    /// Tells whether that differs from `model`.
    pub fn rescale(&mut self, model: &Model) -> Result<bool> {
        self.rescaled = Rescaled::find(model, self.storage, self.pass(), &self.chunks)?;
        self.weights = outliers::weights_of(model, &self.rescaled.tensors, self.storage);
        if let count @ 1.. = self.rescaled.channel_count {
            self.reporter.note(&format!(
                "scaled down {count} channels with very large activations; LoRA adapters that \
                 llama.cpp loads beside the file need --no-rescale"
            ));
        }
        Ok(self.rescaled.channel_count > 0)
    }

    /// Quantizes each matrix that the text reaches, in each of the plan's outputs. `inputs` are the
    /// files that the model comes from.
    pub fn run(&self, plan: &Plan, inputs: &[PathBuf]) -> Result<Calibrated> {
        self.warn_of_unreached(plan);
        let fingerprint = fingerprint(plan, &self.chunks, &self.weights, inputs)?;
        let mut calibrated = Calibrated {
            checkpoint: Checkpoint::open(checkpoint_folder(plan), fingerprint, self.reporter)?,
            outputs: Vec::new(),
            model: plan.model.with_data(&self.rescaled.tensors),
            rescaled: self.rescaled.changed.clone(),
        };
        let outcome = self.take_steps(plan, &mut calibrated);
        self.reporter.finish();
        if let Err(error) = outcome {
            return calibrated.close(Err(error), self.reporter);
        }
        let without_feedback = &calibrated.checkpoint.progress.without_feedback;
        if !without_feedback.is_empty() {
            self.reporter.note(&format!(
                "the inputs of {} were too few or all zero, so each weight there is rounded on its own",
                abridged(without_feedback)
            ));
        }
        Ok(calibrated)
    }

    pub(super) fn pass(&self) -> Pass<'_> {
        Pass::new(&self.network, &self.weights, self.threads)
    }

    fn take_steps(&self, plan: &Plan, calibrated: &mut Calibrated) -> Result<()> {
        let Calibrated {
            checkpoint,
            outputs,
            ..
        } = calibrated;
        let (needs, batches) = (self.needs(plan), Batches::of(&self.chunks));
        let needed = (self.disk_bytes(plan, &needs)).saturating_sub(checkpoint.bytes());
        pipeline::make_room([(&*checkpoint.folder, needed)], self.reporter)?;
        for (index, Output { types, .. }) in calibrated_outputs(plan) {
            let mut blocks =
                Blocks::open(checkpoint.blocks_path(index), index, &plan.model, types)?;
            blocks.finished = checkpoint
                .progress
                .finished
                .remove(&index)
                .unwrap_or_default();
            outputs.push(blocks);
        }
        let layers = self.network.layer_count;
        let finished_layers = checkpoint.progress.steps.saturating_sub(1).min(layers);
        if finished_layers > 0 {
            let mut rest = needs.cost;
            // The head counts as one more layer.
            rest.products *= 1.0 - finished_layers as f64 / (layers + 1) as f64;
            let note = format!(
                "going on with an earlier run, which finished {finished_layers} of {layers} layers; \
                 the rest takes about {}",
                rest.forecast(self.threads).time()
            );
            self.reporter.note(&note);
        }
        (self.reporter).start_steps("calibrating", (layers - finished_layers) as u64);
        // One part of a split model may be complete long before the last layer.
        let is_lacking = |blocks: &Blocks| {
            (plan.outputs[blocks.output].tensors()).any(|it| blocks.wanted_type(&it.name).is_some())
        };
        while checkpoint.progress.steps < layers + 2 && outputs.iter().any(is_lacking) {
            let room = Room {
                free_bytes: (self.room_bytes(&needs) as usize).into(),
                folder: &checkpoint.folder,
            };
            let sequential = Sequential {
                pass: self.pass().rounded(),
                batches: &batches,
                room: &room,
                checkpoint,
            };
            let outcome = sequential.step(outputs);
            let progress = &mut checkpoint.progress;
            if let Err(Error::Invalid { .. }) = outcome {
                // The model is at fault, so going on would only fail again.
                progress.steps = 0;
            }
            progress.without_feedback.extend(outcome?);
            progress.finished = outputs
                .iter()
                .map(|it| (it.output, it.finished.clone()))
                .collect();
            (self.reporter).advance((1..=layers).contains(&progress.steps).into());
            checkpoint.advance()?;
        }
        Ok(())
    }

    fn least_cost(&self, plan: &Plan, chooses_types: bool) -> Cost {
        let mut cost = self.needs(plan).cost;
        if chooses_types {
            let choosing = sensitivity::cost(self);
            cost.products += choosing.products;
            cost.bytes = cost.bytes.max(choosing.bytes);
        }
        cost
    }

    fn needs(&self, plan: &Plan) -> Needs {
        let outputs = calibrated_outputs(plan).count();
        cost::of_sequential(
            &self.network,
            &Batches::of(&self.chunks),
            outputs,
            self.threads,
        )
    }

    /// The memory for activations. The rest of them go to disk.
    fn room_bytes(&self, needs: &Needs) -> f64 {
        let left =
            |limit: NonZeroU64| USABLE_SHARE * (limit.get() as f64 - needs.cost.peak_bytes());
        (self.max_memory.map_or(USUAL_ROOM, left)).clamp(0.0, needs.stored_bytes)
    }

    /// The blocks stand twice on the disk at the end, when the activations are gone.
    fn disk_bytes(&self, plan: &Plan, needs: &Needs) -> u64 {
        let of_output = |(_, output): (usize, &Output)| -> u64 {
            let typed = plan.model.tensors.iter().zip(&output.types);
            typed
                .map(|(tensor, ty)| ty.bytes_for(tensor.data.len()))
                .sum()
        };
        let blocks: u64 = calibrated_outputs(plan).map(of_output).sum();
        let files: u64 = plan.files().map(|file| file.layout.file_len).sum();
        let activations = needs.state_bytes + needs.stored_bytes - self.room_bytes(needs);
        blocks + files.max(activations as u64)
    }

    /// The codebook types are very poor without importance, and some tensors get none.
    fn warn_of_unreached(&self, plan: &Plan) {
        let tensors = plan.model.tensors.iter().enumerate();
        let unreached = tensors.filter(|&(index, tensor)| {
            let is_codebook = |ty| tensor.is_calibrated_as(ty) && quant::has_codebook(ty);
            !self.network.runs_layer_of(&tensor.name)
                && !Role::of(&tensor.name).is_embedding_or_head()
                && (plan.outputs.iter()).any(|output| is_codebook(output.types[index]))
        });
        let names = Vec::from_iter(unreached.map(|(_, tensor)| &tensor.name));
        if !names.is_empty() {
            self.reporter.warn(&format!(
                "the calibration text does not reach {}, and IQ1, IQ2 and IQ3 lose much without \
                 it; give these tensors a larger type with --tensor-type",
                abridged(names)
            ));
        }
    }
}

impl Calibrated {
    pub fn hand_to<'a>(&'a self, writer: &mut Writer<'a>) -> Result<()> {
        for blocks in &self.outputs {
            blocks.hand_to(writer)?;
            for &index in &self.rescaled {
                writer.substitute(blocks.output, index, &self.model.tensors[index]);
            }
        }
        Ok(())
    }

    /// The model that one of the plan's outputs was made from, if it was calibrated.
    pub fn model_of(&self, output: usize) -> Option<&Model> {
        (self.outputs.iter().any(|it| it.output == output)).then_some(&self.model)
    }

    /// Passes on the outcome of the whole job, which decides whether the checkpoint is still needed.
    pub fn close<T>(self, outcome: Result<T>, reporter: &dyn Reporter) -> Result<T> {
        drop(self.outputs);
        self.checkpoint.close(outcome.is_err(), reporter);
        outcome
    }
}

fn checkpoint_folder(plan: &Plan) -> PathBuf {
    (plan.outputs[0].files[0].path).with_added_extension("calibration")
}

/// Those that calibration improves, with their indices.
fn calibrated_outputs(plan: &Plan) -> impl Iterator<Item = (usize, &Output)> {
    plan.outputs.iter().enumerate().filter(|(_, output)| {
        let mut typed = plan.model.tensors.iter().zip(&output.types);
        typed.any(|(tensor, &ty)| tensor.is_calibrated_as(ty))
    })
}
