#include "privileged/steal.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/parse.h"
#include "base/text.h"
#include "ebpf/object.h"
#include "perf/namespace.h"
#include "privileged/handlers.h"
#include "privsep/steal_layout.h"

EBPF_IMAGE(steal_object);

enum {
    CHARGES_PER_BATCH = 256,
    BATCHES_MAX = STEAL_CHARGES / CHARGES_PER_BATCH
};

/* Its descriptors last as long as the process. */
struct steal_program {
    struct ebpf *object;
    int vcpus_fd, charges_fd;
};

static int load(struct ebpf *object, struct error *error)
{
    static const char *const hooks[] = {"vmperf_holder", "vmperf_woken", "vmperf_moved", "vmperf_ended"};
    ebpf_set_entries(object, "histories", (size_t)libbpf_num_possible_cpus());
    int result = ebpf_load(object, error);
    for (size_t i = 0; i < ARRAY_COUNT(hooks) && result == 0; i++)
        result = ebpf_attach(object, hooks[i], error);
    return result;
}

int handle_load_steal_program(struct broker_call *call, struct error *error)
{
    if (call->state->steal)
        return 0;
    if (perf_check_first_pid_namespace(error) < 0)
        return -1;
    struct steal_program program = {.object = ebpf_open(steal_object, steal_object_size, NULL, 0, error)};
    if (!program.object || load(program.object, error) < 0) {
        ebpf_close(program.object);
        return -1;
    }
    program.vcpus_fd = ebpf_map_fd(program.object, "vcpus");
    program.charges_fd = ebpf_map_fd(program.object, "charges");
    call->state->steal = memory_copy(&program, sizeof program);
    return 0;
}

void steal_follow_thread(const struct steal_program *program, uint32_t vmm, uint32_t tid, bool is_vcpu)
{
    struct steal_vcpu known, thread = {.vmm = is_vcpu ? vmm : vmm | STEAL_OF_HELPER};
    /* A thread can turn out to be a vCPU. */
    if (bpf_map_lookup_elem(program->vcpus_fd, &tid, &known) < 0 || known.vmm != thread.vmm)
        bpf_map_update_elem(program->vcpus_fd, &tid, &thread, BPF_ANY);
}

static struct list_row name_holder(struct broker_state *state, const struct steal_key *key,
                                   const struct steal_charge *charge)
{
    struct list_row row = {.kind = ROW_KERNEL, .amount = charge->wait_ns};
    if (key->kind == STEAL_UNSEEN || key->kind == STEAL_BLOCKED)
        return (struct list_row){ROW_UNKNOWN, .amount = charge->wait_ns};
    uint64_t pid = key->holder;
    TEXT_FORMAT(row.name, "%.*s", (int)sizeof charge->comm - 1, key->kind == STEAL_IDLE ? "" : charge->comm);
    /* Before Linux 6.4, a VM's vhost workers are kernel threads that are named after it. */
    bool is_worker = key->kind == STEAL_KERNEL && text_after(row.name, "vhost-") &&
                     parse_u64(text_after(row.name, "vhost-"), &pid);
    if (key->kind == STEAL_OWN_VCPU || key->kind == STEAL_OWN_VMM ||
        (is_worker && pid == (key->vmm & ~STEAL_OF_HELPER)))
        return (struct list_row){key->kind == STEAL_OWN_VCPU ? ROW_OWN_VCPU : ROW_OWN_VMM,
                                 .amount = charge->wait_ns};
    char given[sizeof charge->comm];
    TEXT_COPY(given, row.name);
    TEXT_CLEAN(row.name, given);
    if (key->kind != STEAL_PROCESS && !is_worker) {
        row.name[strcspn(row.name, "/")] = '\0';
        return row;
    }
    row.id = (uint32_t)pid;
    broker_state_name_process(state, &row);
    return row;
}

int handle_take_vcpu_waits(struct broker_call *call, struct error *error)
{
    const struct steal_program *program = call->state->steal;
    if (!program)
        return refuse_unplanned(error);
    struct steal_key keys[CHARGES_PER_BATCH];
    struct steal_charge charges[CHARGES_PER_BATCH];
    uint64_t position = 0;
    for (int batch = 0, result = 0; result == 0 && batch < BATCHES_MAX; batch++) {
        uint32_t count = CHARGES_PER_BATCH;
        result = bpf_map_lookup_and_delete_batch(program->charges_fd, batch ? &position : NULL, &position,
                                                 keys, charges, &count, NULL);
        if (result < 0 && errno != ENOENT)
            return error_errno(error, errno, "cannot read the vCPUs' waits");
        for (uint32_t i = 0; i < count; i++) {
            struct vcpu_wait wait;
            memset(&wait, 0, sizeof wait);
            wait.vmm = keys[i].vmm & ~STEAL_OF_HELPER;
            wait.kind = keys[i].kind == STEAL_BLOCKED   ? WAIT_WHILE_BLOCKED
                        : keys[i].vmm & STEAL_OF_HELPER ? WAIT_OF_HELPER
                                                        : WAIT_OF_VCPU;
            wait.holder = name_holder(call->state, &keys[i], &charges[i]);
            byte_vec_append(&call->reply.data, &wait, sizeof wait);
        }
    }
    return 0;
}
