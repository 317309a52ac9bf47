//! A run in the background, for tests that interrupt it.

use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use super::Workspace;

/// Ends with the test, even with one that fails.
pub struct Running(pub Child);

impl Running {
    pub fn start(workspace: &Workspace, line: &str) -> Self {
        let mut command = workspace.command();
        command
            .args(line.split_whitespace())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        Self(command.spawn().unwrap())
    }

    /// Returns once the condition holds, or the run has ended.
    pub fn until(workspace: &Workspace, line: &str, condition: impl Fn() -> bool) -> Self {
        let mut running = Self::start(workspace, line);
        while running.0.try_wait().unwrap().is_none() && !condition() {
            sleep(Duration::from_micros(200));
        }
        running
    }

    pub fn send(&self, signal: &str) {
        let script = format!("kill -s {signal} {}", self.0.id());
        let status = Command::new("sh").args(["-c", &script]).status();
        assert!(status.unwrap().success());
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}
