//! The two reasons why a model cannot be run: it is damaged, or it is of a kind that is not covered.

use super::family::FAMILIES;
use crate::error::Error;

pub fn misfit(label: &str, cause: String) -> Error {
    let remedy = "Run `convert verify` on the file, and convert the model again.";
    Error::invalid(label, cause, remedy)
}

pub fn lacking(label: &str, tensor: &str) -> Error {
    misfit(label, format!("it lacks the tensor {tensor}"))
}

pub fn unsupported(label: &str, what: String) -> Error {
    let names = Vec::from_iter(FAMILIES.iter().map(|family| family.name)).join(", ");
    Error::invalid(
        label,
        format!("the built-in forward pass does not cover {what}; it runs {names}"),
        "Run the model in llama.cpp. To quantize it well, make a matrix with llama-imatrix and pass it with --imatrix.",
    )
}
