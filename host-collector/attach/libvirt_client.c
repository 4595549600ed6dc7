#include "attach/libvirt_client.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <stdarg.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "attach/installed.h"
#include "attach/interrupt.h"
#include "base/clock.h"
#include "base/scope.h"
#include "base/text.h"
#include "privsep/channel.h"

enum {
    GRACE_SECONDS = 5, /* for libvirt to report a timeout of its own */
    SIGNAL_CHECK_MS = 200,
    END_LIMIT_MS = 1000,
};

/* In a session of its own, so that Ctrl-C does not end it in the middle of a change. Returns an errno value.
 */
static int spawn(const char *path, int channel, pid_t *pid)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, channel, STDIN_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
    int code =
        posix_spawn(pid, path, &actions, &attributes, (char *[]){LIBVIRT_HELPER, NULL}, (char *[]){NULL});
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return code;
}

void libvirt_start(struct libvirt *libvirt)
{
    char path[PATH_MAX];
    int ends[2];
    if (installed_program(LIBVIRT_HELPER, path, &libvirt->start_failure) < 0)
        return;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0) {
        error_format(&libvirt->start_failure, errno, "cannot make a socket pair");
        return;
    }
    int code = spawn(path, ends[1], &libvirt->helper);
    close(ends[1]);
    libvirt->channel = ends[0];
    if (!code)
        return;
    close(ends[0]);
    libvirt->helper = 0;
    error_format(&libvirt->start_failure, code, "cannot run %s", path);
}

void libvirt_stop(struct libvirt *libvirt)
{
    if (!libvirt->helper)
        return;
    close(libvirt->channel);
    for (int waited_ms = 0; waited_ms < END_LIMIT_MS && waitpid(libvirt->helper, NULL, WNOHANG) == 0;
         waited_ms++)
        usleep(1000);
}

void libvirt_set_fix(struct libvirt *libvirt, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    text_vformat(libvirt->fix, sizeof libvirt->fix, format, arguments);
    va_end(arguments);
}

static uint32_t timeout_seconds(const struct libvirt *libvirt)
{
    return (uint32_t)((libvirt->timeout_ns + NS_PER_SECOND - 1) / NS_PER_SECOND);
}

static int await_reply(const struct libvirt *libvirt, struct error *error)
{
    uint64_t limit_ns = (timeout_seconds(libvirt) + GRACE_SECONDS) * NS_PER_SECOND;
    uint64_t deadline_ns = clock_monotonic_ns() + limit_ns;
    char text[TEXT_NUMBER_SIZE];
    while (poll(&(struct pollfd){libvirt->channel, POLLIN, 0}, 1, SIGNAL_CHECK_MS) <= 0) {
        if (interrupt_check_urgent(error) < 0)
            return -1;
        if (clock_monotonic_ns() >= deadline_ns)
            return error_errno(error, ETIMEDOUT, "libvirt has not answered after %s",
                               text_duration(limit_ns, text));
    }
    return 0;
}

/* Fails only if no reply has come. `*result` is that of the request. */
static int take_reply(struct libvirt *libvirt, struct broker_message *reply, int *result, struct error *error)
{
    if (await_reply(libvirt, error) < 0)
        return -1;
    libvirt->owes_reply = false;
    *result = channel_receive_reply(libvirt->channel, DOMAIN_XML_MAX, LIBVIRT_HELPER, reply, error);
    return 0;
}

static int exchange(struct libvirt *libvirt, enum libvirt_action action, const char *command,
                    struct broker_message *reply, struct error *error)
{
    int result = 0;
    if (!libvirt->helper) {
        *error = libvirt->start_failure;
        return -1;
    }
    if (interrupt_check_urgent(error) < 0 ||
        (libvirt->owes_reply && take_reply(libvirt, reply, &result, error) < 0))
        return -1;
    broker_message_deinit(reply);

    struct libvirt_request request = {action, timeout_seconds(libvirt), .pid = libvirt->vm.identity.pid};
    TEXT_COPY(request.uuid, libvirt->vm.identity.uuid);
    struct broker_message message = {0};
    byte_vec_append(&message.data, &request, sizeof request);
    if (command)
        byte_vec_append(&message.data, command, strlen(command));
    channel_send(libvirt->channel, &message); /* a failure shows when the reply is read */
    broker_message_deinit(&message);
    libvirt->owes_reply = true;
    return take_reply(libvirt, reply, &result, error) < 0 ? -1 : result;
}

int libvirt_ask(struct libvirt *libvirt, enum libvirt_action action, const char *command, byte_vec *output,
                struct error *error)
{
    struct broker_message reply = {0};
    int result = exchange(libvirt, action, command, &reply, error);
    if (result < 0 && error->code == ENOENT && libvirt->helper)
        libvirt_set_fix(
            libvirt, "install libvirt's library: the package libvirt0, or libvirt-libs on RHEL and Fedora.");
    if (output) {
        *output = reply.data;
        reply.data = (byte_vec){0};
    }
    broker_message_deinit(&reply);
    return result;
}

/* An empty answer leaves `domain` empty. */
static int read_domain(struct libvirt *libvirt, enum libvirt_action action, struct libvirt_domain *domain,
                       struct error *error)
{
    byte_vec xml = {0};
    memset(domain, 0, sizeof *domain);
    int result = libvirt_ask(libvirt, action, NULL, &xml, error);
    if (result == 0 && (xml.count || action == LIBVIRT_DUMP_LIVE))
        result = libvirt_domain_parse(xml.items, xml.count, domain, error);
    VEC_FREE(&xml);
    return result;
}

int libvirt_read_live(struct libvirt *libvirt, struct libvirt_domain *domain, struct error *error)
{
    return read_domain(libvirt, LIBVIRT_DUMP_LIVE, domain, error);
}

int libvirt_read_definition(struct libvirt *libvirt, struct libvirt_domain *domain, bool *is_defined,
                            struct error *error)
{
    int result = read_domain(libvirt, LIBVIRT_DUMP_DEFINITION, domain, error);
    *is_defined = domain->uuid[0];
    return result;
}

int libvirt_wait(const struct libvirt *libvirt, uint64_t started_ns, const char *awaited, struct error *error)
{
    uint64_t waited_ns = clock_monotonic_ns() - started_ns;
    char text[TEXT_NUMBER_SIZE];
    if (waited_ns >= libvirt->timeout_ns) {
        error_format(error, 0, "%s has not happened after %s", awaited,
                     text_duration(libvirt->timeout_ns, text));
        error->code = ETIMEDOUT;
        return -1;
    }
    /* Each look takes CPU time from a host that may be short of it. */
    interrupt_sleep(MIN(MAX(waited_ns / 4, 10 * NS_PER_MS), NS_PER_SECOND));
    return interrupt_check_urgent(error);
}
