#include "privileged/exits_bpf.h"

#include <fcntl.h>

#include "base/scope.h"
#include "privileged/handlers.h"

enum {
    /* For vCPUs that are plugged in, or not yet made, between two readings. */
    SPARE_ROWS = 48,
};

static int reply_with_copy(struct broker_message *reply, int fd, struct error *error)
{
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (copy < 0)
        return error_errno(error, errno, "cannot pass on the counters of exits");
    VEC_PUSH(&reply->fds, copy);
    return 0;
}

/* Twice what it needs, so that threads can be replaced, and never so many that it starves another VM. */
static uint32_t row_limit(const struct bpf_slot *slot)
{
    return 2 * slot->vcpus + SPARE_ROWS / 3;
}

static int provide_rows(struct exits_bpf *exits, struct error *error)
{
    size_t wanted = SPARE_ROWS;
    for (size_t i = 0; i < exits->slots.count; i++) {
        const struct bpf_slot *slot = &exits->slots.items[i];
        uint64_t taken = BPF_MEMORY_READ(exits->memory.vms[i].rows);
        if (slot->serial)
            wanted += MAX(slot->vcpus, MIN(taken, row_limit(slot)));
    }
    while (bpf_memory_row_count(&exits->memory) < MIN(wanted, (size_t)LAYOUT_ROWS)) {
        AUTO_CLOSE int fd = exits_program_add_bank(&exits->program, (uint32_t)exits->bank_fds.count);
        if (fd < 0)
            return error_errno(error, errno, "cannot add counters of exits");
        if (bpf_memory_map_bank(&exits->memory, fd, error) < 0)
            return -1;
        VEC_PUSH(&exits->bank_fds, scope_take_fd(&fd));
    }
    return 0;
}

/* Stops counting a slot's pid, and takes its threads' rows from them. The rows keep their counts. */
static void retire(struct exits_bpf *exits, struct bpf_slot *slot)
{
    exits_program_unwatch(&exits->program, slot->pid);
    for (size_t i = 0; i < bpf_memory_row_count(&exits->memory); i++) {
        const struct layout_row *row = bpf_memory_row(&exits->memory, i);
        if (BPF_MEMORY_READ(row->serial) == slot->serial)
            exits_program_forget_thread(&exits->program, slot->pid, row->tid);
    }
    slot->is_retired = true;
}

static void remove_vm(struct exits_bpf *exits, uint32_t index)
{
    struct bpf_slot *slot = &exits->slots.items[index];
    if (!slot->is_retired)
        retire(exits, slot);
    for (size_t i = 0; i < bpf_memory_row_count(&exits->memory); i++) {
        struct layout_row *row = bpf_memory_row(&exits->memory, i);
        if (BPF_MEMORY_READ(row->serial) != slot->serial)
            continue;
        memset(row, 0, exits->memory.row_size);
        exits_program_offer_row(&exits->program, (uint32_t)i);
    }
    *slot = (struct bpf_slot){0};
}

/* It can be asked again, in case the main process had no room for the descriptor. */
int handle_load_exits_program(struct broker_call *call, struct error *error)
{
    struct exits_bpf *exits = &call->state->exits;
    struct layout_settings settings = {.kind_offset = call->request.index,
                                       .code_offset = (uint32_t)call->request.value};
#ifdef __aarch64__
    settings.announces_reads = true;
#endif
    if (!exits->program.object &&
        exits_program_load(&exits->program, call->state->plan->exits_mode, &settings, error) < 0)
        return -1;
    exits->memory.row_size = exits->program.row_size;
    exits->memory.writable = true;
    if (!exits->memory.vms && bpf_memory_map_vms(&exits->memory, exits->program.vms_fd, error) < 0)
        return -1;
    return reply_with_copy(&call->reply, exits->program.vms_fd, error);
}

static int make_room(struct exits_bpf *exits, uint32_t index, uint32_t vcpus, struct error *error)
{
    struct bpf_slot *slot = &exits->slots.items[index];
    slot->vcpus = MAX(slot->vcpus, vcpus);
    if (provide_rows(exits, error) < 0)
        return -1;
    exits->memory.vms[index].row_limit = row_limit(slot);
    return 0;
}

int handle_watch_exits(struct broker_call *call, struct error *error)
{
    struct exits_bpf *exits = &call->state->exits;
    uint32_t pid = call->request.pid;
    if (!exits->memory.vms)
        return refuse_unplanned(error);
    /* A new VMM may have the pid of one that has ended and is still to be read. */
    VEC_EACH(slot, &exits->slots)
        if (slot->pid == pid && !slot->is_retired)
            retire(exits, slot);

    uint32_t index = 0;
    while (index < exits->slots.count && exits->slots.items[index].serial)
        index++;
    if (index == LAYOUT_VMS)
        return error_set(error, "the exits of at most %d VMs can be counted", LAYOUT_VMS);
    if (index == exits->slots.count)
        (void)VEC_ADD(&exits->slots);
    exits->slots.items[index] = (struct bpf_slot){
        .pid = pid, .serial = ++exits->last_serial, .start_ticks = call->request.start_ticks};
    exits->memory.vms[index] = (struct layout_vm){.serial = exits->last_serial};

    int result = make_room(exits, index, call->vm.identity.vcpus, error);
    if (result == 0 && exits_program_watch(&exits->program, pid, index) < 0)
        result = error_errno(error, errno, "cannot watch process %u", pid);
    if (result < 0)
        remove_vm(exits, index);
    else
        byte_vec_append(&call->reply.data, &index, sizeof index);
    return result;
}

static bool names_a_slot(const struct broker_call *call)
{
    const struct exits_bpf *exits = &call->state->exits;
    return call->request.index < exits->slots.count && exits->slots.items[call->request.index].serial;
}

int handle_grow_exit_banks(struct broker_call *call, struct error *error)
{
    struct exits_bpf *exits = &call->state->exits;
    if (!names_a_slot(call))
        return refuse_unplanned(error);
    uint32_t index = call->request.index;
    bool is_running = broker_state_find_vm(call->state, exits->slots.items[index].pid, &call->vm);
    int result = make_room(exits, index, is_running ? call->vm.identity.vcpus : 0, error);
    byte_vec_append(&call->reply.data, &call->request.value, sizeof call->request.value);
    for (uint64_t bank = call->request.value; bank < exits->bank_fds.count && result == 0; bank++)
        result = reply_with_copy(&call->reply, exits->bank_fds.items[bank], error);
    return result;
}

int handle_unwatch_exits(struct broker_call *call, struct error *error)
{
    (void)error;
    struct exits_bpf *exits = &call->state->exits;
    VEC_EACH(slot, &exits->slots)
        if (slot->serial && slot->pid == call->request.pid && slot->start_ticks == call->request.start_ticks)
            remove_vm(exits, (uint32_t)(slot - exits->slots.items));
    return 0;
}
