//! Shows what the checks found.

use super::help::with_program_name;
use crate::verify::{Finding, Outcome};

pub fn finding_line(finding: &Finding) -> String {
    let outcome = match finding.outcome {
        Outcome::Passed => "passed",
        Outcome::Warned => "warning",
        Outcome::Failed => "FAILED",
        Outcome::NotChecked => "not checked",
    };
    let detail = with_program_name(&finding.detail);
    format!("{outcome:11}  {}: {detail}", finding.check)
}

/// In brief. Warnings and failures have been reported already.
pub fn check_lines(findings: &[Finding]) -> Vec<String> {
    let mut lines = Vec::new();
    let mut passed = Vec::new();
    for finding in findings {
        if finding.outcome == Outcome::NotChecked {
            let detail = with_program_name(&finding.detail);
            lines.push(format!("{} not checked: {detail}", finding.check));
        } else if finding.outcome == Outcome::Passed && !passed.contains(&finding.check) {
            passed.push(finding.check);
        }
    }
    if !passed.is_empty() {
        // Four names fit a line of 80 columns.
        let rows = Vec::from_iter(passed.chunks(4).map(|names| names.join(", ")));
        lines.push(format!("checks passed: {}", rows.join(",\n  ")));
    }
    lines
}
