# shellcheck shell=sh
# $1 is 0 at a removal, and 1 at an upgrade.
if [ "$1" = 0 ]; then
    systemctl --quiet disable @unit@.service || true
    [ ! -d /run/systemd/system ] || systemctl stop @unit@.service || true
fi
