//! Results go to stdout. Notes and progress go to stderr, with bars only on a terminal.

use std::io::{self, BufWriter, Write};
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::{Mutex, MutexGuard};

use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use terminal_size::{Width, terminal_size_of};

use super::help::with_program_name;
use crate::error::{Error, Result};
use crate::report::Reporter;

const BAR: &str = "{msg:.24} {wide_bar} {bytes}/{total_bytes}, {bytes_per_sec}, {eta} left";
const STEP_BAR: &str = "{msg:.24} {wide_bar} {percent}%, {eta} left";
const MOST_INDENT: usize = 16;

pub struct Terminal {
    /// No notes, no progress, and no account of files that were written.
    pub is_quiet: bool,
    bar: Mutex<Option<ProgressBar>>,
}

impl Terminal {
    pub fn new(is_quiet: bool) -> Self {
        let bar = Mutex::default();
        Self { is_quiet, bar }
    }

    /// Prints the next part of a result at once. Breaks if the reader has stopped.
    pub fn print_part(&self, text: &str) -> Result<ControlFlow<()>> {
        write_while_read(|out| write!(out, "{}", defused(text)))
    }

    /// Prints a result, and a line end after it.
    pub fn print(&self, text: &str) -> Result<()> {
        write_out(|out| writeln!(out, "{}", defused(text)))
    }

    /// As `print`, for text that is there to be read.
    pub fn print_wrapped(&self, text: &str) -> Result<()> {
        let width = terminal_size_of(io::stdout()).map(|(width, _)| width);
        write_out(|out| writeln!(out, "{}", wrapped(defused(text), width)))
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
        let write = || write_err(&format!("{kind}: {}", with_program_name(message)));
        match &*self.bar() {
            Some(bar) => bar.suspend(write),
            None => write(),
        }
    }

    fn start_bar(&self, template: &str, label: &str, total: u64) {
        if !self.is_quiet {
            let style = ProgressStyle::with_template(template).expect("the template is valid");
            let bar = ProgressBar::new(total).with_style(style);
            *self.bar() = Some(bar.with_message(defused(label)));
        }
    }

    fn bar(&self) -> MutexGuard<'_, Option<ProgressBar>> {
        self.bar.lock().expect("no holder panics")
    }
}

impl Reporter for Terminal {
    fn note(&self, message: &str) {
        if !self.is_quiet {
            self.say("note", message);
        }
    }

    fn warn(&self, message: &str) {
        self.say("warning", message);
    }

    fn start(&self, label: &str, total_bytes: u64) {
        self.start_bar(BAR, label, total_bytes);
    }

    fn start_steps(&self, label: &str, total_steps: u64) {
        self.start_bar(STEP_BAR, label, total_steps);
    }

    fn advance(&self, amount: u64) {
        self.bar().iter().for_each(|bar| bar.inc(amount));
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
    write_while_read(write).map(drop)
}

fn write_while_read(
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<ControlFlow<()>> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Ok(()) => Ok(ControlFlow::Continue(())),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(ControlFlow::Break(())),
        Err(error) => Err(Error::io(Path::new("standard output"), "write")(error)),
    }
}

/// Writes lines to stderr. There is nowhere to report that it is closed.
pub fn write_err(text: &str) {
    let width = terminal_size_of(io::stderr()).map(|(width, _)| width);
    writeln!(io::stderr(), "{}", wrapped(defused(text), width)).ok();
}

/// Breaks long lines at spaces, so that paths and flags stay whole. A file has no width, and gets
/// each message on one line, where `grep` finds it.
fn wrapped(text: String, width: Option<Width>) -> String {
    let Some(Width(width)) = width else {
        return text;
    };
    let fill = |line: &str| {
        // Under the line's second column, if it has one near its start.
        let second_column = line.find("  ").filter(|&at| at < MOST_INDENT);
        let second_column =
            second_column.map_or(0, |at| line.len() - line[at..].trim_start().len());
        let indent = " ".repeat(second_column.clamp(2, MOST_INDENT));
        let options = textwrap::Options::new(width.into())
            .subsequent_indent(&indent)
            .break_words(false)
            .word_splitter(textwrap::WordSplitter::NoHyphenation);
        textwrap::fill(line, options)
    };
    Vec::from_iter(text.split('\n').map(fill)).join("\n")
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_break_at_spaces_and_only_on_a_terminal() {
        let text = "note: pass --allow-requantize or not\npassed   ids: all of them match";
        assert_eq!(wrapped(text.into(), None), text);
        assert_eq!(
            wrapped(text.into(), Some(Width(22))),
            "note: pass\n  --allow-requantize\n  or not\npassed   ids: all of\n         them match"
        );
    }
}
