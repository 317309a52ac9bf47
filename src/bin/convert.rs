//! The `convert` command.

fn main() -> std::process::ExitCode {
    hf2gguf::run_command_line()
}
