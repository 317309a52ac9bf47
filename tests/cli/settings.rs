//! Settings of an unusual type or spelling in `config.json`.
