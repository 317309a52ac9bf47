//! The checks that stand between a plan and its files, and what their findings lead to.

use std::fmt::Display;

use crate::arch::Library;
use crate::error::{Error, Problems, Result};
use crate::gguf::{GgufFile, Layout};
use crate::pipeline::PendingFile;
use crate::plan::{Output, OutputFile, Plan};
use crate::report::Reporter;
use crate::source::GgufModel;
use crate::verify::{self, Finding, Outcome};

pub(super) fn check_structure(plan: &Plan, library: &Library) -> Result<Vec<Finding>> {
    let shapes = plan
        .model
        .tensors
        .iter()
        .map(|t| (t.name.as_str(), t.data.shape()));
    verify::check_structure(&plan.model.metadata, &shapes.collect(), library)
}

/// `pending` begins with the output's files, in their order.
pub(super) fn reopen_output(output: &Output, pending: &[PendingFile]) -> Result<GgufModel> {
    let parts = output.files.iter().zip(pending);
    let parts = parts.map(|(planned, file)| reopen(planned, file));
    parts.collect::<Result<_>>().map(GgufModel::from_parts)
}

/// What the reader finds must be what was planned, so that checks of the plan hold for the file.
fn reopen(planned: &OutputFile, pending: &PendingFile) -> Result<GgufFile> {
    let file = GgufFile::open(pending.temporary_path())?;
    let found = Layout::new(&file.metadata, &mut file.tensors.clone());
    if found.header != planned.layout.header || file.tensors != planned.tensors {
        return Err(Error::invalid(
            planned.path.display(),
            "its header differs from what was written",
            "Check the disk, then run again.",
        ));
    }
    Ok(file)
}

/// Reports the warnings, and turns failures into an error about `subject`.
pub(super) fn accept(
    findings: Vec<Finding>,
    subject: &dyn Display,
    reporter: &dyn Reporter,
) -> Result<Vec<Finding>> {
    let mut problems = Problems::default();
    for Finding {
        check,
        outcome,
        detail,
    } in &findings
    {
        match outcome {
            Outcome::Passed | Outcome::NotChecked => {}
            Outcome::Warned => reporter.warn(detail),
            Outcome::Failed => problems.push(Error::invalid(
                subject,
                format!("the {check} check failed: {detail}"),
                "Nothing was written. Correct the cause, or pass --no-verify to get the file as it is.",
            )),
        }
    }
    problems.into_result().map(|()| findings)
}
