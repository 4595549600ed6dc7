#include "server/listener.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

/* After sys/socket.h, which it needs and does not include. */
#include <linux/vm_sockets.h>

#include "base/scope.h"
#include "base/text.h"

enum {
    SOCKET_TYPE = SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC,
    BACKLOG = 64
};

static int open_vsock(const struct address *address, struct error *error)
{
    AUTO_CLOSE int fd = socket(AF_VSOCK, SOCKET_TYPE, 0);
    struct sockaddr_vm local = {.svm_family = AF_VSOCK, .svm_cid = VMADDR_CID_ANY, .svm_port = address->port};
    if (fd >= 0 && bind(fd, (struct sockaddr *)&local, sizeof local) == 0 && listen(fd, BACKLOG) == 0)
        return scope_take_fd(&fd);
    if (errno == EAFNOSUPPORT || errno == ENODEV)
        return error_set(error, "this machine has no vsock; give the VM a vsock device, and run "
                                "\"modprobe vmw_vsock_virtio_transport\"");
    if (errno == EACCES && address->port < ADDRESS_PRIVILEGED_PORTS)
        return error_set(error, "a port below 1024 needs root, or CAP_NET_BIND_SERVICE");
    if (errno == EADDRINUSE)
        return error_set(error, "the port is in use; is an agent running already?");
    return error_errno(error, errno, "vsock");
}

static bool is_stale(const struct sockaddr_un *local)
{
    struct stat file;
    AUTO_CLOSE int probe = socket(AF_UNIX, SOCKET_TYPE, 0);
    return lstat(local->sun_path, &file) == 0 && S_ISSOCK(file.st_mode) && probe >= 0 &&
           connect(probe, (const struct sockaddr *)local, sizeof *local) < 0 && errno == ECONNREFUSED;
}

static int open_unix(const struct address *address, struct error *error)
{
    struct sockaddr_un local = {.sun_family = AF_UNIX};
    TEXT_COPY(local.sun_path, address->path);
    if (is_stale(&local))
        unlink(local.sun_path);
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCKET_TYPE, 0);
    if (fd >= 0 && bind(fd, (struct sockaddr *)&local, sizeof local) == 0 && listen(fd, BACKLOG) == 0)
        return scope_take_fd(&fd);
    if (errno == EADDRINUSE)
        return error_set(error, "the path is taken, by a running agent or by another file");
    return error_errno(error, errno, "bind");
}

int listener_open(const struct address *address, struct error *error)
{
    int fd = address->kind == ADDRESS_UNIX ? open_unix(address, error) : open_vsock(address, error);
    char text[ADDRESS_TEXT_SIZE];
    return fd < 0 ? error_prefix(error, "cannot listen on %s", address_format(address, text)) : fd;
}

void listener_close(int fd, const struct address *address)
{
    if (address->kind == ADDRESS_UNIX)
        unlink(address->path);
    close(fd);
}
