#include "privileged/discover/discovery.h"

#include <time.h>

#include "base/backoff.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/scope.h"
#include "privileged/discover/kvm_events.h"
#include "privileged/discover/libvirt_status.h"
#include "privileged/discover/vhost_events.h"
#include "privileged/discover/vm_describe.h"
#include "privileged/discover/vm_descriptors.h"
#include "privileged/discover/vmm_query.h"

/* Reading one descriptor's link takes 2 to 8 us. These are the times to let pass for each link that is read.
 */
#define NS_PER_LINK NS_PER_MS /* between two looks at one process */
/* Over all the VMs, and over all other processes: 0.1% of a core. */
#define SWEEP_NS_PER_LINK (4 * NS_PER_MS)
/* Over the VMs that may have had a device plugged in. Any user of /dev/vhost-vsock can cause that look. */
#define HOTPLUG_NS_PER_LINK (NS_PER_MS / 10)
#define LOOK_PERIOD_NS (30 * NS_PER_SECOND)
/* Where KVM's announcements can be relied on, listing /proc and sweeping are only a safety net. */
#define ANNOUNCED_LIST_PERIOD_NS (15 * NS_PER_SECOND)
#define ANNOUNCED_SWEEP_FACTOR 10
#define NEVER UINT64_MAX
/* How long a scan waits for a VMM whose memory or file system does not answer. */
#define FIRST_PATIENCE_NS (3 * NS_PER_SECOND)
#define PATIENCE_NS (500 * NS_PER_MS)

enum {
    LINKS_PER_LOOK = 8, /* what the rest of a look costs, in links */
    /* How long a scan waits for VMMs' APIs. A command that scans only once needs their answers in the first.
     */
    FIRST_QUERY_WAIT_MS = 800,
    QUERY_WAIT_MS = 200,
    SECOND_LOOK_US = 50000,
};

struct process {
    pid_t pid;
    bool hidden;
    size_t cost;            /* of the last look, in links */
    uint64_t changed_ns;    /* when it started, or last did what a starting VM does */
    bool looked, half_made; /* in this scan */
    uint64_t due_ns;        /* when to look again */
    struct found_vm *vm;
};

typedef VEC(struct process) process_vec;

struct discovery {
    int events;
    bool announced; /* every new VM is expected to come as an event */
    uint64_t list_due_ns;
    struct libvirt_status *libvirt;
    struct vhost_events vhost_events;
    unsigned vhost_news; /* not yet acted on */
    uint64_t hotplug_due_ns;
    uint64_t now_ns;              /* CLOCK_BOOTTIME, which processes' start times use */
    process_vec processes;        /* by pid */
    size_t vms_cost, others_cost; /* of a look at each, in links */
    struct patience patience;
    size_t hidden;
    bool changed;
    uint64_t generation;
    found_vm_vec found;
    vm_process_vec vms;
};

struct discovery *discovery_create(void)
{
    struct discovery *discovery = NEW(struct discovery);
    discovery->events = kvm_events_open();
    discovery->announced = discovery->events >= 0 && kvm_events_are_dependable();
    discovery->libvirt = libvirt_status_create(LIBVIRT_STATUS_FOLDER);
    discovery->vhost_events = VHOST_EVENTS_INIT;
    return discovery;
}

