//! `convert archs`.

use clap::Args;

use super::options::LibraryOption;
use super::terminal::Terminal;
use crate::arch::Family;
use crate::error::Result;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    library: LibraryOption,
    /// Print every class and model type, as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: Arguments, terminal: &Terminal) -> Result<()> {
    let families = arguments.library.open()?.families()?;
    if arguments.json {
        return terminal.print_json(&families);
    }
    let (projectors, text): (Vec<_>, Vec<_>) = families.iter().partition(|it| it.is_projector());
    let mut lines = vec![row("FILE", "IN LLAMA.CPP", "CLASSES")];
    lines.extend(text.into_iter().flat_map(family_lines));
    lines.extend([String::new(), row("PROJECTOR", "IN LLAMA.CPP", "CLASSES")]);
    lines.extend(projectors.into_iter().flat_map(family_lines));
    lines.push("\nEach file is proven against transformers, unless it is marked.".into());
    terminal.print_wrapped(&lines.join("\n"))
}

fn row(name: &str, runs_as: &str, class: &str) -> String {
    format!("{name:19} {runs_as:17} {class}").trim_end().into()
}

fn family_lines(family: &Family) -> Vec<String> {
    let name = family.name.rsplit('/').next().unwrap_or_default();
    let runs_as = match family.is_projector() {
        true => &family.projector_types[..],
        false => family.architecture.as_slice(),
    };
    let line = |index: usize| {
        let [runs_as, class] =
            [runs_as, &family.classes].map(|column| column.get(index).map_or("", String::as_str));
        row(if index == 0 { name } else { "" }, runs_as, class)
    };
    let height = runs_as.len().max(family.classes.len()).max(1);
    let reasons = (family.unproven.iter()).map(|reason| format!("  not proven: {reason}"));
    (0..height).map(line).chain(reasons).collect()
}
