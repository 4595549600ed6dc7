#include "server/access.h"

#include <errno.h>
#include <sys/socket.h>

/* After sys/socket.h, which it needs and does not include. */
#include <linux/vm_sockets.h>

#include "base/text.h"
#include "io/address.h"
#include "probe/gather.h"

int access_identify(int fd, struct peer_identity *caller, struct error *error)
{
    union {
        struct sockaddr any;
        struct sockaddr_vm vsock;
        struct sockaddr_storage storage;
    } address = {0};
    socklen_t size = sizeof address;
    if (getpeername(fd, &address.any, &size) < 0)
        return error_errno(error, errno, "cannot tell who is connected");
    if (address.any.sa_family == AF_VSOCK) {
        *caller = (struct peer_identity){true, address.vsock.svm_cid, address.vsock.svm_port, (uid_t)-1};
        return 0;
    }
    struct ucred credentials;
    size = sizeof credentials;
    if (address.any.sa_family != AF_UNIX || getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &credentials, &size) < 0)
        return error_set(error, "the agent serves only vsock and Unix sockets");
    *caller = (struct peer_identity){.uid = credentials.uid};
    return 0;
}

bool access_vmm_guards_socket(const char *root)
{
    struct machine_facts machine = {0};
    gather_identity(root, &machine);
    return text_equal(machine.acpi_oem, "FIRECK") || text_equal(machine.acpi_oem, "CLOUDH") ||
           (!machine.acpi_oem[0] && text_equal(machine.dmi_vendor, "Cloud Hypervisor"));
}

int access_check(const struct peer_identity *caller, uid_t own_uid, bool any_host_port, struct error *error)
{
    if (!caller->over_vsock) {
        if (caller->uid == 0 || caller->uid == own_uid)
            return 0;
        return error_set(error, "the agent answers only root and its own user, not uid %u", caller->uid);
    }
    if (caller->cid != VMADDR_CID_HOST)
        return error_set(error, "the agent answers only the host (CID 2), not CID %u", caller->cid);
    if (caller->port >= ADDRESS_PRIVILEGED_PORTS && !any_host_port)
        return error_set(
            error,
            "the agent answers only a privileged user of the host, and source port %u is not "
            "below 1024; under Firecracker or Cloud Hypervisor, start it with --any-host-port (for its "
            "service, write VMPERF_AGENT_FLAGS=--any-host-port in /etc/default/vmperf-agent, and restart it)",
            caller->port);
    return 0;
}
