#include "privsep/child.h"

#include <errno.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    STATUS_NOT_EXECUTABLE = 126,
    STATUS_NOT_FOUND = 127,
    STATUS_SIGNALLED = 128
};

static int wait_and_exec(char **command, int channel)
{
    char go;
    if (TEMP_FAILURE_RETRY(read(channel, &go, 1)) != 1)
        return 1;
    signal(SIGPIPE, SIG_DFL);
    execvp(command[0], command);
    int code = errno;
    send(channel, &code, sizeof code, MSG_NOSIGNAL);
    return code == ENOENT ? STATUS_NOT_FOUND : STATUS_NOT_EXECUTABLE;
}

int child_prepare(struct child *child, char **command, struct error *error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_errno(error, errno, "cannot make a socket pair");
    /* If it was left ignored, the kernel would throw the status away. */
    signal(SIGCHLD, SIG_DFL);
    pid_t pid = fork();
    if (pid == 0) {
        close(ends[0]);
        _exit(wait_and_exec(command, ends[1]));
    }
    int code = errno;
    close(ends[1]);
    if (pid < 0) {
        close(ends[0]);
        return error_errno(error, code, "cannot start %s", command[0]);
    }
    *child = (struct child){.pid = pid, .program = command[0], .channel = ends[0]};
    return 0;
}

static uint64_t to_ns(struct timeval time)
{
    return ((uint64_t)time.tv_sec * 1000000 + (uint64_t)time.tv_usec) * 1000;
}

static void collect(struct child *child, int flags)
{
    int status;
    struct rusage usage;
    if (child->ended || TEMP_FAILURE_RETRY(wait4(child->pid, &status, flags, &usage)) != child->pid)
        return;
    child->ended = true;
    child->user_ns = to_ns(usage.ru_utime);
    child->system_ns = to_ns(usage.ru_stime);
    child->status = WIFEXITED(status) ? WEXITSTATUS(status) : STATUS_SIGNALLED + WTERMSIG(status);
}

void child_deinit(struct child *child)
{
    if (!child->pid || child->channel < 0)
        return;
    shutdown(child->channel, SHUT_RDWR);
    close(child->channel);
    collect(child, 0);
}

int child_launch(struct child *child, struct error *error)
{
    int code = 0;
    send(child->channel, "", 1, MSG_NOSIGNAL);
    /* A successful exec closes the other end without a word. */
    TEMP_FAILURE_RETRY(recv(child->channel, &code, sizeof code, MSG_WAITALL));
    close(child->channel);
    child->channel = -1;
    if (!code)
        return 0;
    collect(child, 0);
    return error_errno(error, code, "cannot run %s", child->program);
}

bool child_is_running(struct child *child)
{
    if (!child->pid || child->channel >= 0)
        return false;
    collect(child, WNOHANG);
    return !child->ended;
}
