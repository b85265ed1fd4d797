#!/usr/bin/env bash
# Stands in for rustdoc under `cargo test --doc`, and writes the crate's JSON into $JSON_FOLDER.
#
# `cargo doc` can't use a build's dependencies, and would take minutes to check CubeCL again.
set -euo pipefail
kept=()
while (($#)); do
    case "$1" in
        --test) ;;
        --test-run-directory) shift ;;
        *) kept+=("$1") ;;
    esac
    shift
done
RUSTC_BOOTSTRAP=1 exec rustdoc "${kept[@]}" -Z unstable-options --output-format json --out-dir "$JSON_FOLDER"
