//! Quantizes matrices as their inputs arrive, and hands the blocks to the writer.

use std::collections::{BTreeSet, HashMap};
use std::num::NonZeroUsize;
use std::sync::Mutex;

use super::encoder::MatrixEncoder;
use super::statistics::InputStatistics;
use crate::error::Result;
use crate::graph::{MatrixName, Pass};
use crate::matrix::Matrix;
use crate::model::{Model, ModelTensor};
use crate::pipeline::Writer;
use crate::quant::TensorType;

pub struct Quantizer<'a> {
    pass: Pass<'a>,
    writer: &'a Writer<'a>,
    /// By name: each tensor's index in the model, and its types that calibration improves.
    wanted: HashMap<&'a str, (usize, Vec<TensorType>)>,
    /// The matrices that could not have error feedback.
    without_feedback: Mutex<BTreeSet<String>>,
}

impl<'a> Quantizer<'a> {
    pub fn new(model: &'a Model, pass: Pass<'a>, writer: &'a Writer<'a>) -> Self {
        let entry = |(index, tensor): (usize, &'a ModelTensor)| {
            let mut types = writer.types(index);
            types.retain(|&ty| tensor.is_calibrated_as(ty));
            (&*tensor.name, (index, types))
        };
        Self {
            pass,
            writer,
            wanted: model.tensors.iter().enumerate().map(entry).collect(),
            without_feedback: Mutex::default(),
        }
    }

    /// `users` are the matrices that multiply `inputs`.
    pub fn quantize(
        &self,
        inputs: &Matrix,
        users: &[MatrixName],
        threads: NonZeroUsize,
    ) -> Result<()> {
        let users = users.iter().map(|name| (name, &self.wanted[&*name.tensor]));
        let users = Vec::from_iter(users.filter(|(_, (_, types))| !types.is_empty()));
        if users.is_empty() {
            return Ok(());
        }
        let all_types = Vec::from_iter(users.iter().flat_map(|(_, (_, types))| types.clone()));
        let statistics = InputStatistics::of(inputs, &all_types, threads);
        for (name, (tensor, types)) in users {
            if !statistics.has_feedback() {
                (self.without_feedback.lock().expect("no holder panics")).insert(name.to_string());
            }
            let encoder = MatrixEncoder::new(self.pass.with_threads(threads), name, &statistics);
            encoder.encode_as(types, |ty, first_row, blocks| {
                self.writer
                    .put(*tensor, ty, encoder.position(first_row), blocks)
            })?;
        }
        Ok(())
    }

    pub fn into_without_feedback(self) -> BTreeSet<String> {
        self.without_feedback
            .into_inner()
            .expect("no holder panics")
    }
}
