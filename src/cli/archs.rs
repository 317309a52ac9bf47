//! `convert archs`.

use clap::Args;

use super::options::LibraryOption;
use super::terminal::Terminal;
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
    let row = |name: &str, runs_as: &str, class: &str| format!("{name:19} {runs_as:15} {class}");
    let mut lines = vec![row("FILE", "IN LLAMA.CPP", "CLASSES")];
    for family in &families {
        let mut classes = family.classes.iter();
        let first = classes.next().map_or("", String::as_str);
        lines.push(row(
            &family.name,
            family.architecture.as_deref().unwrap_or_default(),
            first,
        ));
        lines.extend(classes.map(|class| row("", "", class)));
        lines.extend(
            family
                .unproven
                .iter()
                .map(|reason| format!("  not proven: {reason}")),
        );
    }
    terminal.print_wrapped(&lines.join("\n"))
}
