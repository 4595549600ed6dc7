/*
 * vsock-client CID PORT [SOURCE-PORT]
 *
 * Connects, says "connected" on stderr, and then copies stdin to the peer and the peer's bytes to stdout
 * until the peer closes. It runs in the lab only: elsewhere a vsock may lead to a real hypervisor.
 */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include <linux/vm_sockets.h>

#define LAB_MARKER "/etc/vmperf-lab"

static struct sockaddr_vm address_of(unsigned long cid, const char *port)
{
    return (struct sockaddr_vm){
        .svm_family = AF_VSOCK, .svm_cid = (unsigned)cid, .svm_port = (unsigned)strtoul(port, NULL, 10)};
}

static int dial(const char *cid, const char *port, const char *source_port)
{
    int fd = socket(AF_VSOCK, SOCK_STREAM, 0);
    if (fd < 0)
        return -1;
    if (source_port) {
        struct sockaddr_vm source = address_of(VMADDR_CID_ANY, source_port);
        if (bind(fd, (struct sockaddr *)&source, sizeof source) < 0)
            return -1;
    }
    struct sockaddr_vm peer = address_of(strtoul(cid, NULL, 10), port);
    return connect(fd, (struct sockaddr *)&peer, sizeof peer) < 0 ? -1 : fd;
}

static int relay(int peer)
{
    struct pollfd sources[] = {{.fd = peer, .events = POLLIN}, {.fd = STDIN_FILENO, .events = POLLIN}};
    char buffer[4096];

    while (poll(sources, 2, -1) > 0) {
        if (sources[0].revents) {
            ssize_t size = read(peer, buffer, sizeof buffer);
            if (size <= 0)
                return 0;
            if (write(STDOUT_FILENO, buffer, (size_t)size) != size)
                return 1;
        }
        if (sources[1].revents) {
            ssize_t size = read(STDIN_FILENO, buffer, sizeof buffer);
            if (size <= 0 || send(peer, buffer, (size_t)size, MSG_NOSIGNAL) != size)
                sources[1].fd = -1;
        }
    }
    return 1;
}

int main(int argc, char **argv)
{
    if (argc != 3 && argc != 4) {
        fputs("usage: vsock-client CID PORT [SOURCE-PORT]\n", stderr);
        return 2;
    }
    if (access(LAB_MARKER, F_OK) < 0) {
        fputs("vsock-client: this is not the lab (no " LAB_MARKER ")\n", stderr);
        return 2;
    }
    int peer = dial(argv[1], argv[2], argv[3]);
    if (peer < 0) {
        perror("vsock-client: cannot connect");
        return 1;
    }
    fputs("connected\n", stderr);
    return relay(peer);
}
