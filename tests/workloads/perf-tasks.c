/*
 * perf-tasks FILE COMMAND...: runs the command, and writes a line to FILE for each perf event that it or its
 * children try to open on another task: the event's type, and the task's id.
 */
#include <err.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/perf_event.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

static int watch_perf_event_open(void)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_perf_event_open, 0, 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_USER_NOTIF),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof rules / sizeof rules[0], rules};
    return (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &program);
}

static void note_call(int listener, int log)
{
    struct seccomp_notif call = {0};
    if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) < 0)
        return;
    __u32 type = PERF_TYPE_MAX;
    process_vm_readv((pid_t)call.pid, &(struct iovec){&type, sizeof type}, 1,
                     &(struct iovec){(void *)call.data.args[0], sizeof type}, 1, 0);
    if ((int)call.data.args[1] > 0)
        dprintf(log, "%u %d\n", type, (int)call.data.args[1]);
    ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND,
          &(struct seccomp_notif_resp){.id = call.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE});
}

int main(int argc, char **argv)
{
    int log = argc > 2 ? open(argv[1], O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600) : -1;
    int listener = watch_perf_event_open();
    pid_t child = log < 0 || listener < 0 ? -1 : fork();
    if (child == 0)
        execvp(argv[2], argv + 2);
    if (child <= 0)
        err(1, "cannot run the command");
    struct pollfd waits[] = {{listener, POLLIN, 0}, {(int)syscall(SYS_pidfd_open, child, 0), POLLIN, 0}};
    while (poll(waits, 2, -1) > 0 && !waits[1].revents)
        note_call(listener, log);
    int status;
    return waitpid(child, &status, 0) == child && WIFEXITED(status) ? WEXITSTATUS(status) : 1;
}
