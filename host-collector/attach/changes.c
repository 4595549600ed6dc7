#include "attach/changes.h"

#include <errno.h>
#include <stdio.h>

#include "attach/guest_install.h"
#include "attach/vsock_device.h"
#include "base/log.h"

bool changes_are_empty(const struct changes *changes)
{
    return !memchr(changes->has, true, sizeof changes->has);
}

const char *change_describe(enum change change)
{
    static const char *const descriptions[CHANGE_COUNT] = {
        [CHANGE_PERSISTENT_AGENT] =
            "the agent in the guest's /var/lib/vmperf-attach, with vmperf-attach-persistent.service",
        [CHANGE_TRANSIENT_AGENT] = "the agent in the guest's /run/vmperf-attach",
        [CHANGE_DEFINED_DEVICE] = ("the vsock device " DOMAIN_OWN_VSOCK_ALIAS " in the VM's definition"),
        [CHANGE_LIVE_DEVICE] = ("the running VM's vsock device " DOMAIN_OWN_VSOCK_ALIAS),
    };
    return descriptions[change];
}

static int remove_change(struct libvirt *libvirt, enum change change, struct error *error)
{
    if (change == CHANGE_DEFINED_DEVICE)
        return vsock_device_undefine(libvirt, error);
    if (change == CHANGE_LIVE_DEVICE)
        return vsock_device_unplug(libvirt, error);
    return guest_install_remove(
        libvirt, change == CHANGE_PERSISTENT_AGENT ? &install_persistent : &install_transient, error);
}

bool changes_remove(struct libvirt *libvirt, const struct changes *changes)
{
    bool is_clean = true;
    for (enum change change = 0; change < CHANGE_COUNT; change++) {
        if (!changes->has[change])
            continue;
        printf("Removing %s\n", change_describe(change));
        fflush(stdout);
        struct error error;
        bool ends_with_vm = change == CHANGE_TRANSIENT_AGENT || change == CHANGE_LIVE_DEVICE;
        if (remove_change(libvirt, change, &error) == 0 || (error.code == ESRCH && ends_with_vm))
            continue;
        log_message("%s: this may be left: %s (%s)", libvirt->vm.identity.name, change_describe(change),
                    error.text);
        is_clean = false;
    }
    if (!is_clean)
        log_message("to remove what is left, run this while the VM is running: vmperf detach %s",
                    libvirt->vm_word);
    return is_clean;
}
