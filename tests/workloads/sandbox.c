/*
 * sandbox EPERM|EACCES|ENOSYS|ENODEV|kill|rhel7 COMMAND...: runs COMMAND under a seccomp filter that answers
 * perf_event_open with that error, or kills its caller, or like Linux 3.10 knows no PERF_FLAG_FD_CLOEXEC.
 */
#include <errno.h>
#include <linux/filter.h>
#include <linux/perf_event.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static const struct mode {
    const char *name;
    unsigned action, only_with_flag;
} modes[] = {
    {"EPERM", SECCOMP_RET_ERRNO | EPERM, 0},   {"EACCES", SECCOMP_RET_ERRNO | EACCES, 0},
    {"ENOSYS", SECCOMP_RET_ERRNO | ENOSYS, 0}, {"ENODEV", SECCOMP_RET_ERRNO | ENODEV, 0},
    {"kill", SECCOMP_RET_KILL_PROCESS, 0},     {"rhel7", SECCOMP_RET_ERRNO | EINVAL, PERF_FLAG_FD_CLOEXEC},
};

static int install(const struct mode *mode)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_perf_event_open, 0, 4),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[4])),
        BPF_STMT(BPF_ALU | BPF_AND | BPF_K, mode->only_with_flag),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, mode->only_with_flag, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, mode->action),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {.len = sizeof rules / sizeof rules[0], .filter = rules};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return -1;
    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
}

int main(int argc, char **argv)
{
    for (size_t i = 0; argc > 2 && i < sizeof modes / sizeof modes[0]; i++) {
        if (strcmp(argv[1], modes[i].name) != 0)
            continue;
        if (install(&modes[i]) == 0)
            execvp(argv[2], argv + 2);
        perror(argv[2]);
        return 127;
    }
    fputs("usage: sandbox EPERM|EACCES|ENOSYS|ENODEV|kill|rhel7 COMMAND...\n", stderr);
    return 2;
}
