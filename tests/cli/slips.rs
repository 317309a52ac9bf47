//! Slips on the command line are understood or named.
