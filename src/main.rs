fn main() -> std::process::ExitCode {
    mfd::main()
}
