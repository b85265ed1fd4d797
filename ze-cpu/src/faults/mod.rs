//! Fault injection: makes chosen calls and kernels crash, hang or fail.

mod effect;
mod parse;

use std::env;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use parking_lot::RwLock;
use ze_sys::Function;

use self::effect::Effect;
pub(crate) use self::effect::is_exiting;
pub use self::parse::ParseFaultsError;
use crate::error::{Result, print_line};
use crate::os::crash;

/// A set of faults to inject, parsed from the syntax of `ZE_CPU_FAULTS`.
///
/// ```
/// let faults = "zeEventPoolCreate=segv,kernel:saxpy#3=device_lost".parse::<ze_cpu::Faults>();
/// assert!(faults.is_ok());
///
/// let error = "zeInit=crash".parse::<ze_cpu::Faults>().unwrap_err();
/// assert!(error.to_string().starts_with("`crash` is not a kind of fault"));
/// ```
///
/// ```text
#[doc = include_str!("syntax.txt")]
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Faults {
    rules: Vec<Rule>,
    dropped_kernels: Vec<String>,
    small_bar: bool,
    seed: u64,
}

#[derive(Clone, Debug, PartialEq)]
struct Rule {
    /// The rule as the user wrote it, for error messages.
    text: String,
    target: Target,
    when: When,
    effect: Effect,
}

#[derive(Clone, Debug, PartialEq)]
enum Target {
    Call(Function),
    AnyCall,
    Kernel(String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum When {
    Always,
    Nth(u64),
    Probability(f64),
}

/// The faults that are being injected, and how often each rule's target has been used.
struct ActiveFaults {
    faults: Faults,
    uses: Vec<AtomicU64>,
}

static ACTIVE: RwLock<Option<ActiveFaults>> = RwLock::new(None);

/// Whether any fault is set. When none is, a call only reads this flag, and takes no lock.
static HAS_FAULTS: AtomicBool = AtomicBool::new(false);

/// Replaces the faults of the whole process, including those from `ZE_CPU_FAULTS`. The counts for
/// `#N` start again from 1.
pub fn set_faults(faults: Faults) {
    install(&mut ACTIVE.write(), faults);
}

/// Stops injecting faults in this process.
pub fn clear_faults() {
    set_faults(Faults::default());
}

/// Installs the faults from `ZE_CPU_FAULTS`, unless [`set_faults`] was called first.
pub(crate) fn set_initial_faults(faults: Faults) {
    let mut active = ACTIVE.write();
    if active.is_none() {
        install(&mut active, faults);
    }
}

fn install(active: &mut Option<ActiveFaults>, faults: Faults) {
    HAS_FAULTS.store(faults != Faults::default(), Relaxed);
    *active = Some(ActiveFaults {
        uses: faults.rules.iter().map(|_| AtomicU64::new(0)).collect(),
        faults,
    });
}

fn with_active<T: Default>(read: impl FnOnce(&ActiveFaults) -> T) -> T {
    if !HAS_FAULTS.load(Relaxed) {
        return T::default();
    }
    ACTIVE.read().as_ref().map(read).unwrap_or_default()
}

pub(crate) fn at_call(call: Function) -> Result {
    inject(|target| *target == Target::Call(call) || *target == Target::AnyCall)
}

pub(crate) fn in_kernel(name: &str) -> Result {
    inject(|target| matches!(target, Target::Kernel(kernel) if kernel == name))
}

fn inject(is_used: impl Fn(&Target) -> bool) -> Result {
    // An effect may never return, so the effects run after the lock has been released.
    let due: Vec<Rule> = with_active(|ActiveFaults { faults, uses }| {
        let mut due = Vec::new();
        for (index, rule) in faults.rules.iter().enumerate() {
            if is_used(&rule.target) {
                let nth = uses[index].fetch_add(1, Relaxed) + 1;
                if rule.when.includes(nth, [faults.seed, index as u64]) {
                    due.push(rule.clone());
                }
            }
        }
        due
    });
    due.iter().try_for_each(|rule| rule.effect.run(&rule.text))
}

impl When {
    /// Whether the rule fires at the `nth` use of its target. The random choice depends only on the
    /// arguments, and not on other threads or rules, so a seed reproduces it.
    fn includes(self, nth: u64, seeds: [u64; 2]) -> bool {
        match self {
            Self::Always => true,
            Self::Nth(wanted) => nth == wanted,
            Self::Probability(probability) => {
                let mix = |state, seed| fastrand::Rng::with_seed(state ^ seed).u64(..);
                let state = seeds.into_iter().chain([nth]).fold(0, mix);
                fastrand::Rng::with_seed(state).f64() < probability
            }
        }
    }
}

pub(crate) fn drops_kernel(name: &str) -> bool {
    with_active(|active| active.faults.dropped_kernels.iter().any(|it| it == name))
}

pub(crate) fn has_small_bar() -> bool {
    with_active(|active| active.faults.small_bar)
}

pub(crate) fn at_init() {
    if has_small_bar() {
        print_line("WARNING: Small BAR detected for device ffff:00:00.0");
    }
}

/// Intel's driver makes such a copy with the CPU, through a mapping of device memory. With a small
/// BAR, touching that mapping raises SIGBUS.
pub(crate) fn at_immediate_copy_between_host_and_device() {
    let is = |name, value| env::var_os(name).is_some_and(|it| it == value);
    let avoided = || is("NEOReadDebugKeys", "1") && is("ExperimentalCopyThroughLock", "0");
    if has_small_bar() && !avoided() {
        crash::bus();
    }
}
