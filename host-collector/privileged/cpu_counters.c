#include "privileged/cpu_counters.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>

#include "base/backoff.h"
#include "base/proc.h"
#include "base/scope.h"
#include "ebpf/object.h"
#include "perf/namespace.h"
#include "privileged/cpu_groups.h"
#include "privileged/handlers.h"
#include "privileged/mediated.h"

EBPF_IMAGE(cpu_counters_object);

struct counted_vm {
    struct host_events_row row; /* all zeroes in a free slot */
    bool has_ended;             /* it was gone at the last reading */
};

/* It lasts as long as the process. */
struct cpu_counters {
    struct host_events_reply head;
    VEC(struct host_event_groups) events;
    cpu_group_vec groups;
    int_vec cpus, clocks;
    struct ebpf *object;
    const struct cpu_slice *slices;
    struct group_total *totals;

    pthread_mutex_t lock; /* over the rest, which two lanes use */
    VEC(struct counted_vm) vms;
    bool has_new_owner; /* it may be on a CPU that has had no switch since */
};

static void destroy(struct cpu_counters *counters)
{
    ebpf_close(counters->object);
    VEC_EACH(group, &counters->groups)
        cpu_group_close(group);
    VEC_EACH(clock, &counters->clocks)
        scope_close(clock);
    VEC_FREE(&counters->events);
    VEC_FREE(&counters->groups);
    VEC_FREE(&counters->cpus);
    VEC_FREE(&counters->clocks);
    free(counters);
}

static int open_events(struct cpu_counters *counters, const struct broker_plan *plan, struct error *error)
{
    bool needs_pmu = false;
    VEC_EACH(event, &plan->host_events)
        needs_pmu |= event->encoding.hardware;
    counters->head.counters =
        needs_pmu ? capacity_of_host(!host_vpmu_is_mediated()) : (struct host_counters){.free = -1};
    if (proc_online_cpus(&counters->cpus) < 0)
        return error_errno(error, errno, "cannot list the CPUs");
    VEC_EACH(event, &plan->host_events) {
        struct host_event_groups opened =
            cpu_groups_open(&counters->groups, event, counters->head.counters.mixes_modes, &counters->cpus);
        if (errno_is_transient(opened.failure))
            return error_errno(error, opened.failure, "%s", event->name);
        VEC_PUSH(&counters->events, opened);
    }
    counters->head.groups = (uint32_t)counters->groups.count;
    return 0;
}

/* The index in the program's array of a CPU's clock. The counters of its groups follow that. */
static uint32_t first_index(const struct cpu_counters *counters, size_t position)
{
    return (uint32_t)counters->cpus.items[position] * (1 + counters->head.groups * GROUP_COUNTERS);
}

static int hand_over_counters(struct cpu_counters *counters, struct error *error)
{
    int map = ebpf_map_fd(counters->object, "counters");
    for (size_t i = 0; i < counters->cpus.count; i++) {
        uint32_t index = first_index(counters, i);
        int clock = cpu_groups_open_clock(counters->cpus.items[i], -1);
        VEC_PUSH(&counters->clocks, clock);
        bool has_failed = clock < 0 || bpf_map_update_elem(map, &index, &clock, BPF_ANY) < 0;
        for (size_t next = 0; next < counters->groups.count * GROUP_COUNTERS && !has_failed; next++) {
            const struct cpu_group *group = &counters->groups.items[next / GROUP_COUNTERS];
            int fd = group->fds.items[i * GROUP_COUNTERS + next % GROUP_COUNTERS];
            index++;
            has_failed = fd >= 0 && bpf_map_update_elem(map, &index, &fd, BPF_ANY) < 0;
        }
        if (has_failed)
            return error_errno(error, errno, "cannot give the counters to the BPF program");
    }
    return 0;
}

static int load_program(struct cpu_counters *counters, struct error *error)
{
    size_t groups = counters->groups.count, cpus = (size_t)libbpf_num_possible_cpus();
    struct group_settings settings = {.groups = (uint32_t)groups};
    for (size_t i = 0; i < groups; i++) {
        settings.members[i] = (uint8_t)counters->groups.items[i].members;
        settings.has_clock[i] = counters->groups.items[i].has_clock;
    }
    if (perf_check_first_pid_namespace(error) < 0)
        return -1;
    struct ebpf *object = counters->object =
        ebpf_open(cpu_counters_object, cpu_counters_object_size, &settings, sizeof settings, error);
    if (!object)
        return -1;
    ebpf_set_entries(object, "counters", cpus * (1 + groups * GROUP_COUNTERS));
    ebpf_set_entries(object, "slices", cpus);
    ebpf_set_entries(object, "starts", groups);
    ebpf_set_entries(object, "totals", HOST_EVENT_VMS * groups);
    if (ebpf_load(object, error) < 0 || !(counters->slices = ebpf_map_array(object, "slices", error)) ||
        !(counters->totals = ebpf_map_array(object, "totals", error)) ||
        hand_over_counters(counters, error) < 0)
        return -1;
    return ebpf_attach(object, "vmperf_exit", error) < 0 ? -1 : ebpf_attach(object, "vmperf_switch", error);
}

