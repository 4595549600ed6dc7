#include "privileged/exits_bpf.h"

#include <fcntl.h>

#include "base/scope.h"

enum {
    /* For vCPUs that are plugged in, or not yet made, between two readings. */
    SPARE_ROWS = 48,
};

static int give(struct broker_message *reply, int fd, struct error *error)
{
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (copy < 0)
        return error_errno(error, errno, "cannot pass on the counters of exits");
    VEC_PUSH(&reply->fds, copy);
    return 0;
}

static int load(struct bpf_service *service, struct broker_message *reply, struct error *error)
{
    if (service->program.object)
        return error_set(error, "the program is already loaded");
    if (exits_program_load(&service->program, service->timed, error) < 0)
        return -1;
    service->memory = (struct bpf_memory){.row_size = service->program.row_size, .writable = true};
    if (bpf_memory_map_vms(&service->memory, service->program.vms_fd, error) < 0)
        return -1;
    return give(reply, service->program.vms_fd, error);
}

/* Twice what it needs, so that threads can be replaced, and never so many that it starves another VM. */
static uint32_t row_limit(const struct bpf_slot *slot)
{
    return 2 * slot->vcpus + SPARE_ROWS / 3;
}

static int provide_rows(struct bpf_service *service, struct error *error)
{
    size_t wanted = SPARE_ROWS;
    for (size_t i = 0; i < service->slots.count; i++) {
        const struct bpf_slot *slot = &service->slots.items[i];
        uint64_t taken = BPF_MEMORY_READ(service->memory.vms[i].rows);
        if (slot->serial)
            wanted += MAX(slot->vcpus, MIN(taken, row_limit(slot)));
    }
    while (bpf_memory_row_count(&service->memory) < MIN(wanted, (size_t)LAYOUT_ROWS)) {
        AUTO_CLOSE int fd = exits_program_add_bank(&service->program, (uint32_t)service->bank_fds.count);
        if (fd < 0)
            return error_errno(error, errno, "cannot add counters of exits");
        if (bpf_memory_map_bank(&service->memory, fd, error) < 0)
            return -1;
        VEC_PUSH(&service->bank_fds, scope_take_fd(&fd));
    }
    return 0;
}

static int refresh(struct bpf_service *service, const vm_process_vec *vms, uint32_t index,
                   struct error *error)
{
    struct bpf_slot *slot = &service->slots.items[index];
    const struct vm_process *vm = vm_process_find(vms, slot->pid);
    if (vm)
        slot->vcpus = MAX(slot->vcpus, vm->identity.vcpus);
    if (provide_rows(service, error) < 0)
        return -1;
    service->memory.vms[index].row_limit = row_limit(slot);
    return 0;
}

/* Stops counting a slot's pid, and takes its threads' rows from them. The rows keep their counts. */
static void retire(struct bpf_service *service, struct bpf_slot *slot)
{
    exits_program_unwatch(&service->program, slot->pid);
    for (size_t i = 0; i < bpf_memory_row_count(&service->memory); i++) {
        const struct layout_row *row = bpf_memory_row(&service->memory, i);
        if (BPF_MEMORY_READ(row->serial) == slot->serial)
            exits_program_forget_thread(&service->program, slot->pid, row->tid);
    }
    slot->pid = 0;
}

static void remove_vm(struct bpf_service *service, uint32_t index)
{
    struct bpf_slot *slot = &service->slots.items[index];
    if (slot->pid)
        retire(service, slot);
    for (size_t i = 0; i < bpf_memory_row_count(&service->memory); i++) {
        struct layout_row *row = bpf_memory_row(&service->memory, i);
        if (BPF_MEMORY_READ(row->serial) != slot->serial)
            continue;
        memset(row, 0, service->memory.row_size);
        exits_program_offer_row(&service->program, (uint32_t)i);
    }
    *slot = (struct bpf_slot){0};
}

static int add_vm(struct bpf_service *service, const vm_process_vec *vms, uint32_t pid,
                  struct broker_message *reply, struct error *error)
{
    if (!vm_process_find(vms, pid))
        return error_errno(error, ESRCH, "process %u is not a VM", pid);
    /* A new VMM may have the pid of one that has ended and is still to be read. */
    VEC_EACH(slot, &service->slots)
        if (slot->pid == pid)
            retire(service, slot);

    uint32_t index = 0;
    while (index < service->slots.count && service->slots.items[index].serial)
        index++;
    if (index == LAYOUT_VMS)
        return error_set(error, "the exits of at most %d VMs can be counted", LAYOUT_VMS);
    if (index == service->slots.count)
        (void)VEC_ADD(&service->slots);
    service->slots.items[index] = (struct bpf_slot){.pid = pid, .serial = ++service->last_serial};
    service->memory.vms[index] = (struct layout_vm){.serial = service->last_serial};

    int result = refresh(service, vms, index, error);
    if (result == 0 && exits_program_watch(&service->program, pid, index) < 0)
        result = error_errno(error, errno, "cannot watch process %u", pid);
    if (result < 0)
        remove_vm(service, index);
    else
        byte_vec_append(&reply->data, &index, sizeof index);
    return result;
}

static int act(struct bpf_service *service, const vm_process_vec *vms, struct bpf_request request,
               struct broker_message *reply, struct error *error)
{
    if (request.action == BPF_ACTION_ADD)
        return add_vm(service, vms, request.subject, reply, error);
    if (request.subject >= service->slots.count || !service->slots.items[request.subject].serial)
        return error_set(error, "no VM has the index %u", request.subject);
    if (request.action == BPF_ACTION_REFRESH)
        return refresh(service, vms, request.subject, error);
    remove_vm(service, request.subject);
    return 0;
}

static int handle_request(void *state, const vm_process_vec *vms, const struct broker_message *message,
                          struct broker_message *reply, struct error *error)
{
    struct bpf_service *service = state;
    struct bpf_request request;
    if (message->data.count != sizeof request)
        return error_set(error, "a malformed request to count exits");
    memcpy(&request, message->data.items, sizeof request);
    if (request.action == BPF_ACTION_LOAD)
        return load(service, reply, error);
    if (!service->memory.vms || request.action > BPF_ACTION_REMOVE)
        return error_set(error, "a malformed request to count exits");

    int result = act(service, vms, request, reply, error);
    for (size_t bank = request.known_banks; bank < service->bank_fds.count && result == 0; bank++)
        result = give(reply, service->bank_fds.items[bank], error);
    return result;
}

void bpf_service_init(struct bpf_service *service, bool timed, struct broker_plan *plan)
{
    *service = (struct bpf_service){.service = {.handle = handle_request, .state = service}, .timed = timed};
    VEC_PUSH(&plan->services, &service->service);
}
