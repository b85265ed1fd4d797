//! The behaviours of Intel's driver that `ZE_CPU_QUIRKS` asks this driver to imitate.

use std::str::FromStr;

macro_rules! quirks {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// Which quirks are turned on. Each field has the name that the variable uses.
        #[derive(Clone, Copy, Debug, Default)]
        pub(crate) struct Quirks {
            $($(#[$doc])* pub $name: bool,)*
        }

        impl Quirks {
            fn switches(&mut self) -> Vec<(&'static str, &mut bool)> {
                vec![$((stringify!($name), &mut self.$name)),*]
            }
        }
    };
}

quirks! {
    /// All queues and immediate lists of an engine share one first-in, first-out queue.
    shared_queue,
    /// Destroying an immediate list waits for all the work on its engine.
    destroy_waits_for_engine,
    /// An event that an in-order immediate list signals becomes counter-based.
    counter_based_events,
    /// Appending a small copy between host and device first waits for the list.
    small_copies_block,
    /// A region copy on the copy engine ignores a pointer's offset into its allocation.
    region_copy_drops_offset,
    /// Only a long wait or `zeDeviceGetStatus` reports a lost context.
    silent_hang,
    /// Once a context is lost, its devices accept no more work from any context.
    device_stays_lost,
    /// The output of `printf` appears only in the calls in which Intel's driver flushes it.
    buffered_printf,
}

/// Reads names separated by commas, in order. `all` stands for every name, and a leading `-` turns
/// a quirk off again.
impl FromStr for Quirks {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut quirks = Self::default();
        for item in text.split(',').map(str::trim).filter(|it| !it.is_empty()) {
            let wanted = item.strip_prefix('-').unwrap_or(item);
            let (names, switches): (Vec<_>, Vec<_>) = quirks.switches().into_iter().unzip();
            if wanted != "all" && !names.contains(&wanted) {
                let names = names.join(", ");
                return Err(format!(
                    "`{wanted}` is not a quirk\n  help: expected `all` or any of {names}, \
                     separated by commas; `-NAME` turns one off again"
                ));
            }
            for (name, switch) in names.into_iter().zip(switches) {
                if wanted == "all" || wanted == name {
                    *switch = !item.starts_with('-');
                }
            }
        }
        Ok(quirks)
    }
}
