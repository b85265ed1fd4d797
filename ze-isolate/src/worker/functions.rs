//! Runs the user's functions.

#![allow(unsafe_code, reason = "turns offsets back into functions")]

use std::any::type_name;
use std::io::Write;
use std::mem::transmute;

use serde::Serialize;
use serde::de::DeserializeOwned;
use ze_safe::__private::{Activity, Operation, Reply, make};
use ze_safe::{Error, Result};

use super::{panics, sender, threads};
use crate::channel::Invocation;
use crate::os::{constructors, executable};

/// The type-erased form of [`trampoline`].
pub type Trampoline = unsafe fn(*const (), &[u8]) -> Result<Vec<u8>>;

/// Decodes the argument, calls `function`, and returns its encoded result.
///
/// # Safety
/// `function` must be a `fn(A) -> R`.
pub unsafe fn trampoline<A, R>(function: *const (), argument: &[u8]) -> Result<Vec<u8>>
where
    A: DeserializeOwned,
    R: Serialize,
{
    // SAFETY: the caller guarantees that this is the function's type.
    let function = unsafe { transmute::<*const (), fn(A) -> R>(function) };
    let argument = postcard::from_bytes(argument).map_err(serialization_error::<A>)?;
    postcard::to_stdvec(&function(argument)).map_err(serialization_error::<R>)
}

/// Runs one of the user's functions, and sends its result to the application.
pub(super) fn run(tag: u64, invocation: &Invocation<'_>) {
    threads::publish_activity(Activity::of(Operation::Raw));
    constructors::run_skipped();
    let trampoline = executable::function_at(invocation.trampoline);
    let function = executable::function_at(invocation.function);
    // SAFETY: the application runs this same file, in which it took the offsets of a function and of
    // the trampoline for that function's type.
    let result = panics::run_user_code(|| unsafe {
        transmute::<*const (), Trampoline>(trampoline)(function, invocation.argument)
    });
    let _ = std::io::stdout().flush();
    let result = result.as_deref().map(Reply::Bytes);
    sender::reply(tag, result.map_err(Clone::clone));
}

/// The error for an argument or result of type `T` that postcard can't encode or decode.
pub fn serialization_error<T>(error: postcard::Error) -> Error {
    make::invalid(
        format!(
            "a `{}` can't be sent to or from a worker: {error}",
            type_name::<T>()
        ),
        "the serialization format is not self-describing, so avoid serde's `untagged`, \
         `flatten` and `skip_serializing_if`, and types such as `serde_json::Value`",
    )
}
