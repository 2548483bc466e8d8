//! The `moorline` command.

fn main() -> std::process::ExitCode {
    moorline::cli::main()
}
