//! Lists the render nodes, which are the device files through which a driver reaches a GPU.

use std::fs;
use std::os::unix::fs::MetadataExt;

use rustix::fs::{Access, AtFlags, CWD, accessat};

use super::{Machine, list, pci};

/// A file such as `/dev/dri/renderD128`.
#[derive(Clone, Debug)]
pub struct RenderNode {
    /// Its path.
    pub path: String,
    /// Whether this process may read and write it.
    pub accessible: bool,
    /// The number of the group that owns it.
    pub gid: u32,
    /// That group's name. In a container it often has none.
    pub group: Option<String>,
}

pub(super) fn render_nodes(machine: &Machine) -> Vec<RenderNode> {
    let is_other_vendor = |name: &str| {
        let vendor = machine.path(format!("/sys/class/drm/{name}/device/vendor"));
        pci::number(&vendor).is_some_and(|vendor| vendor != pci::INTEL)
    };
    list(&machine.path("/dev/dri"))
        .iter()
        .filter(|name| name.starts_with("renderD") && !is_other_vendor(name))
        .filter_map(|name| read(machine, format!("/dev/dri/{name}")))
        .collect()
}

fn read(machine: &Machine, path: String) -> Option<RenderNode> {
    let file = machine.path(&path);
    let gid = fs::metadata(&file).ok()?.gid();
    let access = Access::READ_OK | Access::WRITE_OK;
    Some(RenderNode {
        path,
        accessible: accessat(CWD, &file, access, AtFlags::empty()).is_ok(),
        gid,
        group: group_name(machine, gid),
    })
}

fn group_name(machine: &Machine, gid: u32) -> Option<String> {
    let groups = fs::read_to_string(machine.path("/etc/group")).ok()?;
    groups.lines().find_map(|line| {
        let mut fields = line.split(':');
        let name = fields.next()?;
        (fields.nth(1)?.parse() == Ok(gid)).then(|| name.to_owned())
    })
}
