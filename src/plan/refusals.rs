//! Tensors that GGUF cannot hold, or that cannot be given the type that was chosen.

use super::types::Choice;
use crate::error::{Error, Problems, Result};
use crate::gguf::{MAX_NAME_BYTES, MAX_RANK, MAX_ROW_LEN, MAX_TENSORS};
use crate::model::{Model, ModelTensor};
use crate::quant;

pub fn refuse_unstorable(model: &Model) -> Result<()> {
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

pub fn refuse_unconvertible(
    model: &Model,
    choices: &[Choice],
    allow_requantize: bool,
) -> Result<()> {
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
