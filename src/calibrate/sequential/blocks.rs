//! The calibrated tensors of one output, in a file of the checkpoint until the output is written.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::path::PathBuf;

use crate::error::{Error, Result};
use crate::graph::{EMBEDDING, Weights};
use crate::model::Model;
use crate::pipeline::Writer;
use crate::platform;
use crate::quant::{self, TensorType};

pub struct Blocks {
    /// Its index in the plan.
    pub output: usize,
    /// The tensors whose blocks are all there.
    pub finished: BTreeSet<String>,
    /// Of each tensor whose type calibration improves.
    places: HashMap<String, Place>,
    file: File,
    path: PathBuf,
}

#[derive(Clone, Copy)]
struct Place {
    /// In the model.
    index: usize,
    ty: TensorType,
    offset: u64,
}

/// The model as far as it is quantized.
pub struct PartlyQuantized<'a> {
    pub blocks: &'a Blocks,
    pub source: &'a dyn Weights,
    /// The type of an embedding that is not the head too, and so is rounded as it is.
    pub embedding: Option<TensorType>,
}

impl Blocks {
    /// `types` has one for each of the model's tensors.
    pub fn open(path: PathBuf, output: usize, model: &Model, types: &[TensorType]) -> Result<Self> {
        let (mut places, mut offset) = (HashMap::new(), 0);
        for (index, (tensor, &ty)) in model.tensors.iter().zip(types).enumerate() {
            if tensor.is_calibrated_as(ty) {
                places.insert(tensor.name.clone(), Place { index, ty, offset });
                offset += ty.bytes_for(tensor.data.len());
            }
        }
        let mut options = File::options();
        let file = options.read(true).write(true).create(true).open(&path);
        Ok(Self {
            output,
            finished: BTreeSet::new(),
            places,
            file: file.map_err(Error::io(&path, "create"))?,
            path,
        })
    }

    /// `None` if the tensor is finished, or is not to be calibrated.
    pub fn wanted_type(&self, tensor: &str) -> Option<TensorType> {
        let place = self
            .places
            .get(tensor)
            .filter(|_| !self.finished.contains(tensor));
        place.map(|place| place.ty)
    }

    /// Takes the blocks of a tensor's weights from the flat position `start` on.
    pub fn put(&self, tensor: &str, start: u64, blocks: &[u8]) -> Result<()> {
        let Place { ty, offset, .. } = self.places[tensor];
        platform::write_all_at(&self.file, blocks, offset + ty.bytes_for(start))
            .map_err(Error::io(&self.path, "write"))
    }

    pub fn flush(&self) -> Result<()> {
        platform::flush(&self.file).map_err(Error::io(&self.path, "write"))
    }

    pub fn hand_to(&self, writer: &mut Writer) -> Result<()> {
        self.finished.iter().try_for_each(|tensor| {
            let Place { index, offset, .. } = self.places[tensor];
            writer.put(self.output, index, |bytes, at| {
                self.read(bytes, offset + at)
            })
        })
    }

    fn read(&self, bytes: &mut [u8], offset: u64) -> Result<()> {
        platform::read_exact_at(&self.file, bytes, offset).map_err(Error::io(&self.path, "read"))
    }
}

impl Weights for PartlyQuantized<'_> {
    fn shape(&self, name: &str) -> Option<&[u64]> {
        self.source.shape(name)
    }

    fn read(&self, name: &str, start: u64, out: &mut [f32]) -> Result<()> {
        let buffer = |ty: TensorType, len: usize| vec![0; ty.bytes_for(len as u64) as usize];
        let decode = |ty, bytes: &[u8], out: &mut [f32]| {
            quant::decode(ty, bytes, out).expect("what is encoded can be decoded");
        };
        if self.blocks.finished.contains(name) {
            let Place { ty, offset, .. } = self.blocks.places[name];
            let mut bytes = buffer(ty, out.len());
            self.blocks.read(&mut bytes, offset + ty.bytes_for(start))?;
            decode(ty, &bytes, out);
            return Ok(());
        }
        self.source.read(name, start, out)?;
        if let Some(ty) = self.embedding.filter(|_| name == EMBEDDING) {
            let mut bytes = buffer(ty, out.len());
            // A row that cannot be encoded is reported when the file is written.
            if quant::encode(ty, out, out.len(), None, &mut bytes).is_ok() {
                decode(ty, &bytes, out);
            }
        }
        Ok(())
    }
}
