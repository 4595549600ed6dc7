#include "privileged/dial.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <linux/vm_sockets.h>

#include "base/file.h"
#include "base/scope.h"
#include "base/text.h"
#include "privileged/discover/vm_descriptors.h"
#include "privileged/discover/vmm_root.h"
#include "privileged/vsock_guard.h"
#include "privileged/handlers.h"

enum {
    SOCKET_TYPE = SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC,
    SOURCE_PORTS = ADDRESS_PRIVILEGED_PORTS - 1,
};

/* Asks the kernel again: the last scan may be old. */
static bool holds_vhost_vsock(const struct found_vm *vm)
{
    return vm->vhost_vsock_fd >= 0 && vm_descriptor_is_vm(vm->directory, vm->vm_fd) &&
           vm_descriptor_is_vhost_vsock(vm->directory, vm->vhost_vsock_fd);
}

static struct vsock_facts gather_facts(const found_vm_vec *vms, uint32_t cid)
{
    struct vsock_facts facts = {.cid = cid};
    VEC_EACH(each, vms) {
        const struct found_vm *vm = *each;
        bool claims = vm->arguments.vsock == VM_VSOCK_VHOST && vm->arguments.cid == cid;
        if ((claims || !facts.vhost_in_use) && holds_vhost_vsock(vm)) {
            facts.vhost_in_use = true;
            facts.cid_claimed |= claims;
        }
    }
    int64_t fallback;
    if (file_read_number(&fallback, "/proc/sys/net/vsock/g2h_fallback"))
        facts.falls_back = fallback != 0;
    else /* an older kernel, unless all of /proc/sys is hidden */
        facts.falls_back = errno != ENOENT || !file_exists("/proc/sys/net");
    return facts;
}

/* An agent takes a source port below 1024 as the proof that a privileged user is calling. */
static int bind_low_port(struct dialler *dialler, int fd, struct error *error)
{
    for (int attempt = 0; attempt < SOURCE_PORTS; attempt++) {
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
    return error_errno(error, EADDRINUSE,
                       "no vsock source port below 1024 is free: a host has about 1,000, and each running "
                       "vmperf takes one for each guest");
}

/* The only place where the collector makes a vsock socket. */
static int dial_vsock(struct dialler *dialler, const found_vm_vec *vms, uint32_t cid, uint32_t port,
                      struct error *error)
{
    struct vsock_facts facts = gather_facts(vms, cid);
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

static bool could_have_made(pid_t pid, const struct stat *file)
{
    char status[1024];
    file_read(status, sizeof status, "/proc/%d/status", pid);
    const char *line = strstr(status, "\nUid:");
    if (!line)
        return false;
    char *effective;
    unsigned long real = strtoul(line + strlen("\nUid:"), &effective, 10);
    return real == 0 || file->st_uid == real || file->st_uid == strtoul(effective, NULL, 10);
}

int dial_hybrid(pid_t pid, const char *path, struct error *error)
{
    char shown[256], name[32];
    TEXT_CLEAN(shown, path);
    AUTO_CLOSE int file = vmm_root_resolve(pid, path, error);
    if (file < 0)
        return -1;
    /* Even a connection that carries nothing can start a service, so another user's socket gets none. */
    struct stat status;
    if (fstat(file, &status) < 0 || !S_ISSOCK(status.st_mode) || !could_have_made(pid, &status))
        return error_set(error, "%s is not a socket of the VMM's user", shown);

    TEXT_FORMAT(name, "/proc/self/fd/%d", file);
    AUTO_CLOSE int fd = dial_unix(name, shown, error);
    if (fd < 0)
        return -1;
    struct ucred peer = {0};
    socklen_t size = sizeof peer;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0 || peer.pid != pid)
        return error_set(error, "%s belongs to process %d, not to the VMM (%d)", shown, peer.pid, pid);
    return scope_take_fd(&fd);
}

static int dial_vm(struct dialler *dialler, const found_vm_vec *vms, uint32_t pid, struct error *error)
{
    const struct found_vm *vm = NULL;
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
        return dial_hybrid((pid_t)pid, vm->arguments.socket_path, error);
    if (vsock == VM_VSOCK_VHOST || vsock == VM_VSOCK_CONTESTED)
        return dial_vsock(dialler, vms, vm->process.cid, ADDRESS_DEFAULT_PORT, error);
    return error_set(error, "the VM's command line gives no vsock address");
}

static int dial_address(struct dialler *dialler, const found_vm_vec *vms, const struct address *address,
                 struct error *error)
{
    if (address->kind == ADDRESS_VSOCK)
        return dial_vsock(dialler, vms, address->cid, address->port, error);
    char shown[ADDRESS_TEXT_SIZE];
    return dial_unix(address->path, address_format(address, shown), error);
}

int handle_dial_vm(struct broker_call *call, struct error *error)
{
    struct broker_state *state = call->state;
    return reply_with_fd(call, dial_vm(&state->dialler, discovery_found(state->discovery), call->request.pid, error));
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
