//! Files that llama.cpp would not load do not pass the checks.
