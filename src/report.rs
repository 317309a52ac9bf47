//! How long work speaks to the user without printing.

/// Receives notes and progress, from any thread.
pub trait Reporter: Sync {
    /// Something was decided for the user, and the result is right.
    fn note(&self, message: &str);
    /// The result may not behave as the user expects.
    fn warn(&self, message: &str);
    /// Begins a task of `total_bytes`. One task runs at a time.
    fn start(&self, _label: &str, _total_bytes: u64) {}
    /// Begins a task that is counted in steps of about equal length.
    fn start_steps(&self, _label: &str, _total_steps: u64) {}
    /// By bytes or by steps, as the task began.
    fn advance(&self, _amount: u64) {}
    fn finish(&self) {}
}

/// For a trial of a step that will run again.
pub struct Silent;

impl Reporter for Silent {
    fn note(&self, _: &str) {}
    fn warn(&self, _: &str) {}
}
