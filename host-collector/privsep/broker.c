#include "privsep/broker.h"

#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/proc.h"
#include "base/scope.h"
#include "privileged/broker_main.h"
#include "privsep/channel.h"
#include "privsep/privileges.h"

struct broker {
    const struct broker_plan *plan;
    pid_t child;
    int channel;
    /* The last scan, which is sent again only when it has changed. */
    uint64_t generation;
    vm_process_vec vms;
};

void broker_plan_deinit(struct broker_plan *plan)
{
    VEC_FREE(&plan->addresses);
    VEC_FREE(&plan->files);
    VEC_FREE(&plan->services);
}

/* After a failure in mid-message the two sides are out of step for good. */
static int fail_channel(struct broker *broker, struct error *error)
{
    shutdown(broker->channel, SHUT_RDWR);
    return error_errno(error, EPIPE, "vmperf's privileged process has ended");
}

static int await_reply(struct broker *broker, struct broker_message *reply, struct error *error)
{
    struct channel_label label;
    bool fds_lost;
    int result = 0;
    if (channel_receive(broker->channel, CHANNEL_REPLY_MAX, &label, reply, &fds_lost) < 0) {
        result = fail_channel(broker, error);
    } else if (label.kind != CHANNEL_DONE) {
        if (error && reply->data.count == sizeof *error)
            memcpy(error, reply->data.items, sizeof *error);
        result = -1;
    } else if (fds_lost) {
        result = error_errno(error, EMFILE, "the limit on descriptors (ulimit -Hn) is too low");
    }
    if (result < 0)
        broker_message_deinit(reply);
    return result;
}

static int exchange(struct broker *broker, struct channel_label label, const void *data, size_t size,
                    struct broker_message *reply, struct error *error)
{
    if (size > CHANNEL_REQUEST_MAX)
        return error_errno(error, EMSGSIZE, "a request to the privileged process");
    const struct broker_message request = {.data = {.items = (uint8_t *)data, .count = size}};
    if (channel_send(broker->channel, label, &request) < 0)
        return fail_channel(broker, error);
    return await_reply(broker, reply, error);
}

/* Returns the reply's descriptor, or 0 if it has none. */
static int ask(struct broker *broker, enum channel_kind kind, uint64_t argument, struct error *error)
{
    struct broker_message reply = {0};
    if (exchange(broker, (struct channel_label){kind, argument}, NULL, 0, &reply, error) < 0)
        return -1;
    int fd = reply.fds.count ? scope_take_fd(&reply.fds.items[0]) : 0;
    broker_message_deinit(&reply);
    return fd;
}

/* Signals are blocked until the child has set its own handling. */
static pid_t fork_privileged(const struct broker_plan *plan, int channel)
{
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    pid_t child = fork();
    if (child == 0)
        _exit(privileged_run(plan, channel));
    int saved = errno;
    sigprocmask(SIG_SETMASK, &before, NULL);
    errno = saved;
    return child;
}

struct broker *broker_create(const struct broker_plan *plan, struct error *error)
{
    proc_raise_fd_limit();
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0) {
        error_format(error, errno, "cannot make a socket pair");
        return NULL;
    }
    pid_t child = fork_privileged(plan, ends[1]);
    if (child < 0)
        error_format(error, errno, "cannot start the privileged process");
    close(ends[1]);

    struct broker *broker = NEW(struct broker);
    *broker = (struct broker){.plan = plan, .child = child, .channel = ends[0]};
    struct broker_message ready = {0};
    if (child < 0 || await_reply(broker, &ready, error) < 0 || privileges_drop(error) < 0) {
        broker_destroy(broker);
        broker = NULL;
    }
    broker_message_deinit(&ready);
    return broker;
}

void broker_destroy(struct broker *broker)
{
    if (!broker)
        return;
    shutdown(broker->channel, SHUT_RDWR);
    close(broker->channel);
    if (broker->child > 0)
        TEMP_FAILURE_RETRY(waitpid(broker->child, NULL, 0));
    VEC_FREE(&broker->vms);
    free(broker);
}

static void replace_vms(vm_process_vec *vms, const void *items, size_t count)
{
    vms->count = count;
    if (count)
        memcpy(VEC_RESERVE(vms, count), items, count * sizeof *vms->items);
}

int broker_scan(struct broker *broker, vm_process_vec *vms, size_t *hidden, struct error *error)
{
    struct broker_message reply = {0};
    if (exchange(broker, (struct channel_label){CHANNEL_SCAN, broker->generation}, NULL, 0, &reply, error) <
        0)
        return -1;
    struct channel_scan head;
    memcpy(&head, reply.data.items, sizeof head);
    if (head.generation != broker->generation)
        replace_vms(&broker->vms, reply.data.items + sizeof head,
                    (reply.data.count - sizeof head) / sizeof(struct vm_process));
    broker_message_deinit(&reply);
    broker->generation = head.generation;
    *hidden = head.hidden;
    replace_vms(vms, broker->vms.items, broker->vms.count);
    return 0;
}

int broker_dial_vm(struct broker *broker, uint32_t pid, struct error *error)
{
    return ask(broker, CHANNEL_DIAL_VM, pid, error);
}

int broker_dial_address(struct broker *broker, size_t index, struct error *error)
{
    return ask(broker, CHANNEL_DIAL_ADDRESS, index, error);
}

int broker_file(struct broker *broker, size_t index, struct error *error)
{
    return ask(broker, CHANNEL_FILE, index, error);
}

int broker_signal_command(struct broker *broker, int signal, struct error *error)
{
    return ask(broker, CHANNEL_SIGNAL, (uint64_t)signal, error);
}

int broker_call(struct broker *broker, const struct broker_service *service, const void *request, size_t size,
                struct broker_message *reply, struct error *error)
{
    size_t index = 0;
    while (index < broker->plan->services.count && broker->plan->services.items[index] != service)
        index++;
    return exchange(broker, (struct channel_label){CHANNEL_SERVICE, index}, request, size, reply, error);
}
