//! Turns a merge back into factors, under GGUF's names and in GGUF's layout.

use std::collections::HashMap;

use indexmap::IndexMap;

use super::factors::factorize;
use super::merge::Changes;
use crate::error::{Error, Problems, Result, abridged};
use crate::report::Reporter;
use crate::source::{Reader, Storage, Tensor};

const MERGE_INSTEAD: &str = "Leave out --lora-only, to merge the adapter into the model.";
const EMBEDDING: &str = "token_embd.weight";
/// The tensors that llama.cpp applies an adapter to. It loads factors for others, and ignores them.
const ADAPTABLE: &str = "token_embd output attn_q attn_k attn_v attn_qkv attn_output attn_o \
    attn_gate cross_attn_q cross_attn_k cross_attn_v cross_attn_o ffn_gate ffn_up ffn_down \
    ffn_gate_inp ffn_gate_exps ffn_up_exps ffn_down_exps ffn_gate_shexp ffn_up_shexp \
    ffn_down_shexp ffn_gate_inp_shexp ssm_in ssm_out ssm_x ssm_dt ssm_ba ssm_alpha ssm_beta \
    in_proj out_proj";
/// Those among them that it ignores in one architecture.
const UNADAPTABLE: &[(&str, &str)] = &[("deepseek2", "output attn_q attn_k attn_v")];

impl Changes {
    /// `NAME.lora_a` and `NAME.lora_b` for each of `tensors` that the adapter changes. Their
    /// product is the whole change, scale included.
    pub fn factors(
        &self,
        architecture: &str,
        tensors: &IndexMap<String, Tensor>,
        storage: &dyn Storage,
        reporter: &dyn Reporter,
    ) -> Result<IndexMap<String, Tensor>> {
        self.refuse_other_changes(storage)?;
        let updates = self.updates.iter();
        let updates: HashMap<_, _> = updates.map(|u| (u.merged.identity(), u)).collect();
        let mut unused = updates.clone();
        let (mut factors, mut ignored, mut scrambled) = (IndexMap::new(), Vec::new(), Vec::new());
        for (name, tensor) in tensors {
            let leaves = tensor.leaves().into_iter().map(Tensor::identity);
            let used = Vec::from_iter(leaves.filter_map(|leaf| updates.get(&leaf).copied()));
            if used.is_empty() {
                continue;
            }
            for update in &used {
                unused.remove(&update.merged.identity());
            }
            if !is_adaptable(architecture, name) {
                ignored.push(name);
                continue;
            }
            let Some([by_row, by_column]) = factorize(tensor, &used) else {
                scrambled.push(name);
                continue;
            };
            let (a, b) = match name.as_str() {
                // The runtime looks up a token's row in `lora_a`.
                EMBEDDING => (by_row, by_column),
                _ => (by_column.transposed(), by_row),
            };
            factors.insert(format!("{name}.lora_a"), a);
            factors.insert(format!("{name}.lora_b"), b);
        }
        let mut problems = Problems::default();
        for (cause, names) in [
            ("llama.cpp applies no adapter to", ignored),
            ("no pair of factors gives the change to", scrambled),
        ] {
            if !names.is_empty() {
                problems.push(self.refusal(format!("{cause} {}", abridged(names))));
            }
        }
        problems.into_result()?;
        if factors.is_empty() {
            return Err(self.refusal("it has no factors for the model's GGUF tensors".into()));
        }
        if !unused.is_empty() {
            let updates = self.updates.iter();
            let unused = updates.filter(|update| unused.contains_key(&update.merged.identity()));
            reporter.note(&format!(
                "the model's GGUF has no {}, so their factors are left out",
                abridged(unused.map(|update| &update.module))
            ));
        }
        Ok(factors)
    }

    fn refuse_other_changes(&self, storage: &dyn Storage) -> Result<()> {
        let mut kinds = self.beyond_factors.clone();
        for (name, saved, base) in &self.replaced {
            // peft saves an embedding that has factors, though training left it as it was.
            if !Reader::new(storage).are_equal([saved, base], saved.batches())? {
                let kind = "whole weights (modules_to_save, bias or a resized vocabulary)";
                kinds.entry(kind).or_default().push(name.clone());
            }
        }
        let mut problems = Problems::default();
        for (kind, names) in kinds {
            let cause = format!("a GGUF adapter cannot hold {kind}: {}", abridged(names));
            problems.push(self.refusal(cause));
        }
        problems.into_result()
    }

    fn refusal(&self, cause: String) -> Error {
        Error::invalid(&self.label, cause, MERGE_INSTEAD)
    }
}

fn is_adaptable(architecture: &str, name: &str) -> bool {
    let lists = |kinds: &str| {
        let kind = name.strip_suffix(".weight").unwrap_or_default();
        (kinds.split(' ')).any(|listed| kind.rsplit('.').next() == Some(listed))
    };
    lists(ADAPTABLE)
        && !name.starts_with("cls.")
        && !(UNADAPTABLE.iter()).any(|&(of, kinds)| of == architecture && lists(kinds))
}
