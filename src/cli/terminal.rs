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
            let json = serde_json::to_string_pretty(value)?;
            writeln!(out, "{}", defused_json(&json))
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
    escaped(text, |character| character.escape_default().to_string())
}

/// The same JSON value. serde_json itself escapes only the controls below U+0020.
pub fn defused_json(json: &str) -> String {
    escaped(json, |character| format!("\\u{:04x}", u32::from(character)))
}

fn escaped(text: &str, escape: impl Fn(char) -> String) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        match steers_the_terminal(character) {
            true => safe += &escape(character),
            false => safe.push(character),
        }
    }
    safe
}

fn steers_the_terminal(character: char) -> bool {
    match character {
        '\n' | '\t' => false,
        // Unicode's Bidi_Control, which reorders the text around it, and the line separators.
        '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
            true
        }
        _ => character.is_control(),
    }
}
