//! The `hf2gguf` command.

fn main() -> std::process::ExitCode {
    hf2gguf::run_command_line()
}
