//! One file a subcommand: its options, its work and its report.

pub mod build;
pub mod doctor;
pub mod exec;
pub mod info;
pub mod inspect;
pub mod replay;
pub mod run;
pub mod selftest;
