#include "privileged/steal.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/parse.h"
#include "base/text.h"
#include "perf/kernel_types.h"
#include "perf/namespace.h"
#include "privileged/handlers.h"
#include "privsep/steal_layout.h"

/* From embed.cmake. The size is 0 in a build without clang. */
extern const char steal_object[];
extern const size_t steal_object_size;

enum {
    CHARGES_PER_BATCH = 256,
    BATCHES_MAX = STEAL_CHARGES / CHARGES_PER_BATCH
};

/* Its descriptors last as long as the process. */
struct steal_program {
    struct bpf_object *object;
    int vcpus_fd, charges_fd;
};

static int find_settings(struct steal_settings *settings, struct error *error)
{
    static const char *const names[] = {"pid", "tgid", "comm", "flags", "__state", "state"};
    struct kernel_member members[ARRAY_COUNT(names)];
    for (size_t i = 0; i < ARRAY_COUNT(names); i++)
        members[i] = (struct kernel_member){.type = "task_struct", .name = names[i]};
    kernel_types_find(KERNEL_TYPES_PATH, members, ARRAY_COUNT(members));
    /* The state was renamed in Linux 5.14. */
    members[4] = members[4].found ? members[4] : members[5];
    __u32 *offsets[] = {&settings->tid, &settings->pid, &settings->comm, &settings->flags, &settings->state};
    for (size_t i = 0; i < ARRAY_COUNT(offsets); i++) {
        if (!members[i].found)
            return error_set(error, "this kernel was built without CONFIG_DEBUG_INFO_BTF");
        *offsets[i] = members[i].bit_offset / 8;
    }
    return settings->pid == settings->tid + sizeof(pid_t)
               ? 0
               : error_set(error, "this kernel's task_struct has an unknown layout");
}

static int load(struct bpf_object *object, const struct steal_settings *settings, struct error *error)
{
    bpf_map__set_max_entries(bpf_object__find_map_by_name(object, "histories"),
                             (uint32_t)libbpf_num_possible_cpus());
    if (bpf_map__set_initial_value(bpf_object__find_map_by_name(object, ".rodata"), settings,
                                   sizeof *settings) < 0 ||
        bpf_object__load(object) < 0)
        return error_errno(error, errno, "cannot load the BPF program");
    struct bpf_program *hook;
    bpf_object__for_each_program(hook, object)
    {
        const char *tracepoint = text_after(bpf_program__section_name(hook), "raw_tp/");
        if (bpf_raw_tracepoint_open(tracepoint, bpf_program__fd(hook)) < 0)
            return error_errno(error, errno, "cannot attach to sched:%s", tracepoint);
    }
    return 0;
}

int handle_load_steal_program(struct broker_call *call, struct error *error)
{
    struct steal_settings settings;
    if (call->state->steal)
        return 0;
    if (steal_object_size == 0)
        return error_set(error, "this vmperf was built without clang");
    if (!perf_is_in_first_pid_namespace())
        return error_set(error, "vmperf runs in a pid namespace");
    if (find_settings(&settings, error) < 0)
        return -1;
    libbpf_set_print(NULL);
    LIBBPF_OPTS(bpf_object_open_opts, options, .object_name = "vmperf");
    struct steal_program program = {.object =
                                        bpf_object__open_mem(steal_object, steal_object_size, &options)};
    if (!program.object)
        return error_errno(error, errno, "cannot open the embedded program");
    if (load(program.object, &settings, error) < 0) {
        bpf_object__close(program.object);
        return -1;
    }
    program.vcpus_fd = bpf_object__find_map_fd_by_name(program.object, "vcpus");
    program.charges_fd = bpf_object__find_map_fd_by_name(program.object, "charges");
    call->state->steal = memory_copy(&program, sizeof program);
    return 0;
}

void steal_follow_vcpu(const struct steal_program *program, uint32_t vmm, uint32_t tid)
{
    bpf_map_update_elem(program->vcpus_fd, &tid, &(struct steal_vcpu){.vmm = vmm}, BPF_NOEXIST);
}

static struct share name_holder(struct broker_state *state, const struct steal_key *key,
                                const struct steal_charge *charge)
{
    struct share share = {.kind = SHARE_KERNEL, .amount = charge->wait_ns};
    struct vm_process vm;
    uint64_t pid = key->holder;
    TEXT_FORMAT(share.name, "%.*s", (int)sizeof charge->comm - 1,
                key->kind == STEAL_IDLE ? "" : charge->comm);
    /* Before Linux 6.4, a VM's vhost workers are kernel threads that are named after it. */
    bool is_worker = key->kind == STEAL_KERNEL && text_after(share.name, "vhost-") &&
                     parse_u64(text_after(share.name, "vhost-"), &pid);
    if (key->kind == STEAL_OWN_VCPU || key->kind == STEAL_OWN_VMM || (is_worker && pid == key->vmm))
        return (struct share){key->kind == STEAL_OWN_VCPU ? SHARE_OWN_VCPU : SHARE_OWN_VMM, 0, "",
                              charge->wait_ns};
    if (key->kind != STEAL_PROCESS && !is_worker) {
        share.name[strcspn(share.name, "/")] = '\0';
        return share;
    }
    share.id = (uint32_t)pid;
    share.kind = broker_state_find_vm(state, (uint32_t)pid, &vm) ? SHARE_VM : SHARE_PROCESS;
    char comm[32];
    /* The charge has the name of one of its threads. */
    if (share.kind == SHARE_VM)
        TEXT_COPY(share.name, vm.identity.name);
    else if (file_read_line(comm, sizeof comm, "/proc/%u/comm", (uint32_t)pid))
        TEXT_COPY(share.name, comm);
    return share;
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
            wait.vmm = keys[i].vmm;
            wait.share = name_holder(call->state, &keys[i], &charges[i]);
            byte_vec_append(&call->reply.data, &wait, sizeof wait);
        }
    }
    return 0;
}
