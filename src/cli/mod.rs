//! Arguments and display. This is the only code that prints.

use std::process::ExitCode;

/// Runs the program on the process's arguments.
pub fn run_command_line() -> ExitCode {
    ExitCode::FAILURE
}
