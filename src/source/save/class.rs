//! The class of a model, from what its config says.
