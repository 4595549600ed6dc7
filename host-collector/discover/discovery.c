#include "discover/discovery.h"

#include <time.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/scope.h"
#include "discover/kvm_events.h"
#include "discover/vm_describe.h"
#include "discover/vm_descriptors.h"

/* Reading one descriptor's link takes about 2 us, so one a millisecond is 0.2% of a core. */
#define NS_PER_LINK NS_PER_MS
#define LOOK_PERIOD_NS (30 * NS_PER_SECOND)
#define NEVER UINT64_MAX

enum {
    LINKS_PER_LOOK = 8, /* what the rest of a look costs, in links */
};

struct process {
    pid_t pid;
    bool hidden;
    size_t cost;         /* of the last look, in links */
    uint64_t stirred_ns; /* when it started, or last did what a starting VM does */
    uint64_t due_ns;     /* when to look again */
    struct found_vm *vm;
};

typedef VEC(struct process) process_vec;

struct discovery {
    int events;
    uint64_t now_ns;       /* CLOCK_BOOTTIME, which processes' start times use */
    process_vec processes; /* by pid */
    size_t total_cost, hidden;
    bool changed;
    uint64_t generation;
    found_vm_vec found;
    vm_process_vec vms;
};

struct discovery *discovery_create(void)
{
    struct discovery *discovery = NEW(struct discovery);
    discovery->events = kvm_events_open();
    return discovery;
}

void discovery_destroy(struct discovery *discovery)
{
    if (!discovery)
        return;
    if (discovery->events >= 0)
        close(discovery->events);
    VEC_EACH(process, &discovery->processes)
        found_vm_destroy(process->vm);
    VEC_FREE(&discovery->processes);
    VEC_FREE(&discovery->found);
    VEC_FREE(&discovery->vms);
    free(discovery);
}

static void forget_vm(struct discovery *discovery, struct process *process)
{
    discovery->changed |= process->vm != NULL;
    found_vm_destroy(process->vm);
    process->vm = NULL;
}

/* Serves for a `struct process` too, which begins with its pid. */
static int compare_pids(const void *left, const void *right)
{
    return *(const pid_t *)left - *(const pid_t *)right;
}

/* Brings the list in step with /proc. A new process is due at once. */
static int list_processes(struct discovery *discovery, struct error *error)
{
    int_vec pids = {0};
    if (file_list_numbers(&pids, "/proc") < 0)
        return error_errno(error, errno, "cannot list /proc");

    /* The kernel lists them in rising order. */
    process_vec before = discovery->processes, now = {0};
    VEC_RESERVE(&now, pids.count);
    size_t next = 0;
    VEC_EACH(pid, &pids) {
        while (next < before.count && before.items[next].pid < *pid)
            forget_vm(discovery, &before.items[next++]);
        bool known = next < before.count && before.items[next].pid == *pid;
        VEC_PUSH(&now, known ? before.items[next++] : (struct process){.pid = *pid});
    }
    while (next < before.count)
        forget_vm(discovery, &before.items[next++]);
    VEC_FREE(&before);
    VEC_FREE(&pids);
    discovery->processes = now;
    return 0;
}

static struct process *process_of_thread(const struct discovery *discovery, pid_t thread)
{
    char status[512];
    file_read(status, sizeof status, "/proc/%d/status", thread);
    const char *line = strstr(status, "\nTgid:");
    pid_t pid = line ? (pid_t)strtol(line + strlen("\nTgid:"), NULL, 10) : 0;
    if (!pid || !discovery->processes.items)
        return NULL;
    return bsearch(&pid, discovery->processes.items, discovery->processes.count, sizeof(struct process),
                   compare_pids);
}

/* Firecracker and Cloud Hypervisor can wait for hours before their API has them make the VM. */
static void hear_events(struct discovery *discovery)
{
    int_vec threads = {0};
    if (discovery->events >= 0 && !kvm_events_take(discovery->events, &threads)) {
        VEC_EACH(process, &discovery->processes)
            process->due_ns = 0;
    }
    VEC_EACH(thread, &threads) {
        struct process *process = process_of_thread(discovery, *thread);
        if (process) {
            process->stirred_ns = discovery->now_ns;
            process->due_ns = 0;
        }
    }
    VEC_FREE(&threads);
}

static bool is_alive(const struct found_vm *vm)
{
    if (vm->directory >= 0)
        return vm_descriptor_is_vm(vm->directory, vm->vm_fd);
    struct proc_stat stat;
    return proc_read_stat((pid_t)vm->process.identity.pid, &stat) && stat.state != 'Z' &&
           stat.start_ticks == vm->process.start_ticks;
}

