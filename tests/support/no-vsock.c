/*
 * no-vsock COMMAND [ARGUMENT...]
 *
 * Runs COMMAND so that neither it nor its descendants can make an AF_VSOCK socket. A build machine is often
 * a VM, and there a vsock leads to somebody else's hypervisor.
 */
#include <errno.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#if defined(__x86_64__)
#define NATIVE_ARCH AUDIT_ARCH_X86_64
#elif defined(__aarch64__)
#define NATIVE_ARCH AUDIT_ARCH_AARCH64
#else
#error "only x86-64 and arm64 are supported"
#endif

#define FIRST_X32_CALL 0x40000000U

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, (action))
#define RETURN_IF(test, value, action) BPF_JUMP(BPF_JMP | (test) | BPF_K, (value), 0, 1), RETURN(action)
#define RETURN_UNLESS(value, action) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (value), 1, 0), RETURN(action)

static int install_filter(void)
{
    struct sock_filter rules[] = {
        /* Other system call tables and io_uring make sockets too, out of this filter's sight. */
        LOAD(arch),
        RETURN_UNLESS(NATIVE_ARCH, SECCOMP_RET_ERRNO | ENOSYS),
        LOAD(nr),
        RETURN_IF(BPF_JGE, FIRST_X32_CALL, SECCOMP_RET_ERRNO | ENOSYS),
        RETURN_IF(BPF_JEQ, SYS_io_uring_setup, SECCOMP_RET_ERRNO | ENOSYS),
        RETURN_UNLESS(SYS_socket, SECCOMP_RET_ALLOW),
        LOAD(args[0]),
        RETURN_IF(BPF_JEQ, AF_VSOCK, SECCOMP_RET_ERRNO | EAFNOSUPPORT),
        RETURN(SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {.len = sizeof rules / sizeof rules[0], .filter = rules};

    /* Root does without no_new_privs, which would change what setuid programs do under test. */
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0)
        return 0;
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return -1;
    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        fputs("usage: no-vsock COMMAND [ARGUMENT...]\n", stderr);
        return 2;
    }
    if (install_filter() < 0) {
        perror("no-vsock: cannot install the seccomp filter");
        return 126;
    }
    execvp(argv[1], argv + 1);
    perror(argv[1]);
    return 127;
}
