#include "symbols/symbolizer.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>

#include "base/scope.h"
#include "symbols/child.h"
#include "symbols/protocol.h"

enum {
    /* The limit for one request. It is in CPU time, so that a busy guest does not cause a timeout. */
    REQUEST_CPU_SECONDS = 10,
    /* No user controls /proc/kallsyms, and it is slow to read on a slow machine. */
    KERNEL_CPU_SECONDS = 60,
    WAIT_SECONDS_PER_CPU_SECOND = 4,
};

/* Returns its wait status. */
static int stop_child(struct symbolizer *symbolizer)
{
    int status = 0;
    if (!symbolizer->child)
        return status;
    close(symbolizer->socket);
    /*
     * Without CAP_KILL the agent cannot kill a process of the user nobody, and must not wait for a stuck one.
     */
    int flags = kill(symbolizer->child, SIGKILL) == 0 ? 0 : WNOHANG;
    TEMP_FAILURE_RETRY(waitpid(symbolizer->child, &status, flags));
    symbolizer->child = 0;
    symbolizer->generation++;
    return status;
}

void symbolizer_deinit(struct symbolizer *symbolizer)
{
    stop_child(symbolizer);
    free(symbolizer->reply);
    symbolizer->reply = NULL;
}

static int give_up(struct symbolizer *symbolizer, int code, struct error *error)
{
    int status = stop_child(symbolizer);
    if (WIFEXITED(status) && WEXITSTATUS(status) == CHILD_OUT_OF_MEMORY)
        error_format(error, 0, "parsing it needs more than the %.0f MB of memory that can be spared",
                     (double)symbolizer->heap_size / 1e6);
    else
        error_format(error, 0, code == ETIMEDOUT ? "parsing it takes too long" : "its parser crashed");
    error->code = code;
    return -1;
}

static time_t cpu_seconds(pid_t pid)
{
    clockid_t clock;
    struct timespec used = {0};
    if (clock_getcpuclockid(pid, &clock) == 0)
        clock_gettime(clock, &used);
    return used.tv_sec;
}

/* Returns the size of the next packet, which is in `symbolizer->reply`. */
static ssize_t receive(struct symbolizer *symbolizer, int cpu_allowed, struct error *error)
{
    struct pollfd wait = {.fd = symbolizer->socket, .events = POLLIN};
    time_t cpu_limit = 0;
    for (int second = 0; TEMP_FAILURE_RETRY(poll(&wait, 1, 1000)) <= 0; second++) {
        time_t used = cpu_seconds(symbolizer->child);
        if (second == 0)
            cpu_limit = used + cpu_allowed - 1;
        if (used >= cpu_limit || second >= cpu_allowed * WAIT_SECONDS_PER_CPU_SECOND)
            return give_up(symbolizer, ETIMEDOUT, error);
    }
    ssize_t size = recv(symbolizer->socket, symbolizer->reply, CHILD_REPLY_MAX, MSG_DONTWAIT);
    return size > 0 ? size : give_up(symbolizer, EPIPE, error);
}

/* The child gets the socket and nothing else: no other descriptor, and no environment. */
static int spawn(pid_t *child, int socket, size_t heap_size)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, socket, STDIN_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
#if __GLIBC_PREREQ(2, 34) /* with older versions we rely on close-on-exec */
    posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
#endif
    /* Its own session protects the child from Ctrl-C in a terminal: the last lookups come after that. */
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
    char limit[24];
    TEXT_FORMAT(limit, "%zu", heap_size);
    char *arguments[] = {"vmperf-agent", SYMBOL_CHILD_ARGUMENT, limit, NULL}, *environment[] = {NULL};
    int code = posix_spawn(child, "/proc/self/exe", &actions, &attributes, arguments, environment);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return code;
}

static int start_child(struct symbolizer *symbolizer, struct error *error)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return error_errno(error, errno, "socketpair");
    pid_t child;
    int code = spawn(&child, pair[1], symbolizer->heap_size);
    close(pair[1]);
    if (code) {
        close(pair[0]);
        return error_errno(error, code, "/proc/self/exe");
    }
    symbolizer->child = child;
    symbolizer->socket = pair[0];
    if (!symbolizer->reply)
        symbolizer->reply = memory_resize(NULL, CHILD_REPLY_MAX, 1);
    if (receive(symbolizer, REQUEST_CPU_SECONDS, error) != sizeof *error) {
        stop_child(symbolizer);
        return error_set(error, "it exited immediately");
    }
    memcpy(error, symbolizer->reply, sizeof *error);
    if (!error->text[0])
        return 0;
    stop_child(symbolizer);
    return -1;
}

static ssize_t exchange(struct symbolizer *symbolizer, struct child_request *request, int fd,
                        struct error *error)
{
    if (!symbolizer->child && start_child(symbolizer, error) < 0) {
        error->code = ECHILD;
        return error_prefix(error, "cannot start the process that reads symbols");
    }
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof fd)] = {0};
    struct iovec part = {request, sizeof *request};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
    if (fd >= 0) {
        message.msg_control = control;
        message.msg_controllen = sizeof control;
        struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
        *rights = (struct cmsghdr){
            .cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(rights), &fd, sizeof fd);
    }
    if (sendmsg(symbolizer->socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT) < 0)
        return give_up(symbolizer, EPIPE, error);
    return receive(symbolizer, request->kind == DSO_KERNEL ? KERNEL_CPU_SECONDS : REQUEST_CPU_SECONDS, error);
}

static int load(struct symbolizer *symbolizer, struct child_request *request, int fd, struct dso_info *info,
                struct error *error)
{
    ssize_t size = exchange(symbolizer, request, fd, error);
    if (size < 0)
        return -1;
    if (!child_reply_parse_dso_info(symbolizer->reply, (size_t)size, info))
        return give_up(symbolizer, EPIPE, error);
    return 0;
}

int symbolizer_load(struct symbolizer *symbolizer, uint32_t dso_id, enum dso_kind kind, int fd,
                    struct dso_info *info, struct error *error)
{
    struct child_request request = {.operation = CHILD_LOAD, .dso_id = dso_id, .kind = kind};
    return load(symbolizer, &request, fd, info, error);
}

int symbolizer_add_debug(struct symbolizer *symbolizer, uint32_t dso_id, int fd, struct error *error)
{
    struct child_request request = {.operation = CHILD_DEBUG, .dso_id = dso_id};
    struct dso_info info;
    return load(symbolizer, &request, fd, &info, error) < 0 ? -1 : info.usable != 0;
}

int symbolizer_find(struct symbolizer *symbolizer, uint32_t dso_id, const uint64_t *addresses, size_t count,
                    struct symbol_details details, struct symbol_result *results, struct error *error)
{
    struct child_request request = {
        .operation = CHILD_FIND, .details = details, .dso_id = dso_id, .count = (uint32_t)count};
    memcpy(request.addresses, addresses, count * sizeof *addresses);
    ssize_t size = exchange(symbolizer, &request, -1, error);
    if (size < 0)
        return -1;
    if (!child_reply_parse_symbols(symbolizer->reply, (size_t)size, results, count))
        return give_up(symbolizer, EPIPE, error);
    return 0;
}
