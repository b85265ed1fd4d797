//! Shows one command other libraries than the system's, in a private mount namespace.
//!
//! The current driver needs a newer C library, and so a newer dynamic linker. A search path can't
//! give that to a program that starts itself afresh, as a worker does, and can't hide a library.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::LIBRARIES;
use crate::process::Run;
use crate::report::Unavailable;
use crate::tools;

/// A device numbered 0, 0 hides the file of that name in the layers below it. It is made in a
/// tmpfs, since a container's own file system refuses one. Any real GPU is hidden too.
const SCRIPT: &str = r#"
set -e
root=$1 libraries=$2 hidden=$3
shift 3
mount -t tmpfs tmpfs "$root/etc"
[ -z "$hidden" ] || mknod "$root/etc/$hidden" c 0 0
[ ! -d /dev/dri ] || mount -t tmpfs tmpfs /dev/dri
(cd "$root" && mount -t overlay overlay -o "lowerdir=etc:$libraries:/$libraries" "/$libraries")
exec "$@"
"#;

/// A command for `program` that sees the libraries under `root` over the system's, less `hidden`.
pub fn command(root: &Path, hidden: Option<&str>, program: &OsStr) -> Result<Command> {
    let unshare = namespace_flags()?;
    let wrap = |program: &OsStr| {
        let mut command = Command::new("unshare");
        command
            .args(&unshare)
            .args(["sh", "-c", SCRIPT, "sh"])
            .arg(root);
        command
            .args([LIBRARIES, hidden.unwrap_or_default()])
            .arg(program);
        command
    };
    // A trial tells a machine that forbids this from a program that fails.
    wrap("true".as_ref()).run().map_err(|_| forbidden())?;
    Ok(wrap(program))
}

/// The flags with which `unshare` gives this user a private mount namespace.
pub fn namespace_flags() -> Result<Vec<&'static str>> {
    let mut flags = vec!["--mount"];
    if !tools::is_root() {
        flags.push("--map-root-user");
    }
    let trial = Command::new("unshare").args(&flags).arg("true").run();
    trial.map_err(|_| forbidden())?;
    Ok(flags)
}

fn forbidden() -> Unavailable {
    Unavailable {
        what: "cannot mount file systems in a private namespace".into(),
        help: "run as root or allow user namespaces; a container needs CAP_SYS_ADMIN".into(),
    }
}