void discovery_destroy(struct discovery *discovery)
{
    if (!discovery)
        return;
    if (discovery->events >= 0)
        close(discovery->events);
    libvirt_status_destroy(discovery->libvirt);
    vhost_events_deinit(&discovery->vhost_events);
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

static struct process *find_process(const struct discovery *discovery, pid_t pid)
{
    if (!pid || !discovery->processes.items)
        return NULL;
    return bsearch(&pid, discovery->processes.items, discovery->processes.count, sizeof(struct process),
                   compare_pids);
}

static struct process *process_of_thread(const struct discovery *discovery, pid_t thread)
{
    char status[512];
    file_read(status, sizeof status, "/proc/%d/status", thread);
    const char *line = strstr(status, "\nTgid:");
    return find_process(discovery, line ? (pid_t)strtol(line + strlen("\nTgid:"), NULL, 10) : 0);
}

/* An announced process is due at once, however old: some VMMs wait for hours before they make their VM. */
static int gather_news(struct discovery *discovery, struct error *error)
{
    int_vec threads = {0};
    bool lost = discovery->events >= 0 && !kvm_events_take(discovery->events, &threads);
    int result = 0;
    if (lost || threads.count || discovery->list_due_ns <= discovery->now_ns) {
        result = list_processes(discovery, error);
        discovery->list_due_ns =
            discovery->announced && result == 0 ? discovery->now_ns + ANNOUNCED_LIST_PERIOD_NS : 0;
    }
    VEC_EACH(thread, &threads) {
        struct process *process = process_of_thread(discovery, *thread);
        if (process) {
            process->changed_ns = discovery->now_ns;
            process->due_ns = 0;
        }
    }
    lost |= result < 0 && threads.count;
    VEC_FREE(&threads);
    if (lost) {
        /* Anyone with /dev/kvm can make events get lost, so a look at everything has a price limit too. */
        uint64_t soon_ns = discovery->now_ns + discovery->others_cost * NS_PER_LINK / 4;
        VEC_EACH(process, &discovery->processes)
            process->due_ns = MIN(process->due_ns, soon_ns);
    }
    return result;
}

/* libvirt says which of its VMs has changed. Of the other QEMUs, any may be the one that has opened the
 * device. */
static void gather_hotplugs(struct discovery *discovery)
{
    int_vec pids = {0};
    libvirt_status_refresh(discovery->libvirt, &pids);
    VEC_EACH(pid, &pids) {
        struct process *process = find_process(discovery, *pid);
        if (process)
            process->due_ns = 0;
    }
    VEC_FREE(&pids);

    discovery->vhost_news |= vhost_events_take(&discovery->vhost_events);
    if (!discovery->vhost_news || discovery->now_ns < discovery->hotplug_due_ns)
        return;
    discovery->hotplug_due_ns = discovery->now_ns;
    VEC_EACH(process, &discovery->processes) {
        struct found_vm *vm = process->vm;
        if (!vm || vm->arguments.kind != VMM_QEMU || vm->process.manager == VM_MANAGER_LIBVIRT)
            continue;
        process->due_ns = 0;
        discovery->hotplug_due_ns += process->cost * HOTPLUG_NS_PER_LINK;
        if (discovery->vhost_news & VHOST_MAY_BE_REPLACED)
            found_vm_doubt_cid(vm);
    }
    discovery->vhost_news = 0;
}

static bool is_alive(const struct found_vm *vm)
{
    if (vm->directory >= 0)
        return vm_descriptor_is_vm(vm->directory, vm->vm_fd);
    struct proc_stat stat;
    return proc_read_stat((pid_t)vm->process.identity.pid, &stat) && stat.state != 'Z' &&
           stat.start_ticks == vm->process.start_ticks;
}

/* `descriptors` is NULL if they are hidden from us. Returns false after a shortage of descriptors or memory.
 */
static bool update_vm(struct discovery *discovery, struct process *process, const struct proc_stat *stat,
                      const struct vm_descriptors *descriptors)
{
    bool proven = descriptors && descriptors->vm_fd >= 0;
    if (process->vm && (process->vm->process.start_ticks != stat->start_ticks ||
                        process->vm->proven != proven || found_vm_is_readable_again(process->vm)))
        forget_vm(discovery, process);
    if (descriptors && !proven) {
        forget_vm(discovery, process);
        return true;
    }

    bool is_new = !process->vm;
    struct found_vm *vm = process->vm =
        is_new ? found_vm_create(process->pid, stat, proven, &discovery->patience) : process->vm;
    discovery->changed |= is_new && vm;
    if (!vm)
        return !errno_is_transient(errno);
    if (!proven)
        return true;
    if (found_vm_take_descriptors(vm, descriptors, &discovery->patience)) {
        discovery->changed = true;
        if (discovery->generation) /* more may follow; but in the first scan all is new, however old */
            process->changed_ns = discovery->now_ns;
    }
    const struct vm_identity *identity = &vm->process.identity;
    discovery->changed |=
        found_vm_take_domain(vm, libvirt_status_find(discovery->libvirt, identity->pid, identity->uuid));
    return true;
}

/* Whether it has begun to make a VM, and not finished. */
static bool is_half_made(const struct process *process, const struct vm_descriptors *descriptors)
{
    if (!process->vm)
        return descriptors->has_kvm;
    return process->vm->proven &&
           (!descriptors->vcpus.count ||
            (process->vm->arguments.vsock == VM_VSOCK_VHOST && process->vm->vhost_vsock_fd < 0));
}

/* The longer a process has been as it is, and the more a look costs, the later the next one. */
static uint64_t next_look_delay(const struct discovery *discovery, const struct process *process)
{
    size_t all_cost = process->vm ? discovery->vms_cost : discovery->others_cost;
    uint64_t period = MAX(LOOK_PERIOD_NS, all_cost * SWEEP_NS_PER_LINK);
    if (discovery->announced && !process->vm)
        period *= ANNOUNCED_SWEEP_FACTOR;
    /* Spread out, so that those found together do not all fall due together. */
    period = period / 2 + period / 64 * (uint64_t)(process->pid % 64);
    uint64_t calm_ns = discovery->now_ns - MIN(process->changed_ns, discovery->now_ns);
    uint64_t delay = calm_ns < LOOK_PERIOD_NS ? calm_ns : period;
    return MAX(process->half_made ? 0 : delay, process->cost * NS_PER_LINK);
}

static void look(struct discovery *discovery, struct process *process)
{
    struct proc_stat stat;
    if (!proc_read_stat(process->pid, &stat)) {
        process->hidden = errno == EACCES || errno == EPERM;
        if (!errno_is_transient(errno)) {
            forget_vm(discovery, process);
            process->due_ns = discovery->now_ns + LOOK_PERIOD_NS;
        }
        return;
    }
    if (stat.kernel_thread) {
        forget_vm(discovery, process);
        *process = (struct process){.pid = process->pid, .due_ns = NEVER};
        return;
    }
    uint64_t started_ns = stat.start_ticks * (NS_PER_SECOND / (uint64_t)sysconf(_SC_CLK_TCK));
    process->changed_ns = MAX(process->changed_ns, started_ns);

    struct vm_descriptors descriptors;
    bool seen = vm_descriptors_read(process->pid, stat.parent, &descriptors) == 0;
    process->hidden = !seen && stat.state != 'Z' && (errno == EACCES || errno == EPERM);
    bool is_short = !seen && errno_is_transient(errno);
    if (seen || process->hidden)
        is_short = !update_vm(discovery, process, &stat, seen ? &descriptors : NULL);
    else if (!is_short)
        forget_vm(discovery, process);
    process->cost = descriptors.count + LINKS_PER_LOOK;
    process->half_made = is_half_made(process, &descriptors);
    process->looked = !is_short; /* after a shortage it stays due */
    vm_descriptors_deinit(&descriptors);
}

/* After all the looks of a scan, because it takes what they cost together. */
static void schedule(struct discovery *discovery)
{
    discovery->vms_cost = discovery->others_cost = 0;
    VEC_EACH(process, &discovery->processes)
        *(process->vm ? &discovery->vms_cost : &discovery->others_cost) += process->cost;
    VEC_EACH(process, &discovery->processes) {
        if (process->looked)
            process->due_ns = discovery->now_ns + next_look_delay(discovery, process);
        process->looked = false;
    }
}

/* Later scans are each other's second look, but a command may scan only once. */
static void settle_doubts(struct discovery *discovery)
{
    bool has_waited = false;
    VEC_EACH(vm, &discovery->found) {
        if (!(*vm)->pause.is_in_doubt)
            continue;
        if (!has_waited)
            usleep(SECOND_LOOK_US);
        has_waited = true;
        found_vm_watch_state(*vm, &discovery->changed);
    }
}

static void publish(struct discovery *discovery)
{
    discovery->vms.count = 0;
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
    if (gather_news(discovery, error) < 0)
        return -1;

    gather_hotplugs(discovery);

    discovery->hidden = discovery->found.count = 0;
    discovery->patience.left_ns = discovery->generation ? PATIENCE_NS : FIRST_PATIENCE_NS;
    VEC_EACH(process, &discovery->processes) {
        if (process->due_ns <= discovery->now_ns ||
            (process->vm && found_vm_is_readable_again(process->vm))) {
            look(discovery, process);
            if (process->vm)
                found_vm_watch_state(process->vm, &discovery->changed);
        } else if (process->vm && !found_vm_watch_state(process->vm, &discovery->changed) &&
                   !is_alive(process->vm)) {
            look(discovery, process);
        }
        discovery->hidden += process->hidden;
        if (process->vm) {
            found_vm_watch_threads(process->vm);
            VEC_PUSH(&discovery->found, process->vm);
        }
    }
    schedule(discovery);
    if (!discovery->generation)
        settle_doubts(discovery);
    discovery->changed |=
        vmm_queries_run(&discovery->found, discovery->generation ? QUERY_WAIT_MS : FIRST_QUERY_WAIT_MS);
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
