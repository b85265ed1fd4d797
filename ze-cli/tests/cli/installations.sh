# Runs a command on a changed copy of the system's library folder. `installations.rs` starts this in
# a private mount namespace. The first argument is the change, as shell commands that run in the copy.
set -e
libraries=/usr/lib/x86_64-linux-gnu change=$1
shift
mkdir real copy
mount --bind $libraries real
ln -s "$PWD"/real/* copy
(cd copy && eval "$change")
mount --bind copy $libraries
exec "$@"
