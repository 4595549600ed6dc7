#include "attach/vsock_device.h"

#include <errno.h>

#include "base/clock.h"
#include "base/text.h"

/* A security module that keeps QEMU from the device drops the descriptor that libvirt passes, and says
 * nothing. */
static int explain_lost_descriptor(struct libvirt *libvirt, const struct libvirt_domain *live,
                                   struct error *error)
{
    if (!live->apparmor_profile[0]) {
        libvirt_set_fix(libvirt,
                        "look for the denial with \"ausearch -m avc -ts recent\", and allow QEMU to use "
                        "/dev/vhost-vsock.");
        return error_prefix(error, "a security module probably keeps QEMU from using /dev/vhost-vsock");
    }
    libvirt_set_fix(
        libvirt,
        "vmperf never edits a security policy. These commands allow the device to all of libvirt's VMs, and\n"
        "reload this VM's profile:\n"
        "  mkdir -p /etc/apparmor.d/local/abstractions\n"
        "  echo '/dev/vhost-vsock rw,' >>/etc/apparmor.d/local/abstractions/libvirt-qemu\n"
        "  apparmor_parser -r /etc/apparmor.d/libvirt/libvirt-%s",
        libvirt->vm.identity.uuid);
    return error_prefix(error, "AppArmor keeps the VM's QEMU from using /dev/vhost-vsock");
}

int vsock_device_plug(struct libvirt *libvirt, const struct libvirt_domain *live, struct error *error)
{
    if (libvirt_ask(libvirt, LIBVIRT_ADD_VSOCK_LIVE, NULL, NULL, error) == 0)
        return 0;
    if (error->code == EINTR || error->code == ETIMEDOUT || error->code == ESRCH)
        return error->code == EINTR ? -1 : error_prefix(error, "cannot plug in the vsock device");
    /* libvirt translates its own messages, but not QEMU's, which these two are. */
    if (strstr(error->text, "SCM_RIGHTS"))
        return explain_lost_descriptor(libvirt, live, error);
    if (!live->has_free_pci_slot || strstr(error->text, "does not support hotplugging")) {
        libvirt_set_fix(
            libvirt,
            "unplug a PCI device that the guest does not need, with \"virsh detach-device\". Or "
            "put the device into\n"
            "the VM's definition, where libvirt adds a port for it, and power the VM off and on:\n"
            "  echo \"<vsock model='virtio'><cid auto='yes'/></vsock>\" | virsh attach-device %s "
            "/dev/stdin --config",
            libvirt->domain_word);
        return error_prefix(error, "the VM has no free PCI port for the vsock device");
    }
    if (error->code == ENOTSUP && strstr(error->text, "vsock"))
        libvirt_set_fix(libvirt, "load the host's driver:\n  modprobe vhost_vsock");
    return error_prefix(error, "cannot plug in the vsock device");
}

int vsock_device_unplug(struct libvirt *libvirt, struct error *error)
{
    struct libvirt_domain live;
    uint64_t started_ns = clock_monotonic_ns();
    for (bool has_asked = false; libvirt_read_live(libvirt, &live, error) == 0; has_asked = true) {
        if (!live.vsock_is_own)
            return 0;
        /* The guest may still be handling an earlier request. */
        if (!has_asked && libvirt_ask(libvirt, LIBVIRT_REMOVE_VSOCK_LIVE, NULL, NULL, error) < 0 &&
            !strstr(error->text, "already in the process"))
            return -1;
        if (libvirt_wait(libvirt, started_ns, "the guest's release of the vsock device", error) < 0)
            return -1;
    }
    return -1;
}

int vsock_device_define(struct libvirt *libvirt, struct error *error)
{
    if (libvirt_ask(libvirt, LIBVIRT_ADD_VSOCK_TO_DEFINITION, NULL, NULL, error) < 0)
        return error_prefix(error, "cannot add the vsock device to the VM's definition");
    return 0;
}

int vsock_device_undefine(struct libvirt *libvirt, struct error *error)
{
    struct libvirt_domain definition;
    bool is_defined;
    if (libvirt_read_definition(libvirt, &definition, &is_defined, error) < 0)
        return -1;
    return definition.vsock_is_own
               ? libvirt_ask(libvirt, LIBVIRT_REMOVE_VSOCK_FROM_DEFINITION, NULL, NULL, error)
               : 0;
}
