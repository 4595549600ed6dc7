#include "privsep/local_agent.h"

#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/scope.h"
#include "base/text.h"

#define AGENT_PROGRAM "vmperf-agent"

enum {
    END_LIMIT_MS = 3000
};

static void find_agent(char path[PATH_MAX])
{
    char self[PATH_MAX] = "";
    const char *slash = readlink("/proc/self/exe", self, sizeof self - 1) > 0 ? strrchr(self, '/') : NULL;
    if (slash)
        text_format(path, PATH_MAX, "%.*s/" AGENT_PROGRAM, (int)(slash - self), self);
    if (!slash || access(path, X_OK) < 0)
        text_copy(path, PATH_MAX, AGENT_PROGRAM);
}

/* Returns an errno value. */
static int spawn(pid_t *pid, int fd)
{
    char path[PATH_MAX], number[16];
    find_agent(path);
    TEXT_FORMAT(number, "%d", fd);
    char *const arguments[] = {AGENT_PROGRAM, "serve", "--fd", number, NULL};

    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    /* In a process group of its own, so that it outlives Ctrl-C and can give its last reading. */
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    int code = posix_spawnp(pid, path, &files, &attributes, arguments, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    return code;
}

int local_agent_start(struct local_agent *agent, struct error *error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0)
        return error_errno(error, errno, "cannot make a socket pair");
    AUTO_CLOSE int ours = ends[0];
    AUTO_CLOSE int theirs = ends[1];
    fcntl(theirs, F_SETFD, 0);
    pid_t pid;
    int code = spawn(&pid, theirs);
    if (code)
        return error_errno(error, code, "--local needs " AGENT_PROGRAM ", beside vmperf or on PATH");
    *agent = (struct local_agent){pid, scope_take_fd(&ours)};
    return 0;
}

void local_agent_stop(struct local_agent *agent)
{
    if (!agent->pid)
        return;
    if (agent->fd >= 0)
        close(agent->fd);
    /* This process may no longer have the right to kill one that is stuck. */
    for (int waited_ms = 0; waited_ms < END_LIMIT_MS && waitpid(agent->pid, NULL, WNOHANG) == 0; waited_ms++)
        usleep(1000);
    *agent = (struct local_agent){0};
}
