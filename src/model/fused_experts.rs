//! Joins the gate and up matrices of routed experts, so that llama.cpp multiplies by both at once.

use super::component::Component;
use crate::error::{Error, Result};
use crate::source::Tensor;

/// Those in which llama.cpp looks for the joined tensor. It cannot load any other with it.
const ARCHITECTURES: [&str; 8] = [
    "cohere2moe",
    "deepseek2",
    "deepseek2-ocr",
    "gemma4",
    "hy_v3",
    "mistral4",
    "qwen35moe",
    "qwen3next",
];
const GATE: &str = "ffn_gate_exps.weight";
const UP: &str = "ffn_up_exps.weight";
const FUSED: &str = "ffn_gate_up_exps.weight";

/// If `name` is a joined tensor that llama.cpp reads, the names of its two halves.
pub fn expert_halves(architecture: &str, name: &str) -> Option<[String; 2]> {
    let layer = (name.strip_suffix(FUSED)).filter(|_| ARCHITECTURES.contains(&architecture))?;
    Some([GATE, UP].map(|half| format!("{layer}{half}")))
}

impl Component {
    /// Does nothing to a model without such experts.
    pub fn fuse_experts(&mut self, label: &str) -> Result<()> {
        let refuse = |cause| Error::invalid(label, cause, "Leave out --fuse-gate-up-exps.");
        let architecture = self.keys.architecture().unwrap_or_default();
        let layers = self.tensors.keys().filter_map(|it| it.strip_suffix(GATE));
        for name in Vec::from_iter(layers.map(|layer| format!("{layer}{FUSED}"))) {
            let [gate, up] = expert_halves(architecture, &name).ok_or_else(|| {
                refuse(format!(
                    "llama.cpp reads fused experts only in {}, not in {architecture}",
                    ARCHITECTURES.join(", ")
                ))
            })?;
            let up = self.tensors.shift_remove(&up);
            let (place, _, gate) = (self.tensors.shift_remove_full(&gate)).expect("it is listed");
            let halves = Vec::from_iter([gate].into_iter().chain(up));
            let fused = Tensor::concat(halves, 1).map_err(refuse)?;
            self.tensors.shift_insert(place, name, fused);
        }
        Ok(())
    }
}
