//! Several adapters at once, and adapters on a GGUF base.
