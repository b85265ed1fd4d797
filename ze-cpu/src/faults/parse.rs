//! Reads the syntax of `ZE_CPU_FAULTS`.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use ze_sys::{Function, ZE_RESULT_SUCCESS, ze_result_t};

use super::{Effect, Faults, Rule, Target, When};

/// The status with which Intel's SPIR-V translator exits.
const DEFAULT_EXIT_STATUS: u8 = 10;

/// A fault rule that can't be parsed. Its message quotes the rule and shows the correct syntax.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParseFaultsError {
    rule: String,
    problem: String,
}

impl fmt::Display for ParseFaultsError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n  in:   {}", self.problem, self.rule)?;
        for (index, line) in include_str!("syntax.txt").lines().enumerate() {
            let label = if index == 0 { "help:" } else { "" };
            write!(f, "\n  {label:5} {line}")?;
        }
        Ok(())
    }
}

impl std::error::Error for ParseFaultsError {}

/// Tells whether the driver implements a function, so that a rule can't name one that it lacks.
type IsImplemented = fn(Function) -> bool;

impl Faults {
    pub(crate) fn parse(
        text: &str,
        is_implemented: IsImplemented,
    ) -> Result<Self, ParseFaultsError> {
        let mut faults = Self::default();
        for rule in text.split(',').map(str::trim).filter(|it| !it.is_empty()) {
            faults
                .add(rule, is_implemented)
                .map_err(|problem| ParseFaultsError {
                    rule: rule.to_owned(),
                    problem,
                })?;
        }
        Ok(faults)
    }

    fn add(&mut self, rule: &str, is_implemented: IsImplemented) -> Result<(), String> {
        if rule == "small_bar" {
            self.small_bar = true;
            return Ok(());
        }
        let (left, right) = rule.split_once('=').ok_or("the rule has no `=`")?;
        let (left, right) = (left.trim(), right.trim());
        if left == "seed" {
            self.seed = number(right, "a seed", |_| true)?;
            return Ok(());
        }
        match (trigger(left)?, right) {
            ((Target::Kernel(name), When::Always), "drop") => self.dropped_kernels.push(name),
            ((Target::Call(call), _), _) if !is_implemented(call) => {
                return Err(format!("ze-cpu does not implement `{call}`"));
            }
            (_, "drop") => return Err("`drop` takes a kernel, with no `#N` or `@P`".into()),
            ((target, when), _) => self.rules.push(Rule {
                text: rule.to_owned(),
                target,
                when,
                effect: effect(right)?,
            }),
        }
        Ok(())
    }
}

fn trigger(text: &str) -> Result<(Target, When), String> {
    let (name, when) = if let Some((name, nth)) = text.split_once('#') {
        (name, When::Nth(number(nth, "a count from 1", |&n| n > 0)?))
    } else if let Some((name, chance)) = text.split_once('@') {
        let in_range = |it: &f64| (0.0..=1.0).contains(it);
        let chance = number(chance, "a probability from 0 to 1", in_range)?;
        (name, When::Probability(chance))
    } else {
        (text, When::Always)
    };
    Ok((target(name)?, when))
}

fn target(name: &str) -> Result<Target, String> {
    match (name.strip_prefix("kernel:"), Function::from_name(name)) {
        _ if name == "*" => Ok(Target::AnyCall),
        (Some(""), _) => Err("`kernel:` needs a name".into()),
        (Some(kernel), _) => Ok(Target::Kernel(kernel.to_owned())),
        (_, Some(call)) => Ok(Target::Call(call)),
        (_, None) => Err(format!("`{name}` is not a Level Zero function")),
    }
}

fn effect(text: &str) -> Result<Effect, String> {
    if let Some(status) = text.strip_prefix("exit:") {
        return number(status, "a status from 0 to 255", |_| true).map(Effect::Exit);
    }
    if let Some(delay) = text.strip_prefix("delay:") {
        let delay = number(delay, "a number of milliseconds", |_| true)?;
        return Ok(Effect::Delay(Duration::from_millis(delay)));
    }
    Ok(match text {
        "segv" => Effect::Segv,
        "bus" => Effect::Bus,
        "ill" => Effect::Ill,
        "fpe" => Effect::Fpe,
        "overflow" => Effect::Overflow,
        "abort" => Effect::Abort,
        "exit" => Effect::Exit(DEFAULT_EXIT_STATUS),
        "hang" => Effect::Hang,
        _ => result_code(text)
            .filter(|&code| code != ZE_RESULT_SUCCESS)
            .map(Effect::Return)
            .ok_or_else(|| format!("`{text}` is not a kind of fault"))?,
    })
}

fn result_code(text: &str) -> Option<ze_result_t> {
    if let Some(digits) = text.strip_prefix("0x") {
        return u32::from_str_radix(digits, 16).ok().map(ze_result_t);
    }
    let name = text.to_ascii_uppercase();
    ["ZE_RESULT_ERROR_", "ZE_RESULT_", ""]
        .into_iter()
        .find_map(|prefix| ze_result_t::from_name(&format!("{prefix}{name}")))
}

fn number<T: FromStr>(text: &str, what: &str, valid: impl Fn(&T) -> bool) -> Result<T, String> {
    let number = text.parse().ok().filter(valid);
    number.ok_or_else(|| format!("`{text}` is not {what}"))
}
