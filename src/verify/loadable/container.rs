//! What ggml refuses in a container that our own reader accepts.

use crate::gguf::{GgufFile, MAX_NAME_BYTES};
use crate::quant::TensorType;
use crate::source::GgufModel;
use crate::verify::{Finding, Objections, Outcome, findings};

/// Gives no finding for a sound file.
pub fn check_container(model: &GgufModel) -> Vec<Finding> {
    let mut objections = Objections::default();
    objections.add(
        Outcome::Failed,
        "llama.cpp needs the tensors' data in their order and without gaps, which ends at",
        &Vec::from_iter(model.parts().iter().filter_map(first_out_of_line)),
    );
    let names = model.tensor_infos().map(|tensor| &tensor.name);
    objections.add(
        Outcome::Failed,
        &format!("llama.cpp reads no name of more than {MAX_NAME_BYTES} bytes:"),
        &Vec::from_iter(names.filter(|name| name.len() > MAX_NAME_BYTES)),
    );
    let narrow_norms = model.tensor_infos().filter(|tensor| {
        let is_norm = tensor.name.starts_with("blk.") && tensor.name.ends_with("_norm.weight");
        is_norm && tensor.ty != TensorType::F32
    });
    objections.add(
        Outcome::Failed,
        "llama.cpp needs norms in F32:",
        &Vec::from_iter(narrow_norms.map(|tensor| format!("{} is {}", tensor.name, tensor.ty))),
    );
    findings("container", objections.0)
}

fn first_out_of_line(file: &GgufFile) -> Option<&str> {
    let mut next = file.data_start;
    let stray = file.tensors.iter().find(|tensor| {
        let expected = next;
        next = (tensor.offset + tensor.byte_len()).next_multiple_of(file.metadata.alignment());
        tensor.offset != expected
    });
    stray.map(|tensor| &*tensor.name)
}
