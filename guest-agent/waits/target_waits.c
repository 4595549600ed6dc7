#include "waits/target_waits.h"

#include <arpa/inet.h>

#include "base/text.h"
#include "tasks/top.h"

/* One group of a sample, and what the target's other threads did meanwhile. */
struct addition {
    const struct sampled_wait *wait;
    uint64_t ns;
    bool any_running, any_on_disk;
};

void target_waits_deinit(struct target_waits *sums)
{
    list_total_deinit(&sums->ports);
    list_total_deinit(&sums->peers);
    list_total_deinit(&sums->locks);
    list_total_deinit(&sums->functions);
    *sums = (struct target_waits){0};
}

static void add_port(struct target_waits *sums, uint16_t port, uint64_t ns)
{
    struct list_row row = {ROW_ADDRESS, .name = "unix", .amount = ns};
    if (port)
        TEXT_FORMAT(row.name, "%u", port);
    list_total_add(&sums->ports, &row);
}

static void name_address(struct list_row *row, const struct wait_group *call)
{
    struct in6_addr address;
    char text[INET6_ADDRSTRLEN];
    memcpy(&address, call->address, sizeof address);
    if (IN6_IS_ADDR_V4MAPPED(&address))
        TEXT_FORMAT(row->name, "%s:%u", inet_ntop(AF_INET, call->address + 12, text, sizeof text),
                    call->port);
    else
        TEXT_FORMAT(row->name, "[%s]:%u", inet_ntop(AF_INET6, &address, text, sizeof text), call->port);
}

static void add_call(struct target_waits *sums, const struct selection *selection, struct addition part,
                     bool is_new)
{
    const struct wait_group *call = &part.wait->group;
    struct list_row row = {call->peer_pid ? ROW_GUEST_PROCESS : ROW_ADDRESS, call->peer_pid,
                           .figures = {part.ns, [PEER_HELD_NS] = call->is_held ? part.ns : 0,
                                       [PEER_SLOW_NS] = call->is_held && call->is_slow ? part.ns : 0,
                                       [PEER_SAMPLES] = is_new && call->is_held ? call->count : 0,
                                       [PEER_AGE_NS] = is_new && call->is_held ? call->age_ns : 0,
                                       [PEER_PORT] = call->port ? call->port : UNMEASURED,
                                       [PEER_MAC] = part.wait->mac ? part.wait->mac : UNMEASURED}};
    struct tracked_process *peer = map_get(selection_all_processes(selection), call->peer_pid);
    if (!call->peer_pid)
        name_address(&row, call);
    else if (peer)
        top_name(peer, row.name);
    sums->upstream_ns += part.ns;
    list_add_by_name(&sums->peers.rows, &row);
}

static void add_function(struct target_waits *sums, const char *name, size_t role, uint64_t ns)
{
    struct list_row row = {ROW_FUNCTION, .amount = ns};
    row.figures[role] = ns;
    TEXT_COPY(row.name, name);
    list_total_add(&sums->functions, &row);
}

static void add_functions(struct target_waits *sums, struct addition part)
{
    const struct sampled_wait *wait = part.wait;
    bool is_lock = wait->group.kind == WAIT_LOCK;
    if (!wait->has_stack)
        return;
    add_function(sums, wait->names.function, is_lock ? FUNCTION_WAITING_NS : FUNCTION_RUNNING_NS, part.ns);
    add_function(sums, wait->names.caller, is_lock ? FUNCTION_WAITERS_CALLER_NS : FUNCTION_RUNNERS_CALLER_NS,
                 part.ns);
    if (wait->holder_tid)
        add_function(sums, wait->holder_function, FUNCTION_HOLDING_NS, part.ns);
}

/* The figure that says what the holder did, or 0. One that is not known may be any thread of the target. */
static size_t holders_figure(struct addition part)
{
    const struct sampled_wait *wait = part.wait;
    if (!wait->holder_tid)
        return part.any_on_disk ? LOCK_DISK_NS : part.any_running ? LOCK_RUNNING_NS : 0;
    if (wait->group.holder_awaits_reply)
        return LOCK_REPLY_NS;
    static const size_t figures[ACTIVITY_IDLE + 1] = {[ACTIVITY_RUNNING] = LOCK_RUNNING_NS,
                                                      [ACTIVITY_DISK] = LOCK_DISK_NS,
                                                      [ACTIVITY_TIMER] = LOCK_TIMER_NS,
                                                      [ACTIVITY_MUTEX] = LOCK_OTHER_LOCK_NS};
    return figures[wait->holder_activity];
}

static void add_lock(struct target_waits *sums, struct addition part)
{
    const struct sampled_wait *wait = part.wait;
    struct list_row row = {wait->holder_tid ? ROW_THREAD : ROW_GUEST_PROCESS, wait->holder_tid,
                           .amount = part.ns};
    row.figures[holders_figure(part)] = part.ns;
    TEXT_COPY(row.name, wait->holder_name);
    sums->lock_ns += part.ns;
    list_add_by_name(&sums->locks.rows, &row);
}

void target_waits_add(struct target_waits *sums, const struct selection *selection, size_t target,
                      const sampled_wait_vec *waits, uint64_t span_ns, bool is_new)
{
    uint64_t counts[WAIT_DISK + 1] = {0};
    VEC_EACH(wait, waits)
        if (selection_contains(selection, target, (pid_t)wait->group.pid))
            counts[wait->group.kind] += wait->group.count;
    sums->requests_ns += counts[WAIT_REQUEST] * span_ns;
    sums->unserved_ns +=
        quantity_rise(counts[WAIT_RUNNING] + counts[WAIT_DISK], counts[WAIT_REQUEST]) * span_ns;
    sums->unread_ns += counts[WAIT_UNREAD] * span_ns;
    struct addition part = {.any_running = counts[WAIT_RUNNING] > 0, .any_on_disk = counts[WAIT_DISK] > 0};
    VEC_EACH(wait, waits) {
        const struct wait_group *group = &wait->group;
        if (!selection_contains(selection, target, (pid_t)group->pid))
            continue;
        part.wait = wait;
        part.ns = group->count * span_ns;
        add_functions(sums, part);
        if (group->kind == WAIT_CALL)
            add_call(sums, selection, part, is_new);
        else if (group->kind == WAIT_LOCK)
            add_lock(sums, part);
        else if (group->kind <= WAIT_UNREAD)
            add_port(sums, group->port, part.ns);
        sums->overdue_ns += group->kind == WAIT_UNREAD && group->is_slow ? part.ns : 0;
    }
}

void target_waits_read(struct target_waits *sums, bool with_functions, struct target_reading *reading)
{
    reading->requests_ns = sums->requests_ns;
    reading->unserved_ns = sums->unserved_ns;
    reading->unread_ns = sums->unread_ns;
    reading->overdue_ns = sums->overdue_ns;
    reading->lock_ns = sums->lock_ns;
    reading->upstream_ns = sums->upstream_ns;
    list_total_read(&sums->ports, true, &reading->ports);
    list_total_read(&sums->peers, true, &reading->peers);
    list_total_read(&sums->locks, true, &reading->locks);
    list_total_read(&sums->functions, with_functions, &reading->functions);
}
