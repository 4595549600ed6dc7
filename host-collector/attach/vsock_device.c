#include "attach/vsock_device.h"

#include <errno.h>

#include "base/clock.h"
#include "base/text.h"

/* A security module that keeps QEMU from the device drops the descriptor that libvirt passes, and says
 * nothing. */
static int explain_lost_descriptor(struct virsh *virsh, const struct libvirt_domain *live,
                                   struct error *error)
{
    if (!live->apparmor_profile[0]) {
        virsh_set_fix(virsh, "look for the denial with \"ausearch -m avc -ts recent\", and allow QEMU to use "
                             "/dev/vhost-vsock.");
        return error_prefix(error, "a security module probably keeps QEMU from using /dev/vhost-vsock");
    }
    virsh_set_fix(
        virsh,
        "vmperf never edits a security policy. These commands allow the device to all of libvirt's VMs, and\n"
        "reload this VM's profile:\n"
        "  mkdir -p /etc/apparmor.d/local/abstractions\n"
        "  echo '/dev/vhost-vsock rw,' >>/etc/apparmor.d/local/abstractions/libvirt-qemu\n"
        "  apparmor_parser -r /etc/apparmor.d/libvirt/libvirt-%s",
        virsh->vm.identity.uuid);
    return error_prefix(error, "AppArmor keeps the VM's QEMU from using /dev/vhost-vsock");
}

int vsock_device_plug(struct virsh *virsh, const struct libvirt_domain *live, struct error *error)
{
    if (virsh_run(virsh, VIRSH_ADD_VSOCK_LIVE, NULL, error) == 0)
        return 0;
    if (strstr(error->text, "SCM_RIGHTS"))
        return explain_lost_descriptor(virsh, live, error);
    if (strstr(error->text, "No more available PCI slots") ||
        strstr(error->text, "does not support hotplugging")) {
        virsh_set_fix(virsh,
                      "unplug a PCI device that the guest does not need, with \"virsh detach-device\". Or "
                      "put the device into\n"
                      "the VM's definition, where libvirt adds a port for it, and power the VM off and on:\n"
                      "  echo \"<vsock model='virtio'><cid auto='yes'/></vsock>\" | virsh attach-device %s "
                      "/dev/stdin --config",
                      virsh->domain_word);
        return error_prefix(error, "the VM has no free PCI port for the vsock device");
    }
    if (strstr(error->text, "unable to open vhost-vsock"))
        virsh_set_fix(virsh, "load the host's driver:\n  modprobe vhost_vsock");
    return error->code == EINTR ? -1 : error_prefix(error, "cannot plug in the vsock device");
}

int vsock_device_unplug(struct virsh *virsh, struct error *error)
{
    struct libvirt_domain live;
    uint64_t started_ns = clock_monotonic_ns();
    for (bool has_asked = false; virsh_read_live(virsh, &live, error) == 0; has_asked = true) {
        if (!live.vsock_is_own)
            return 0;
        /* The guest may still be handling an earlier request. */
        if (!has_asked && virsh_run(virsh, VIRSH_REMOVE_VSOCK_LIVE, NULL, error) < 0 &&
            !strstr(error->text, "already in the process"))
            return -1;
        if (virsh_wait(virsh, started_ns, "the guest's release of the vsock device", error) < 0)
            return -1;
    }
    return -1;
}

int vsock_device_define(struct virsh *virsh, struct error *error)
{
    if (virsh_run(virsh, VIRSH_ADD_VSOCK_TO_DEFINITION, NULL, error) < 0)
        return error_prefix(error, "cannot add the vsock device to the VM's definition");
    return 0;
}

int vsock_device_undefine(struct virsh *virsh, struct error *error)
{
    struct libvirt_domain definition;
    bool is_defined;
    if (virsh_read_definition(virsh, &definition, &is_defined, error) < 0)
        return -1;
    return definition.vsock_is_own ? virsh_run(virsh, VIRSH_REMOVE_VSOCK_FROM_DEFINITION, NULL, error) : 0;
}
