/* Who uses the host's block devices, and who holds its memory. */
#include <bpf/bpf.h>

#include "base/text.h"
#include "ebpf/object.h"
#include "perf/namespace.h"
#include "privileged/handlers.h"
#include "privsep/storage_layout.h"
#include "resources/largest_process.h"

EBPF_IMAGE(storage_object);

enum {
    CHARGES_PER_BATCH = 256,
    BATCHES_MAX = STORAGE_CHARGES / CHARGES_PER_BATCH
};

int handle_load_storage_program(struct broker_call *call, struct error *error)
{
    if (call->state->storage)
        return 0;
    if (perf_check_first_pid_namespace(error) < 0)
        return -1;
    struct ebpf *object = ebpf_open(storage_object, storage_object_size, NULL, 0, error);
    if (!object || ebpf_load(object, error) < 0 || ebpf_attach(object, "vmperf_request", error) < 0) {
        ebpf_close(object);
        return -1;
    }
    call->state->storage = object;
    return 0;
}

static void add_use(struct broker_call *call, const struct storage_key *key,
                    const struct storage_charge *charge)
{
    struct storage_use use;
    char comm[sizeof charge->comm];
    memset(&use, 0, sizeof use);
    use.device = key->device;
    use.user.kind = key->pid ? ROW_PROCESS : ROW_KERNEL;
    use.user.id = key->pid;
    TEXT_FORMAT(comm, "%.*s", (int)sizeof comm - 1, key->pid ? charge->comm : "writeback");
    TEXT_CLEAN(use.user.name, comm);
    if (key->pid)
        broker_state_name_process(call->state, &use.user);
    use.user.figures[DISK_READS] = charge->requests[0];
    use.user.figures[DISK_WRITES] = charge->requests[1];
    use.user.figures[DISK_READ_BYTES] = charge->bytes[0];
    use.user.figures[DISK_WRITE_BYTES] = charge->bytes[1];
    byte_vec_append(&call->reply.data, &use, sizeof use);
}

int handle_take_storage_use(struct broker_call *call, struct error *error)
{
    const struct ebpf *object = call->state->storage;
    if (!object)
        return refuse_unplanned(error);
    struct storage_key keys[CHARGES_PER_BATCH];
    struct storage_charge charges[CHARGES_PER_BATCH];
    uint64_t position = 0;
    for (int batch = 0, result = 0; result == 0 && batch < BATCHES_MAX; batch++) {
        uint32_t count = CHARGES_PER_BATCH;
        result = bpf_map_lookup_and_delete_batch(ebpf_map_fd(object, "charges"), batch ? &position : NULL,
                                                 &position, keys, charges, &count, NULL);
        if (result < 0 && errno != ENOENT)
            return error_errno(error, errno, "cannot read who used the host's disks");
        for (uint32_t i = 0; i < count; i++)
            add_use(call, &keys[i], &charges[i]);
    }
    return 0;
}

int handle_find_memory_holders(struct broker_call *call, struct error *error)
{
    (void)error;
    struct list_row largest[LARGEST_PROCESSES];
    largest_processes_find(ROW_PROCESS, largest);
    for (size_t i = 0; i < LARGEST_PROCESSES; i++)
        broker_state_name_process(call->state, &largest[i]);
    byte_vec_append(&call->reply.data, largest, sizeof largest);
    return 0;
}
