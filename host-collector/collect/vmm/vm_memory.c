#include "collect/vmm/vm_memory.h"

#include "base/file.h"
#include "base/proc.h"
#include "resources/statistics.h"

enum {
    STATISTICS_SIZE = 4096,
    /* vCPUs that were blocked for less than one part in this many need no explanation. */
    LEAST_BLOCKED_DIVISOR = 50,
};

void vm_memory_deinit(struct vm_memory *memory)
{
    VEC_FREE(&memory->vcpus);
    VEC_FREE(&memory->last_faults);
    cgroup_limits_deinit(&memory->limits);
    list_total_deinit(&memory->holders);
}

/*
 * With asynchronous page faults, a kernel thread takes the fault and only the cgroup counts it. The cgroup
 * can hold other processes too, so that count is taken only while some of the VM is in swap.
 */
static uint64_t read_cgroups_swap_ins(const struct vm_memory *memory, int tasks)
{
    char text[STATISTICS_SIZE];
    if (!memory->limits.cgroups.count || !memory->vcpus.count)
        return UNMEASURED;
    file_read_at(tasks, text, sizeof text, "%d/status", memory->vcpus.items[0]);
    if (!quantity_or_zero(statistics_find(text, "VmSwap")))
        return UNMEASURED;
    file_read(text, sizeof text, "%s/memory.stat", memory->limits.cgroups.items[0].folder);
    return statistics_find(text, "workingset_refault_anon");
}

static uint64_t take_page_ins(struct vm_memory *memory, int tasks)
{
    struct list now = {0};
    VEC_EACH(tid, &memory->vcpus) {
        char text[1024];
        struct proc_stat stat;
        if (file_read_at(tasks, text, sizeof text, "%d/stat", *tid) > 0 && proc_parse_stat(text, &stat))
            VEC_PUSH(&now, ((struct list_row){ROW_THREAD, (uint64_t)*tid, .amount = stat.major_faults}));
    }
    uint64_t swap_ins = read_cgroups_swap_ins(memory, tasks), of_vcpus = 0, of_cgroup = 0;
    if (swap_ins != UNMEASURED)
        VEC_PUSH(&now, ((struct list_row){ROW_CGROUP, .amount = swap_ins}));
    struct list rises = list_take_rises(&memory->last_faults, now);
    VEC_EACH(rise, &rises)
        *(rise->kind == ROW_THREAD ? &of_vcpus : &of_cgroup) += rise->amount;
    VEC_FREE(&rises);
    return MAX(of_vcpus, of_cgroup);
}

void vm_memory_follow(struct vm_memory *memory, const struct host_survey *survey,
                      const struct cgroup_mount *mount, int tasks)
{
    /* Reading the first thread's stat file can block while the process execs. */
    size_t known = memory->vcpus.count;
    memory->vcpus.count = 0;
    VEC_EACH(thread, &survey->threads)
        if (thread->role == THREAD_VCPU && thread != survey->threads.items)
            VEC_PUSH(&memory->vcpus, thread->tid);
    memory->has_cgroups = mount->directory[0] && !mount->is_v1;
    cgroup_limits_forget(&memory->limits);
    const char *cgroups = (const char *)survey->cgroups.items;
    for (size_t at = 0; memory->has_cgroups && at < survey->cgroups.count; at += strlen(cgroups + at) + 1) {
        char folder[CGROUP_PATH_SIZE];
        if (cgroup_directory_parse(mount, cgroups + at, folder))
            cgroup_limits_follow(&memory->limits, mount->directory, folder);
    }
    if (memory->vcpus.count != known)
        memory->page_ins += take_page_ins(memory, tasks);
}

static void add_holder(struct vm_memory *memory, const struct host_machine *machine, uint32_t pid)
{
    struct list_row holder = machine->largest[machine->largest[0].id == pid];
    holder.amount = holder.id ? machine->span_ns : 0;
    list_total_add(&memory->holders, &holder);
}

bool vm_memory_read(struct vm_memory *memory, const struct host_machine *machine, uint32_t pid, int tasks,
                    struct host_reading *reading)
{
    uint64_t page_ins = machine->is_paging ? take_page_ins(memory, tasks) : 0;
    uint64_t blocked_ns = quantity_or_zero(reading->vcpu_blocked_ns);
    bool has_waited = page_ins || blocked_ns - memory->blocked_ns > machine->span_ns / LEAST_BLOCKED_DIVISOR;
    memory->page_ins += page_ins;
    memory->blocked_ns = blocked_ns;
    cgroup_limits_read_io(&memory->limits, machine->span_ns);
    if (has_waited) {
        cgroup_limits_read_memory(&memory->limits, machine->span_ns);
        add_holder(memory, machine, pid);
    }
    reading->page_ins =
        memory->vcpus.count && reading->vcpu_run_ns != UNMEASURED ? memory->page_ins : UNMEASURED;
    reading->host_oom_kills = machine->oom_kills;
    list_total_read(&memory->limits.io_quotas, memory->has_cgroups, &reading->io_quotas);
    list_total_read(&memory->limits.memory_limits, memory->has_cgroups, &reading->memory_limits);
    list_total_read(&memory->holders, true, &reading->memory_holders);
    return has_waited;
}
