#!/bin/sh
# /init of the lab's host and of its guests. The kernel passes role=host or role=guest.
set -e
export PATH=/usr/local/bin:/usr/bin:/bin HOME=/tmp

/bin/busybox --install -s /bin
mount -t devtmpfs dev /dev
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t debugfs debugfs /sys/kernel/debug
mount -t tracefs tracefs /sys/kernel/tracing
mount -t cgroup2 cgroup2 /sys/fs/cgroup
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
# Events on a child cgroup fail with ENOENT until some controller is enabled.
echo +pids >/sys/fs/cgroup/cgroup.subtree_control
hostname "${role:?}"
ip link set lo up

# KVM must not take the first, rough calibration of an x86 host's TSC: its guests' clocks would drift.
[ "$role" != host ] || for _ in $(seq 200); do
    grep -q tsc-early /sys/devices/system/clocksource/clocksource0/current_clocksource || break
    usleep 50000
done

while read -r module; do
    insmod "/lib/modules/$module.ko"
done <"/etc/modules.$role"

# Only now: vCPUs that share a CPU spend most of a boot spinning on one another.
for online in /sys/devices/system/cpu/cpu[1-9]*/online; do
    [ ! -e "$online" ] || echo 1 >"$online"
done

exec lab-runner
