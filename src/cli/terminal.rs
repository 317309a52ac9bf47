//! Results go to stdout. Notes and progress go to stderr, with bars only on a terminal.

use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::Mutex;

use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

use crate::error::{Error, Result};
use crate::report::Reporter;

const BAR: &str = "{msg:.24} {wide_bar} {bytes}/{total_bytes}, {bytes_per_sec}, {eta} left";
const STEP_BAR: &str = "{msg:.24} {wide_bar} {percent}%, {eta} left";

#[derive(Default)]
pub struct Terminal {
    bar: Mutex<Option<ProgressBar>>,
}

impl Terminal {
    /// Prints the next part of a result at once.
    pub fn print_part(&self, text: &str) -> Result<()> {
        write_out(|out| write!(out, "{}", defused(text)))
    }

    /// Prints a result, and a line end after it.
    pub fn print(&self, text: &str) -> Result<()> {
        write_out(|out| writeln!(out, "{}", defused(text)))
    }

    pub fn print_json(&self, value: &impl Serialize) -> Result<()> {
        write_out(|out| {
            serde_json::to_writer_pretty(&mut *out, value)?;
            writeln!(out)
        })
    }

    pub fn error(&self, error: &Error) {
        self.finish();
        self.say("error", &error.to_string());
    }

    fn say(&self, kind: &str, message: &str) {
        // There is nowhere to report that stderr is closed.
        let write = || drop(writeln!(io::stderr(), "{kind}: {}", defused(message)));
        match &*self.bar() {
            Some(bar) => bar.suspend(write),
            None => write(),
        }
    }

    fn bar(&self) -> std::sync::MutexGuard<'_, Option<ProgressBar>> {
        self.bar.lock().expect("no holder panics")
    }
}

impl Reporter for Terminal {
    fn note(&self, message: &str) {
        self.say("note", message);
    }

    fn warn(&self, message: &str) {
        self.say("warning", message);
    }

    fn start(&self, label: &str, total_bytes: u64) {
        let style = ProgressStyle::with_template(BAR).expect("the template is valid");
        let bar = ProgressBar::new(total_bytes).with_style(style);
        *self.bar() = Some(bar.with_message(defused(label)));
    }

    fn start_steps(&self, label: &str, total_steps: u64) {
        let style = ProgressStyle::with_template(STEP_BAR).expect("the template is valid");
        let bar = ProgressBar::new(total_steps).with_style(style);
        *self.bar() = Some(bar.with_message(defused(label)));
    }

    fn advance(&self, bytes: u64) {
        self.bar().iter().for_each(|bar| bar.inc(bytes));
    }

    fn finish(&self) {
        self.bar()
            .take()
            .iter()
            .for_each(ProgressBar::finish_and_clear);
    }
}

/// Writes to stdout. A reader that has stopped, such as `head`, is no failure.
pub fn write_out(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.map_err(Error::io(Path::new("standard output"), "write")),
    }
}

/// Names and values come from strangers' files, and must not steer the terminal.
fn defused(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\n' | '\t' => safe.push(character),
            _ if character.is_control() => safe.extend(character.escape_default()),
            _ => safe.push(character),
        }
    }
    safe
}
