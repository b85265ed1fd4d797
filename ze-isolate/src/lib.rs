//! Runs Intel's GPU driver in a supervised worker process, so that its crashes become errors.
