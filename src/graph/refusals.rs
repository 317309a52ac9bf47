//! The reasons why a model cannot be run: it is damaged, or it is of a kind that has no graph.

use crate::error::Error;

pub fn misfit(label: &str, cause: String) -> Error {
    let remedy = "Run `convert verify` on the file, and convert the model again.";
    Error::invalid(label, cause, remedy)
}

pub fn not_finite(label: &str, place: &str) -> Error {
    Error::invalid(
        label,
        format!("running it gives NaN or infinity in {place}"),
        "The weights are damaged. Download them again, or use an earlier checkpoint.",
    )
}

pub fn unsupported(label: &str, what: &str) -> Error {
    Error::invalid(
        label,
        format!("the built-in forward pass does not cover {what}"),
        "Run the model in llama.cpp. To quantize it well, make an importance matrix with llama-imatrix and pass it with --imatrix.",
    )
}
