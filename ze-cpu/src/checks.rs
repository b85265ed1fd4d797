//! The optional checks, which find mistakes that don't stop a kernel on a GPU.

use std::str::FromStr;

/// Which of the optional checks are on. Each field has the name that `ZE_CPU_CHECKS` uses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Checks {
    /// Conflicting accesses to local or global memory that nothing orders.
    pub races: bool,
    /// Uninitialised values that reach an address, a branch, global memory or `printf`.
    pub uninitialised: bool,
    /// Asynchronous copies that the work items disagree on, don't wait for, or interfere with.
    pub async_copies: bool,
    /// Work items that reach a barrier in different iterations of a loop.
    pub barriers: bool,
}

impl Checks {
    pub fn any(self) -> bool {
        self != Self::default()
    }
}

/// Reads names separated by commas, in order. `all` stands for every name, and a leading `-` turns
/// a check off again.
impl FromStr for Checks {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut checks = Self::default();
        for item in text.split(',').map(str::trim).filter(|it| !it.is_empty()) {
            let Self {
                races,
                uninitialised,
                async_copies,
                barriers,
            } = &mut checks;
            let switches = match item.strip_prefix('-').unwrap_or(item) {
                "all" => vec![races, uninitialised, async_copies, barriers],
                "races" => vec![races],
                "uninitialised" | "uninitialized" => vec![uninitialised],
                "async_copies" => vec![async_copies],
                "barriers" => vec![barriers],
                other => {
                    return Err(format!(
                        "`{other}` is not a check\n  help: expected `all` or any of races, \
                         uninitialised, async_copies, barriers, separated by commas; `-NAME` turns \
                         one off again"
                    ));
                }
            };
            for switch in switches {
                *switch = !item.starts_with('-');
            }
        }
        Ok(checks)
    }
}