/* `descriptors` is NULL if they are hidden from us. */
static void update_vm(struct discovery *discovery, struct process *process, const struct proc_stat *stat,
                      const struct vm_descriptors *descriptors)
{
    bool proven = descriptors && descriptors->vm_fd >= 0;
    if (process->vm &&
        (process->vm->process.start_ticks != stat->start_ticks || process->vm->proven != proven))
        forget_vm(discovery, process);
    if (descriptors && !proven) {
        forget_vm(discovery, process);
        return;
    }
    bool is_new = !process->vm;
    struct found_vm *vm = process->vm = is_new ? found_vm_create(process->pid, stat, proven) : process->vm;
    discovery->changed |= is_new && vm;
    if (!proven || !vm)
        return;
    if (vm->process.identity.vcpus != descriptors->vcpus.count ||
        vm->vhost_vsock_fd != descriptors->vhost_vsock_fd) {
        discovery->changed = true;
        if (discovery->generation) /* more may follow; but in the first scan all is new, however old */
            process->stirred_ns = discovery->now_ns;
    }
    vm->process.identity.vcpus = (uint32_t)descriptors->vcpus.count;
    vm->vm_fd = descriptors->vm_fd;
    vm->vhost_vsock_fd = descriptors->vhost_vsock_fd;
}

/* Whether it has begun to make a VM, and not finished. */
static bool is_half_made(const struct process *process, const struct vm_descriptors *descriptors)
{
    if (!process->vm)
        return descriptors->has_kvm;
    return process->vm->proven &&
           (!descriptors->vcpus.count ||
            (process->vm->arguments.vsock == VM_VSOCK_VHOST && descriptors->vhost_vsock_fd < 0));
}

/* The longer a process has been as it is, and the more a look costs, the later the next one. */
static uint64_t next_look_delay(const struct discovery *discovery, const struct process *process,
                                bool half_made)
{
    uint64_t period = MAX(LOOK_PERIOD_NS, process->vm ? 0 : discovery->total_cost * NS_PER_LINK);
    /* Spread out, so that those found together do not all fall due together. */
    period += period / 64 * (uint64_t)(process->pid % 32);
    uint64_t calm_ns = discovery->now_ns - MIN(process->stirred_ns, discovery->now_ns);
    return MAX(half_made ? 0 : MIN(calm_ns / 2, period), process->cost * NS_PER_LINK);
}

static void look(struct discovery *discovery, struct process *process)
{
    struct proc_stat stat;
    if (!proc_read_stat(process->pid, &stat)) {
        process->hidden = errno == EACCES || errno == EPERM;
        if (process->hidden)
            process->due_ns = discovery->now_ns + LOOK_PERIOD_NS;
        if (errno != EMFILE)
            forget_vm(discovery, process);
        return;
    }
    if (stat.kernel_thread) {
        forget_vm(discovery, process);
        *process = (struct process){.pid = process->pid, .due_ns = NEVER};
        return;
    }
    uint64_t started_ns = stat.start_ticks * (NS_PER_SECOND / (uint64_t)sysconf(_SC_CLK_TCK));
    process->stirred_ns = MAX(process->stirred_ns, started_ns);

    struct vm_descriptors descriptors;
    bool seen = vm_descriptors_read(process->pid, stat.parent, &descriptors) == 0;
    process->hidden = !seen && stat.state != 'Z' && (errno == EACCES || errno == EPERM);
    if (seen || process->hidden)
        update_vm(discovery, process, &stat, seen ? &descriptors : NULL);
    else if (errno != EMFILE)
        forget_vm(discovery, process);
    process->cost = descriptors.count + LINKS_PER_LOOK;
    process->due_ns =
        discovery->now_ns + next_look_delay(discovery, process, is_half_made(process, &descriptors));
    vm_descriptors_deinit(&descriptors);
}

static void publish(struct discovery *discovery)
{
    discovery->found.count = discovery->vms.count = 0;
    VEC_EACH(process, &discovery->processes) {
        if (process->vm)
            VEC_PUSH(&discovery->found, process->vm);
    }
    vm_names_settle(&discovery->found);
    VEC_EACH(vm, &discovery->found)
        VEC_PUSH(&discovery->vms, (*vm)->process);
    discovery->generation++;
    discovery->changed = false;
}

int discovery_scan(struct discovery *discovery, struct error *error)
{
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    discovery->now_ns = (uint64_t)now.tv_sec * NS_PER_SECOND + (uint64_t)now.tv_nsec;
    if (list_processes(discovery, error) < 0)
        return -1;
    hear_events(discovery);

    size_t cost = 0;
    discovery->hidden = 0;
    VEC_EACH(process, &discovery->processes) {
        if (process->due_ns <= discovery->now_ns || (process->vm && !is_alive(process->vm)))
            look(discovery, process);
        cost += process->cost;
        discovery->hidden += process->hidden;
    }
    discovery->total_cost = cost;
    if (discovery->changed || !discovery->generation)
        publish(discovery);
    return 0;
}

const vm_process_vec *discovery_vms(const struct discovery *discovery)
{
    return &discovery->vms;
}

const found_vm_vec *discovery_found(const struct discovery *discovery)
{
    return &discovery->found;
}

uint64_t discovery_generation(const struct discovery *discovery)
{
    return discovery->generation;
}

size_t discovery_hidden(const struct discovery *discovery)
{
    return discovery->hidden;
}
