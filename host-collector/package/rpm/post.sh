# shellcheck shell=sh
# $1 is 1 at the first installation, and 2 at an upgrade.
if [ "$1" = 1 ]; then
    systemctl --quiet enable @unit@.service || true
fi
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
    if [ "$1" = 1 ]; then systemctl start @unit@.service; else systemctl try-restart @unit@.service; fi || true
fi
