//! Reads an adapter in llama.cpp's own format, from any converter.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;

use super::factors::{EMBEDDING, Factors};
use super::parts::WRONG_BASE;
use super::recent::Recent;
use super::sum::matrices;
use super::values::Detached;
use crate::error::{Error, Problems, Result};
use crate::gguf::{Metadata, Value, keys};
use crate::source::{GgufModel, Map, Tensor};

const KIND: &str = "adapter.type";
const ALPHA: &str = "adapter.lora.alpha";
const INVOCATION_TOKENS: &str = "adapter.alora.invocation_tokens";
const USE_THE_ORIGINAL: &str = "Give --lora the folder that this file was made from.";

pub struct GgufAdapter {
    pub path: PathBuf,
    file: Arc<GgufModel>,
    scale: f32,
    /// 0 means that the factors need no scale of their own.
    alpha: f32,
}

/// The keys of an adapter whose factors have their scales multiplied in.
pub fn adapter_keys(architecture: &str, name: &str) -> Metadata {
    let mut metadata = Metadata::default();
    metadata.set(keys::ARCHITECTURE, architecture);
    metadata.set(keys::TYPE, "adapter");
    metadata.set(keys::NAME, name);
    metadata.set(KIND, "lora");
    metadata.set(ALPHA, 0f32);
    metadata
}

impl GgufAdapter {
    pub fn open(path: &Path, scale: f32) -> Result<Self> {
        let file = GgufModel::open(path)?;
        let refuse = |cause, remedy| Err(Error::invalid(path.display(), cause, remedy));
        let metadata = file.metadata();
        if metadata.text(keys::TYPE) != Some("adapter") || metadata.text(KIND) != Some("lora") {
            let remedy = "Give --lora an adapter's folder, or a file that --lora-only or \
                          convert_lora_to_gguf.py wrote.";
            return refuse("it is not a LoRA adapter", remedy);
        } else if metadata.get(INVOCATION_TOKENS).is_some() {
            let cause = "it is an activated LoRA, which depends on the input, so no merged model \
                         equals it";
            return refuse(cause, "Run it with llama-server's --lora.");
        } else if file.tensor_infos().next().is_none() {
            return refuse("it holds no tensors", USE_THE_ORIGINAL);
        } else if file.tensor_infos().any(|info| info.shape.contains(&0)) {
            return refuse("it holds an empty tensor", USE_THE_ORIGINAL);
        }
        let alpha = match metadata.get(ALPHA) {
            None => 0.0,
            Some(&Value::F32(alpha)) if alpha.is_finite() => alpha,
            _ => {
                return refuse(
                    "its adapter.lora.alpha is not a finite f32",
                    USE_THE_ORIGINAL,
                );
            }
        };
        Ok(Self {
            path: path.into(),
            file: Arc::new(file),
            scale,
            alpha,
        })
    }

    /// Adds its factors to `factors`, if all of them fit the base model's tensors.
    pub fn read_into(
        &self,
        factors: &mut Factors,
        architecture: &str,
        base: &IndexMap<&str, &Tensor>,
    ) -> Result<()> {
        let refusal = |cause: String, remedy| Error::invalid(self.path.display(), cause, remedy);
        let own = self.file.metadata().architecture().unwrap_or("unnamed");
        if own != architecture {
            let cause =
                format!("its architecture is {own}, but the base model's is {architecture}");
            return Err(refusal(cause, WRONG_BASE));
        }
        let (tensors, recent) = (
            IndexMap::<_, _>::from_iter(self.file.tensors()),
            Recent::default(),
        );
        let mut problems = Problems::default();
        for stored in tensors.keys() {
            let name = stored
                .strip_suffix(".lora_a")
                .or(stored.strip_suffix(".lora_b"));
            let factor = |side| tensors.get(&format!("{}.lora_{side}", name?));
            let (Some(name), Some(a), Some(b)) = (name, factor("a"), factor("b")) else {
                let cause = format!("its tensor {stored} is not one of a pair of factors");
                problems.push(refusal(cause, USE_THE_ORIGINAL));
                continue;
            };
            if stored.ends_with(".lora_b") {
                continue;
            }
            let Some(weight) = base.get(name) else {
                problems.push(refusal(format!("the base model has no {name}"), WRONG_BASE));
                continue;
            };
            let [a, b] = [a, b].map(|it| recent.read_whole(&Detached::wrap(it, &self.file)));
            match self.pair(name, [&a, &b], weight) {
                Some(pair) => factors.push(name, pair),
                None => {
                    let (a, b, weight) = (a.shape(), b.shape(), weight.shape());
                    let cause = format!(
                        "its factors for {name} have the shapes {a:?} and {b:?}, which do not fit \
                         the base model's {weight:?}"
                    );
                    problems.push(refusal(cause, WRONG_BASE));
                }
            }
        }
        problems.into_result()
    }

    fn pair(&self, name: &str, [a, b]: [&Tensor; 2], weight: &Tensor) -> Option<[Tensor; 2]> {
        let ([count, rows, columns], rank) = (matrices(weight), b.row_len());
        let (by_row, by_column) = match name {
            EMBEDDING => (a.clone(), b.clone()),
            _ => {
                let [count, rank, columns] = matrices(a);
                (
                    b.clone(),
                    a.reshape(vec![count, rank, columns]).ok()?.transposed(),
                )
            }
        };
        let outer = &weight.shape()[..weight.shape().len().saturating_sub(2)];
        let fitted = |factor: Tensor, len: u64| {
            let fits = matrices(&factor) == [count, len, rank];
            factor
                .reshape([outer, &[len, rank]].concat())
                .ok()
                .filter(|_| fits)
        };
        let scale = match self.alpha {
            0.0 => self.scale,
            alpha => self.scale * alpha / rank as f32,
        };
        Some([
            fitted(by_row, rows)?.map(Map::Mul(scale)),
            fitted(by_column, columns)?,
        ])
    }
}
