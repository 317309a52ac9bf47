//! The folders that trainers save.
