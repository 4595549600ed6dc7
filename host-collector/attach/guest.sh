# shellcheck shell=sh disable=SC2086 # the unquoted variables hold the fixed paths below
# What `vmperf attach` and `vmperf detach` run in a guest, as root, through qemu-guest-agent. It needs only POSIX sh.
#
#   inspect | prepare KIND | log KIND | remove KIND
#   install transient SHA256 [OPTION-OF-SYSTEMD-RUN...]
#   install persistent SHA256 UNIT-TEXT now|later
#
# KIND is transient or persistent. guest_install.h has the same paths.
set -eu
export PATH=/usr/sbin:/usr/bin:/sbin:/bin:/run/current-system/sw/bin:"$PATH" LC_ALL=C
umask 077
units=/etc/systemd/system

use() {
    kind=$1
    case $kind in
    transient) folder=/run/vmperf-attach unit=vmperf-attach.service ;;
    persistent) folder=/var/lib/vmperf-attach unit=vmperf-attach-persistent.service ;;
    esac
    agent=$folder/vmperf-agent
}

has_systemd() {
    [ -d /run/systemd/system ]
}

# Prints "own PID" or "other PID" for each agent that serves vsock.
find_agents() {
    grep -lsx vmperf-agent /proc/[0-9]*/comm | while read -r file; do
        process=${file%/comm}
        case $(tr '\0' ' ' <"$process/cmdline") in
        /run/vmperf-attach/*serve* | /var/lib/vmperf-attach/*serve*) echo "own ${process#/proc/}" ;;
        *--fd* | *unix:*) ;;
        *" serve "*) echo "other ${process#/proc/}" ;;
        esac
    done
}

inspect() {
    names=$(uname -sm)
    read -r release </proc/sys/kernel/osrelease 2>/dev/null && echo "release $release"
    # The domain for guest-run-as-unconfined and the like has another name.
    ! grep -qs :virt_qemu_ga_t: /proc/self/attr/current || grep -qsx 0 /sys/fs/selinux/enforce || echo confined
    echo "system ${names%% *}"
    echo "machine ${names##* }"
    [ ! -w /etc/passwd ] && [ ! -w /run ] || echo root
    ! has_systemd || systemctl --version | { read -r _ version _ || true; echo "systemd $version"; }
    for tool in gzip sha256sum mount; do
        command -v $tool >/dev/null || echo "missing $tool"
    done
    use transient
    [ ! -e $folder ] || echo transient-files
    use persistent
    [ ! -e $folder ] && [ ! -e $units/$unit ] || echo persistent-files
    [ ! -e $units/multi-user.target.wants/$unit ] || [ ! -x $agent ] || echo enabled
    find_agents | while read -r whose _; do echo "$whose-agent"; done
}

# qemu-guest-agent creates files that anyone may write, so the folder keeps other users out. /run is usually noexec; a
# tmpfs of our own is not, leaves the guest's disks alone, and goes at a reboot.
prepare() {
    use "$1"
    mkdir $folder
    [ "$kind" = persistent ] || mount -t tmpfs -o mode=700,nosuid,nodev,size=128m vmperf-attach $folder
}

install() {
    use "$1"
    gzip -d $agent.gz
    sum=$(sha256sum <$agent)
    if [ "${sum%% *}" != "$2" ]; then
        echo "the copy of vmperf-agent has the wrong SHA-256" >&2
        exit 1
    fi
    chmod 755 $agent
    # udev loads the driver too, but not every guest has udev.
    [ -d /sys/module/vmw_vsock_virtio_transport ] || modprobe vmw_vsock_virtio_transport 2>/dev/null || true
}

start_transient() {
    if has_systemd; then
        systemd-run --quiet --collect --unit=$unit --description="vmperf agent, started by vmperf attach" "$@" $agent serve
    else
        trap '' HUP
        $agent serve </dev/null >$folder/log 2>&1 &
    fi
}

start_persistent() {
    (umask 022 && printf %s "$1" >$units/$unit)
    systemctl --quiet --no-reload enable $unit
    [ "$2" = later ] || systemctl start $unit
}

log() {
    use "$1"
    if has_systemd; then journalctl --quiet --output=cat --lines=2 _SYSTEMD_UNIT=$unit; else tail -n 2 $folder/log; fi >&2
}

remove() {
    use "$1"
    # First, so that a start that is still under way fails.
    rm -f $agent $agent.gz
    if has_systemd; then
        systemctl stop $unit 2>/dev/null || ! systemctl --quiet is-active $unit
    else
        find_agents | while read -r whose pid; do [ "$whose" != own ] || kill "$pid"; done
    fi
    if [ "$kind" = persistent ] && [ -e $units/$unit ]; then
        rm -f $units/multi-user.target.wants/$unit $units/$unit
        ! has_systemd || { systemctl reset-failed $unit 2>/dev/null || true; systemctl daemon-reload; }
    fi
    # Lazily, because qemu-guest-agent may still hold a file from a run that was killed.
    ! grep -q " $folder " /proc/mounts || umount -l $folder
    rm -f $folder/log
    [ ! -e $folder ] || rmdir $folder
}

case $1 in
inspect | prepare | log | remove) "$@" ;;
install)
    install "$2" "$3"
    shift 3
    "start_$kind" "$@"
    ;;
esac
