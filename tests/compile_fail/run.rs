//! Each program in `cases/` must fail to compile, with the errors in the `.stderr` file beside it.
//!
//! After a change to a case or a message: `TRYBUILD=overwrite cargo test -p ze-compile-fail`.

use std::io::{self, Write};
use std::process::Command;

/// The compiler whose wording the `.stderr` files hold.
const COMPILER: &str = concat!("rustc ", env!("CARGO_PKG_RUST_VERSION"), ".");

#[test]
fn misuse_does_not_compile() -> io::Result<()> {
    let version = Command::new("rustc").arg("--version").output()?.stdout;
    if !version.starts_with(COMPILER.as_bytes()) && std::env::var_os("CI").is_none() {
        return writeln!(
            io::stderr(),
            "skipped the compile-fail tests: they expect the messages of {COMPILER}x"
        );
    }
    trybuild::TestCases::new().compile_fail("cases/*.rs");
    Ok(())
}
