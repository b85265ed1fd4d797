//! Runs a command in a private mount namespace, where other libraries replace the system's.
//!
//! The current driver needs a newer C library, and so a newer dynamic linker. A search path can't
//! provide that to a program that re-executes itself, as a worker does, and it can't hide a
//! library.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::LIBRARIES;
use crate::process::Run;
use crate::report::Unavailable;
use crate::tools;

/// The shell script that sets up the mounts. In overlayfs, a device file numbered 0, 0 (a whiteout)
/// hides the file of that name in the lower layers. The whiteouts are created in a tmpfs, because a
/// container's own file system refuses them. Any real GPU is hidden too.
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

/// A command for `program` that sees the libraries under `root` on top of the system's, except for
/// those in `hidden`.
pub fn command(root: &Path, hidden: Option<&str>, program: &OsStr) -> Result<Command> {
    let unshare = namespace_flags()?;
    let wrap = |program: &OsStr| {
        let mut command = Command::new("unshare");
        command
            .args(&unshare)
            .args(["sh", "-c", SCRIPT, "sh"])
            .arg(root)
            .args([LIBRARIES, hidden.unwrap_or_default()])
            .arg(program);
        command
    };
    // Try the mounts first, to distinguish a machine that forbids them from a program that fails.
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
