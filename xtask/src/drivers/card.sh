# Runs a command on the virtual card. `card.rs` starts this in a private mount namespace, where it
# replaces /dev and /sys with those of a machine that has the card.
set -e
library=$1 folder=$2 module=$3 device=$4
shift 4
address=0000:03:00.0

# Both trees are put together in a tmpfs, which the rest of the system never sees.
mount -t tmpfs tmpfs "$folder/staging"
dev=$folder/staging/dev sys=$folder/staging/sys

# A root port and the card's own two bridges lead to the GPU.
path=devices/pci0000:00/0000:00:01.0/0000:01:00.0/0000:02:01.0/$address
gpu=$sys/$path
mkdir -p "$dev/dri/by-path" "$dev/ze-card" "$gpu/drm/card0" "$gpu/drm/renderD128" \
    "$sys/bus/pci/devices" "$sys/bus/pci/drivers/$module" "$sys/class/drm" "$sys/dev/char" \
    "$sys/module/$module/parameters"

for file in null zero full random urandom tty; do
    : >"$dev/$file"
    mount --bind "/dev/$file" "$dev/$file"
done
for kept in dev/pts dev/shm sys/devices/system sys/fs sys/kernel; do
    mkdir "$folder/staging/$kept"
    [ ! -d "/$kept" ] || mount --rbind "/$kept" "$folder/staging/$kept"
done
ln -s pts/ptmx "$dev/ptmx"
ln -s /proc/self/fd "$dev/fd"
ln -s fd/0 "$dev/stdin"
ln -s fd/1 "$dev/stdout"
ln -s fd/2 "$dev/stderr"

ln -s "$folder/modules" "$dev/ze-card/modules"
ln -s ../renderD128 "$dev/dri/by-path/pci-$address-render"
ln -s "/sys/$path" "$sys/bus/pci/devices/$address"
ln -s "/sys/bus/pci/drivers/$module" "$gpu/driver"
ln -s "../../$path/drm/renderD128" "$sys/dev/char/226:128"
for node in card0 renderD128; do
    ln -s "../../$path/drm/$node" "$sys/class/drm/$node"
    ln -s "../../../$address" "$gpu/drm/$node/device"
done
echo 0x030000 >"$gpu/class"
echo 0x8086 >"$gpu/vendor"
echo "$device" >"$gpu/device"
: >"$dev/kmsg"
: >"$dev/ze-card/stopped"

# The library stands in for the render node, `resource` and `request_timeout_ms`, according to each
# process's own settings.
: >"$dev/dri/renderD128"
{
    bar() { printf '0x%016x 0x%016x 0x%016x\n' "$@"; }
    bar 0xa1000000 0xa1ffffff 0x140204 # registers
    bar 0 0 0
    bar 0x4000000000 0x43ffffffff 0x14220c # device memory
    for _ in $(seq 10); do bar 0 0 0; done
} >"$gpu/resource"
if [ "$module" = i915 ]; then
    : >"$sys/module/i915/parameters/request_timeout_ms"
    chmod 600 "$sys/module/i915/parameters/request_timeout_ms"
    echo 2400 >"$gpu/drm/card0/gt_max_freq_mhz"
else
    mkdir -p "$gpu/tile0/gt0/freq0"
    echo 2850 >"$gpu/tile0/gt0/freq0/max_freq"
fi

mount --rbind "$sys" /sys
mount --rbind "$dev" /dev

status=0
LD_PRELOAD=$library${LD_PRELOAD:+:$LD_PRELOAD} "$@" || status=$?

# The command may have survived the end of one of its processes, and even have expected it.
if [ -s /dev/ze-card/stopped ]; then
    echo "error: the virtual card stopped a process" >&2
    cat /dev/ze-card/stopped >&2
    exit 70
fi
exit $status
