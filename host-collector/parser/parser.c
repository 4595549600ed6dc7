#include "parser/parser.h"

#include <errno.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/scope.h"
#include "base/text.h"
#include "parser/sandboxed.h"
#include "privsep/channel.h"

#define PEER "vmperf's parser process"

static struct {
    pid_t pid;
    int channel;
    pthread_mutex_t lock; /* over sending */
} server = {.channel = -1, .lock = PTHREAD_MUTEX_INITIALIZER};

int parser_start(struct error *error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_errno(error, errno, "cannot start " PEER);
    server.channel = ends[0];
    server.pid = fork();
    if (server.pid == 0)
        _exit(sandboxed_serve(ends[1]));
    scope_close(&ends[1]);
    if (server.pid < 0)
        return error_errno(error, errno, "cannot start " PEER);
    struct broker_message ready = {0};
    int result = channel_receive_reply(server.channel, 0, PEER, &ready, error);
    broker_message_deinit(&ready);
    return result;
}

void parser_stop(void)
{
    shutdown(server.channel, SHUT_RDWR);
    if (server.pid > 0)
        TEMP_FAILURE_RETRY(waitpid(server.pid, NULL, 0));
}

#define TERMINATE(text) ((text)[sizeof(text) - 1] = '\0')

static void mend_flag(bool *flag)
{
    unsigned char byte;
    memcpy(&byte, flag, 1);
    *flag = byte != 0;
}

static void mend_text(char *text, size_t size)
{
    char copy[VM_NAME_SIZE];
    TEXT_FORMAT(copy, "%.*s", (int)size - 1, text);
    text_clean(text, size, copy);
}

/* A parser that has been taken over can say no more than a command line could. */
static bool mend(struct parsed *parsed)
{
    struct vmm_arguments *arguments = &parsed->arguments;
    struct libvirt_domain *domain = &parsed->domain;
    TERMINATE(arguments->program), TERMINATE(arguments->name), TERMINATE(arguments->alias);
    TERMINATE(arguments->own_id), TERMINATE(arguments->cpu_option), TERMINATE(parsed->files.pid_file);
    TERMINATE(arguments->socket_path), TERMINATE(arguments->control_path);
    for (size_t i = 0; i < VMM_CONFIGS_MAX; i++)
        TERMINATE(parsed->files.configs[i]);
    mend_text(arguments->uuid, sizeof arguments->uuid);
    mend_text(domain->uuid, sizeof domain->uuid);
    mend_text(domain->openstack_name, sizeof domain->openstack_name);
    mend_flag(&arguments->name_replaces_executable);
    mend_flag(&arguments->asks_for_kvm);
    mend_flag(&arguments->is_pc);
    vm_config_mend(&arguments->config);
    vm_config_mend(&domain->config);
    return (unsigned)arguments->kind <= VMM_KVMTOOL && (unsigned)arguments->vsock <= VM_VSOCK_HIDDEN &&
           arguments->vsock != VM_VSOCK_CONTESTED && (unsigned)arguments->manager < VM_MANAGER_COUNT &&
           arguments->manager != VM_MANAGER_LIBVIRT && (unsigned)domain->state < VM_STATE_COUNT;
}

/* Gives the socket on which the reply will come. */
static int send_request(enum parse_kind kind, int input, const struct parsed *parsed, struct error *error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_errno(error, errno, "cannot make a socket for a parser");
    AUTO_CLOSE int ours = ends[0];
    AUTO_CLOSE int theirs = ends[1];
    struct parse_request request = {kind, *parsed};
    const struct broker_message message = {.data = {(uint8_t *)&request, sizeof request, 0},
                                           .fds = {(int[]){input, theirs}, 2, 0}};
    pthread_mutex_lock(&server.lock);
    int result = channel_send(server.channel, &message);
    pthread_mutex_unlock(&server.lock);
    return result < 0 ? error_errno(error, EPIPE, PEER " has ended") : scope_take_fd(&ours);
}

int parser_run(enum parse_kind kind, int fd, struct parsed *parsed, struct error *error)
{
    AUTO_CLOSE int channel = send_request(kind, fd, parsed, error);
    close(fd);
    struct broker_message reply = {0};
    if (channel < 0 || channel_receive_reply(channel, sizeof *parsed, PEER, &reply, error) < 0)
        return -1;
    struct parsed result;
    bool is_whole = reply.data.count == sizeof result;
    if (is_whole)
        memcpy(&result, reply.data.items, sizeof result);
    broker_message_deinit(&reply);
    if (!is_whole || !mend(&result))
        return error_set(error, PEER " has given a malformed answer");
    *parsed = result;
    return 0;
}
