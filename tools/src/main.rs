//! The command is a library only so that the fuzzer can reach its readers.

fn main() -> std::process::ExitCode {
    keyweld_cli::main()
}
