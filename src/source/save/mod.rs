//! Undoes what trainers and exporters do to a model when they save it, so that the architecture
//! files need to know only the form that transformers writes.

pub mod class;
