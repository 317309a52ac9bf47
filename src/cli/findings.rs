//! Shows what the checks found.

use crate::verify::{Finding, Outcome};

pub fn finding_line(finding: &Finding) -> String {
    let outcome = match finding.outcome {
        Outcome::Passed => "passed",
        Outcome::Warned => "warning",
        Outcome::Failed => "FAILED",
        Outcome::NotChecked => "not checked",
    };
    format!("{outcome:11}  {}: {}", finding.check, finding.detail)
}

/// In brief. Warnings and failures have been reported already.
pub fn check_lines(findings: &[Finding]) -> Vec<String> {
    let mut lines = Vec::new();
    let mut passed = Vec::new();
    for finding in findings {
        if finding.outcome == Outcome::NotChecked {
            lines.push(format!("{} not checked: {}", finding.check, finding.detail));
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
