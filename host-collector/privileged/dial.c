#include "privileged/dial.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <linux/vm_sockets.h>

#include "base/file.h"
#include "base/scope.h"
#include "base/text.h"
#include "privileged/discover/vm_describe.h"
#include "privileged/discover/vsock_namespace.h"
#include "privileged/handlers.h"
#include "privileged/vsock_guard.h"

enum {
    SOCKET_TYPE = SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC,
    SOURCE_PORTS = ADDRESS_PRIVILEGED_PORTS - 1,
};

/* Whether there is a hypervisor above this host that vsock could reach. Without one, the local CID is the
 * host's. */
static bool may_have_vsock_above(void)
{
    AUTO_CLOSE int device = open("/dev/vsock", O_RDONLY | O_CLOEXEC);
    uint32_t cid;
    return device < 0 || ioctl(device, IOCTL_VM_SOCKETS_GET_LOCAL_CID, &cid) < 0 || cid != VMADDR_CID_HOST;
}

/* The thread must be in the namespace that `namespace` names. */
static struct vsock_facts gather_facts(const found_vm_vec *vms, uint64_t namespace, uint32_t cid)
{
    struct vsock_facts facts = {.cid = cid};
    VEC_EACH(each, vms) {
        const struct found_vm *vm = *each;
        bool claims = vm->vsock_namespace == namespace && found_vm_claimed_cid(vm) == cid;
        if ((claims || !facts.vhost_in_use) && found_vm_holds_vhost_vsock(vm)) {
            facts.vhost_in_use = true;
            facts.cid_claimed |= claims;
        }
    }
    if (!facts.vhost_in_use || facts.cid_claimed)
        return facts;
    int64_t fallback;
    if (file_read_number(&fallback, "/proc/sys/net/vsock/g2h_fallback"))
        facts.falls_back = fallback != 0;
    else /* an older kernel, unless all of /proc/sys is hidden */
        facts.falls_back = errno != ENOENT || !file_exists("/proc/sys/net");
    facts.falls_back = facts.falls_back && may_have_vsock_above();
    return facts;
}

/* An agent takes a source port below 1024 as the proof that a privileged user is calling. */
static int bind_low_port(struct dialler *dialler, int fd, struct error *error)
{
    /* Every VM beyond the limit dials again and again, so the whole search is repeated only once a second. */
    uint64_t now_ns = clock_monotonic_ns();
    bool is_hopeless = dialler->ports_exhausted_ns && now_ns - dialler->ports_exhausted_ns < NS_PER_SECOND;
    for (int attempt = 0; attempt < (is_hopeless ? 1 : SOURCE_PORTS); attempt++) {
        struct sockaddr_vm source = {
            .svm_family = AF_VSOCK,
            .svm_cid = VMADDR_CID_HOST,
            .svm_port = SOURCE_PORTS - dialler->ports_tried++ % SOURCE_PORTS,
        };
        if (bind(fd, (struct sockaddr *)&source, sizeof source) == 0)
            return 0;
        if (errno == EACCES)
            return error_errno(error, errno,
                               "agents answer only a source port below 1024, which takes root or "
                               "CAP_NET_BIND_SERVICE");
        if (errno != EADDRINUSE)
            return error_errno(error, errno, "cannot bind a vsock socket to the host's CID");
    }
    dialler->ports_exhausted_ns = is_hopeless ? dialler->ports_exhausted_ns : now_ns;
    return error_errno(error, EADDRINUSE,
                       "no vsock source port below 1024 is free: a host has about 1,000, and each running "
                       "vmperf takes one for each guest");
}

