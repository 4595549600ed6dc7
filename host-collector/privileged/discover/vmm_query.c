#include "privileged/discover/vmm_query.h"

#include <poll.h>
#include <sys/socket.h>

#include "base/scope.h"
#include "privileged/discover/vm_describe.h"
#include "privileged/discover/vmm_dialogue.h"
#include "privileged/discover/vmm_root.h"

/* QMP serves one client at a time, so a connection must not be held for long. */
#define QUERY_LIMIT_NS (3 * NS_PER_SECOND)

void vmm_query_cancel(struct vmm_query *query)
{
    if (query->dialogue)
        close(query->fd);
    vmm_dialogue_destroy(query->dialogue);
    query->dialogue = NULL;
}

/* Returns whether it was answered. */
static bool finish(struct vmm_query *query, bool is_answered)
{
    vmm_query_cancel(query);
    query->is_wanted = !is_answered;
    if (is_answered)
        backoff_reset(&query->retry);
    else
        backoff_note_failure(&query->retry);
    return is_answered;
}

/* Empties the request. It is far smaller than a socket's buffer. */
static bool send_request(const struct vmm_query *query, byte_vec *request)
{
    bool is_sent = !request->count || send(query->fd, request->items, request->count,
                                           MSG_DONTWAIT | MSG_NOSIGNAL) == (ssize_t)request->count;
    VEC_FREE(request);
    return is_sent;
}

/* Returns true if the answer is there at once. */
static bool start(struct found_vm *vm)
{
    struct vmm_query *query = &vm->query;
    if (vm->arguments.manager == VM_MANAGER_OTHER_LIBVIRT)
        return finish(query, found_vm_read_session_status(vm));
    query->fd = vmm_root_connect((pid_t)vm->process.identity.pid, vm->arguments.control_path, NULL);
    if (query->fd < 0)
        return finish(query, false);
    byte_vec request = {0};
    query->dialogue = vmm_dialogue_create(vm->arguments.kind, &request);
    query->deadline_ns = clock_monotonic_ns() + QUERY_LIMIT_NS;
    return !send_request(query, &request) && finish(query, false);
}

/* Returns true if that completes the answer. */
static bool receive(struct found_vm *vm)
{
    struct vmm_query *query = &vm->query;
    char bytes[1 << 14];
    ssize_t size = recv(query->fd, bytes, sizeof bytes, MSG_DONTWAIT);
    if (size < 0 && errno == EAGAIN)
        return false;
    byte_vec request = {0};
    enum dialogue_status status =
        size > 0 ? vmm_dialogue_feed(query->dialogue, bytes, (size_t)size, &request, &vm->arguments)
                 : DIALOGUE_FAILED;
    if (!send_request(query, &request) || status != DIALOGUE_GOES_ON)
        return finish(query, status == DIALOGUE_ANSWERED);
    query->last_heard_ns = clock_monotonic_ns();
    return false;
}

/* One round of waiting and reading. Returns false when there is nothing more to wait for. */
static bool serve(const found_vm_vec *asked, uint64_t until_ns, bool *changed)
{
    AUTO_FREE struct pollfd *waits = memory_allocate(asked->count, sizeof *waits);
    uint64_t now_ns = clock_monotonic_ns();
    bool is_worth_waiting = false;
    for (size_t i = 0; i < asked->count; i++) {
        const struct vmm_query *query = &asked->items[i]->query;
        waits[i] = (struct pollfd){.fd = query->dialogue ? query->fd : -1, .events = POLLIN};
        /* A VMM that has failed before is waited for only once it has begun to answer. */
        is_worth_waiting |= query->dialogue && (!backoff_is_pending(&query->retry) ||
                                                query->last_heard_ns + QUERY_LIMIT_NS > now_ns);
    }
    int wait_ms = is_worth_waiting ? (int)(quantity_rise(now_ns, until_ns) / NS_PER_MS) : 0;
    if (poll(waits, asked->count, wait_ms) <= 0)
        return false;
    for (size_t i = 0; i < asked->count; i++)
        *changed |= waits[i].revents && receive(asked->items[i]);
    return now_ns < until_ns;
}

bool vmm_queries_run(const found_vm_vec *vms, int wait_ms)
{
    bool changed = false;
    found_vm_vec asked = {0};
    VEC_EACH(each, vms) {
        struct vmm_query *query = &(*each)->query;
        if (query->is_wanted && !query->dialogue && !backoff_is_waiting(&query->retry))
            changed |= start(*each);
        if (query->dialogue)
            VEC_PUSH(&asked, *each);
    }
    uint64_t until_ns = clock_monotonic_ns() + (uint64_t)wait_ms * NS_PER_MS;
    while (asked.count && serve(&asked, until_ns, &changed))
        continue;
    VEC_EACH(each, &asked) {
        if ((*each)->query.dialogue && (*each)->query.deadline_ns <= clock_monotonic_ns())
            finish(&(*each)->query, false);
    }
    VEC_FREE(&asked);
    return changed;
}