int handle_start_host_events(struct broker_call *call, struct error *error)
{
    struct cpu_counters *counters = call->state->counters;
    if (!counters) {
        counters = NEW(struct cpu_counters);
        pthread_mutex_init(&counters->lock, NULL);
        if (open_events(counters, call->state->plan, error) < 0 ||
            (counters->groups.count && load_program(counters, error) < 0)) {
            destroy(counters);
            return -1;
        }
        call->state->counters = counters;
    }
    byte_vec_append(&call->reply.data, &counters->head, sizeof counters->head);
    VEC_EACH(event, &counters->events)
        byte_vec_append(&call->reply.data, event, sizeof *event);
    return 0;
}

int handle_stop_host_event(struct broker_call *call, struct error *error)
{
    struct cpu_counters *counters = call->state->counters;
    if (!counters || call->request.index >= counters->events.count)
        return refuse_unplanned(error);
    struct host_event_groups *event = &counters->events.items[call->request.index];
    if (event->failure || event->is_stopped)
        return 0;
    event->is_stopped = true;
    for (size_t i = 0; i < counters->cpus.count; i++) {
        for (uint32_t next = 0; next < event->groups * GROUP_COUNTERS; next++) {
            uint32_t index = first_index(counters, i) + 1 + event->first * GROUP_COUNTERS + next;
            bpf_map_delete_elem(ebpf_map_fd(counters->object, "counters"), &index);
        }
    }
    for (uint32_t group = event->first; group < event->first + event->groups; group++)
        cpu_group_close(&counters->groups.items[group]);
    return 0;
}

static struct group_total *totals_of(const struct cpu_counters *counters, const struct counted_vm *vm)
{
    return &counters->totals[(size_t)(vm - counters->vms.items) * counters->groups.count];
}

static struct counted_vm *find_slot(struct cpu_counters *counters, struct host_events_row row)
{
    struct counted_vm *free_slot = NULL;
    VEC_EACH(vm, &counters->vms) {
        if (vm->row.pid == row.pid && vm->row.start_ticks == row.start_ticks)
            return vm;
        free_slot = free_slot || vm->row.pid ? free_slot : vm;
    }
    if (!free_slot && counters->vms.count == HOST_EVENT_VMS)
        return NULL;
    free_slot = free_slot ? free_slot : VEC_ADD(&counters->vms);
    *free_slot = (struct counted_vm){.row = row};
    memset(totals_of(counters, free_slot), 0, counters->groups.count * sizeof *counters->totals);
    return free_slot;
}

bool cpu_counters_follow(struct cpu_counters *counters, const struct vm_process *vm, uint32_t pid)
{
    if (!counters->object)
        return true;
    pthread_mutex_lock(&counters->lock);
    const struct counted_vm *slot =
        find_slot(counters, (struct host_events_row){vm->identity.pid, vm->start_ticks});
    uint32_t owner = slot ? (uint32_t)(slot - counters->vms.items) + 1 : 0;
    bool is_new =
        slot && bpf_map_update_elem(ebpf_map_fd(counters->object, "owners"), &pid, &owner, BPF_NOEXIST) == 0;
    bool is_followed = is_new || (slot && errno == EEXIST);
    counters->has_new_owner |= is_new;
    pthread_mutex_unlock(&counters->lock);
    return is_followed;
}

/* A CPU that is running no VM is not disturbed. */
static void flush(struct cpu_counters *counters)
{
    int program = ebpf_program_fd(counters->object, "vmperf_flush");
    VEC_EACH(cpu, &counters->cpus)
        if (counters->has_new_owner || __atomic_load_n(&counters->slices[*cpu].vm, __ATOMIC_RELAXED))
            ebpf_run_on_cpu(program, *cpu);
    counters->has_new_owner = false;
}

int handle_read_host_events(struct broker_call *call, struct error *error)
{
    struct cpu_counters *counters = call->state->counters;
    if (!counters || !counters->object)
        return refuse_unplanned(error);
    pthread_mutex_lock(&counters->lock);
    flush(counters);
    VEC_EACH(vm, &counters->vms) {
        if (!vm->row.pid)
            continue;
        byte_vec_append(&call->reply.data, &vm->row, sizeof vm->row);
        byte_vec_append(&call->reply.data, totals_of(counters, vm),
                        counters->groups.count * sizeof *counters->totals);
        /* The main process learns of a VM's end a moment later than the broker, and then reads it once more.
         */
        if (vm->has_ended)
            *vm = (struct counted_vm){0};
        else
            vm->has_ended = !broker_state_has_vm(call->state, (uint32_t)vm->row.pid, vm->row.start_ticks);
    }
    pthread_mutex_unlock(&counters->lock);
    return 0;
}
