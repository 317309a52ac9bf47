//! Checks of the path and the folder that an output goes to.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use indicatif::HumanBytes;

use super::partial::{self, folder_of};
use crate::error::{Error, Result, abridged};
use crate::gguf::{GgufFile, split};
use crate::report::Reporter;

/// Refuses a GGUF file's destination if replacing it would lose something, or it cannot be made.
pub fn refuse_unsafe_destination(destination: &Path, inputs: &[PathBuf]) -> Result<()> {
    refuse_unusable_destination(destination, inputs)?;
    let has_content = fs::metadata(destination).is_ok_and(|existing| existing.len() > 0);
    // A slip in the order of arguments must not cost someone a checkpoint.
    if has_content && !split::has_gguf_ending(destination) && GgufFile::open(destination).is_err() {
        return Err(Error::invalid(
            destination.display(),
            "it is named as the output, but it exists and is not a GGUF file",
            "Choose another output name. If it is an input, put its flag before it: each file \
             needs a flag of its own.",
        ));
    }
    Ok(())
}

/// The refusal to replace a file of another kind. `what` completes "it exists, and ...".
pub fn occupied(destination: &Path, what: &str) -> Error {
    let remedy = "Choose another output name, or delete it first.";
    Error::invalid(
        destination.display(),
        format!("it exists, and {what}"),
        remedy,
    )
}

/// Refuses a destination of any kind that is an input or no regular file, or that has no folder.
pub fn refuse_unusable_destination(destination: &Path, inputs: &[PathBuf]) -> Result<()> {
    let refuse = |cause: String, remedy| Err(Error::invalid(destination.display(), cause, remedy));
    let Ok(existing) = fs::metadata(destination) else {
        let folder = match (destination.to_string_lossy()).ends_with(std::path::is_separator) {
            true => destination,
            false => folder_of(destination),
        };
        return match folder.is_dir() {
            true => Ok(()),
            false => refuse(
                format!("there is no folder {}", folder.display()),
                "Create it first.",
            ),
        };
    };
    let cause = if !existing.is_file() {
        "it exists, and is not a regular file".into()
    } else if let Some(input) = same_input(destination, inputs) {
        format!("the output would replace the input {}", input.display())
    } else {
        return Ok(());
    };
    refuse(cause, "Choose another output name.")
}

/// Removes what killed runs left for these files, each given with its size, and refuses if they
/// do not fit together. A file that is replaced frees nothing, since it stays until the end.
pub fn make_room<'a>(
    files: impl IntoIterator<Item = (&'a Path, u64)>,
    reporter: &dyn Reporter,
) -> Result<()> {
    let mut folders = BTreeMap::<&Path, (Vec<&Path>, u64)>::new();
    for (path, len) in files {
        let (paths, needed) = folders.entry(folder_of(path)).or_default();
        paths.push(path);
        *needed = needed.saturating_add(len);
    }
    for (folder, (paths, needed)) in folders {
        let removed = partial::remove_leftovers(folder, &paths);
        if !removed.is_empty() {
            let names = abridged(removed.iter().map(|path| path.display()));
            reporter.note(&format!(
                "removed the temporary files of a killed run: {names}"
            ));
        }
        // Some network and virtual file systems give no figures, or zeros.
        let disk = fs4::statvfs(folder)
            .ok()
            .filter(|disk| disk.total_space() > 0);
        if let Some(free) = disk
            .map(|disk| disk.available_space())
            .filter(|&free| free < needed)
        {
            return Err(Error::invalid(
                abridged(paths.iter().map(|path| path.display())),
                format!(
                    "not enough space: {} are needed, and the disk has {} free",
                    HumanBytes(needed),
                    HumanBytes(free)
                ),
                format!(
                    "Free {} more, or use another disk. An earlier output is kept until the new one is complete.",
                    HumanBytes(needed - free)
                ),
            ));
        }
    }
    Ok(())
}

/// Notes files that carry the same model name as these but were not replaced, because they are
/// split differently. `written` is the first file of each output.
pub fn note_stale_files<'a>(
    written: impl IntoIterator<Item = &'a Path>,
    inputs: &[PathBuf],
    reporter: &dyn Reporter,
) {
    for path in written {
        let (whole, count) = split::whole_and_count(path);
        let entries = fs::read_dir(folder_of(path)).into_iter().flatten();
        let neighbours = (entries.flatten()).map(|entry| path.with_file_name(entry.file_name()));
        let mut stale = Vec::from_iter(neighbours.filter(|other| {
            let (other_whole, other_count) = split::whole_and_count(other);
            other_whole == whole && other_count != count && same_input(other, inputs).is_none()
        }));
        stale.sort();
        if !stale.is_empty() {
            reporter.note(&format!(
                "stale files from an earlier run are not part of this output, and can be deleted: {}",
                abridged(stale.iter().map(|path| path.display()))
            ));
        }
    }
}

fn same_input<'a>(path: &Path, inputs: &'a [PathBuf]) -> Option<&'a PathBuf> {
    (inputs.iter()).find(|input| same_file::is_same_file(input, path).unwrap_or(false))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::Silent;

    #[test]
    fn outputs_must_fit_together() {
        let folder = tempfile::tempdir().unwrap();
        let [a, b] = ["a.gguf", "b.gguf"].map(|name| folder.path().join(name));
        let most = fs4::available_space(folder.path()).unwrap() / 4 * 3;
        make_room([(&*a, most)], &Silent).unwrap();
        let refusal = make_room([(&*a, most), (&b, most)], &Silent).unwrap_err();
        assert!(refusal.to_string().contains("b.gguf: not enough space"));
    }
}