/* The only place where the collector makes a vsock socket. */
static int dial_vsock(struct dialler *dialler, const found_vm_vec *vms, uint64_t namespace, uint32_t cid,
                      uint32_t port, struct error *error)
{
    struct vsock_facts facts = gather_facts(vms, namespace, cid);
    if (vsock_guard_check(&facts, error) < 0)
        return -1;
    AUTO_CLOSE int fd = socket(AF_VSOCK, SOCKET_TYPE, 0);
    if (fd < 0)
        return error_errno(error, errno, "cannot make a vsock socket");
    if (bind_low_port(dialler, fd, error) < 0)
        return -1;
    struct sockaddr_vm peer = {.svm_family = AF_VSOCK, .svm_cid = cid, .svm_port = port};
    if (connect(fd, (struct sockaddr *)&peer, sizeof peer) < 0 && errno != EINPROGRESS)
        return error_errno(
            error, errno, "vsock:%u:%u%s", cid, port,
            errno == EHOSTUNREACH ? " (the guest may be booting or paused, or have no vsock driver)" : "");
    return scope_take_fd(&fd);
}

static int dial_unix(const char *path, const char *shown, struct error *error)
{
    struct sockaddr_un peer = {.sun_family = AF_UNIX};
    TEXT_COPY(peer.sun_path, path);
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCKET_TYPE, 0);
    if (fd < 0 || connect(fd, (struct sockaddr *)&peer, sizeof peer) < 0)
        return error_errno(error, errno, "%s", shown);
    return scope_take_fd(&fd);
}

/* Where all namespaces have the same CIDs, a socket of our own namespace reaches the same VM. */
static int dial_in_namespace_of(struct dialler *dialler, const found_vm_vec *vms, const struct found_vm *vm,
                                struct error *error)
{
    int home;
    if (vsock_namespace_enter((pid_t)vm->process.identity.pid, &home, error) < 0 && vm->vsock_namespace)
        return -1;
    /* A namespace with its own CIDs has its own ports too. */
    struct dialler fresh = {0};
    int fd = dial_vsock(vm->vsock_namespace ? &fresh : dialler, vms, vm->vsock_namespace, vm->process.cid,
                        ADDRESS_DEFAULT_PORT, error);
    vsock_namespace_leave(home);
    return fd;
}

static int dial_vm(struct dialler *dialler, const found_vm_vec *vms, uint32_t pid, struct error *error)
{
    struct found_vm *vm = NULL;
    VEC_EACH(each, vms) {
        if ((*each)->process.identity.pid == pid)
            vm = *each;
    }
    if (vm && !vm->proven)
        return error_errno(error, EACCES,
                           "reaching another user's VM takes root, or CAP_SYS_PTRACE, CAP_DAC_READ_SEARCH "
                           "and CAP_NET_BIND_SERVICE");
    if (!vm || !vm_descriptor_is_vm(vm->directory, vm->vm_fd))
        return error_errno(error, ESRCH, "no VM has pid %u", pid);

    enum vm_vsock vsock = vm->process.vsock;
    if (vsock == VM_VSOCK_HYBRID)
        return found_vm_dial_hybrid(vm, error);
    if (vsock == VM_VSOCK_VHOST || vsock == VM_VSOCK_CONTESTED)
        return dial_in_namespace_of(dialler, vms, vm, error);
    return error_set(error, "the VM has no vsock device with a known address");
}

static int dial_address(struct dialler *dialler, const found_vm_vec *vms, const struct address *address,
                        struct error *error)
{
    if (address->kind == ADDRESS_VSOCK)
        return dial_vsock(dialler, vms, 0, address->cid, address->port, error);
    char shown[ADDRESS_TEXT_SIZE];
    return dial_unix(address->path, address_format(address, shown), error);
}

int handle_dial_vm(struct broker_call *call, struct error *error)
{
    struct broker_state *state = call->state;
    return reply_with_fd(
        call, dial_vm(&state->dialler, discovery_found(state->discovery), call->request.pid, error));
}

int handle_dial_address(struct broker_call *call, struct error *error)
{
    static const found_vm_vec no_vms;
    struct broker_state *state = call->state;
    if (call->request.index >= state->plan->addresses.count)
        return refuse_unplanned(error);
    const struct address *address = &state->plan->addresses.items[call->request.index];
    const found_vm_vec *vms = state->discovery ? discovery_found(state->discovery) : &no_vms;
    return reply_with_fd(call, dial_address(&state->dialler, vms, address, error));
}
