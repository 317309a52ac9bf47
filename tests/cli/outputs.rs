//! Existing files, stale parts and runs that write at the same time.
