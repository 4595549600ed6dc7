/*
 * hold-vsock-ports
 *
 * Binds every free vsock port below 1024, as the links to a thousand guests do, prints "ready" and sleeps. It
 * refuses to run outside the lab.
 */
#include <errno.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

/* After sys/socket.h, which it needs and does not include. */
#include <linux/vm_sockets.h>

int main(void)
{
    if (access("/etc/vmperf-lab", F_OK) < 0) {
        fputs("hold-vsock-ports: this is not a lab machine\n", stderr);
        return 1;
    }
    for (unsigned port = 1; port < 1024; port++) {
        struct sockaddr_vm address = {.svm_family = AF_VSOCK, .svm_cid = VMADDR_CID_HOST, .svm_port = port};
        int fd = socket(AF_VSOCK, SOCK_STREAM, 0);
        if (fd < 0 || (bind(fd, (struct sockaddr *)&address, sizeof address) < 0 && errno != EADDRINUSE)) {
            perror("hold-vsock-ports");
            return 1;
        }
    }
    puts("ready");
    fflush(stdout);
    for (;;)
        pause();
}
