"""The subcommands of `evalfleet`, one module each, with `main(argv) -> exit code`."""
