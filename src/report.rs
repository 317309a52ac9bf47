//! How long work speaks to the user without printing.

/// Receives notes and progress, from any thread.
pub trait Reporter: Sync {
    /// Something was decided for the user, and the result is right.
    fn note(&self, message: &str);
    /// The result may not behave as the user expects.
    fn warn(&self, message: &str);
    /// Begins a task of `total_bytes`. One task runs at a time.
    fn start(&self, _label: &str, _total_bytes: u64) {}
    fn advance(&self, _bytes: u64) {}
    fn finish(&self) {}
}

/// For a trial of a step that will run again.
pub struct Silent;

impl Reporter for Silent {
    fn note(&self, _: &str) {}
    fn warn(&self, _: &str) {}
}
