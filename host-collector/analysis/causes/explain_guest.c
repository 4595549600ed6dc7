/* The causes whose fix is in the guest. */
#include <math.h>

#include "analysis/causes/explain.h"
#include "analysis/causes/guest_queue.h"
#include "analysis/culprits.h"
#include "analysis/derived.h"
#include "analysis/figures.h"
#include "base/text.h"

/* A thread is saturated at this share of the span, and alone in that if the next has less than this share of
 * it. */
#define SATURATED_SHARE 0.85
#define NEXT_THREAD_SHARE 0.5
/* A process is named if it is behind this share of the contention. */
#define LEAST_SHARE_OF_RIVAL 0.4

#define LEAST_REQUESTS_IN_HAND 0.25

static uint64_t thread_cpu_ns(const struct process_snapshot *thread)
{
    VEC_EACH(event, &thread->events)
        if (derived_event_is_time(event))
            return quantity_or_zero(event->count.value);
    return 0;
}

static const struct process_snapshot *find_saturated_thread(const struct target_snapshot *target)
{
    const struct process_snapshot *busiest = NULL;
    uint64_t most_ns = 0, next_ns = 0;
    VEC_EACH(thread, &target->by_thread) {
        uint64_t cpu_ns = thread->tid ? thread_cpu_ns(thread) : 0;
        next_ns = MAX(next_ns, MIN(cpu_ns, most_ns));
        busiest = cpu_ns > most_ns ? thread : busiest;
        most_ns = MAX(most_ns, cpu_ns);
    }
    return target->threads > 1 && derived_ratio(most_ns, target->span_ns) >= SATURATED_SHARE &&
                   derived_ratio(next_ns, most_ns) < NEXT_THREAD_SHARE
               ? busiest
               : NULL;
}

static bool never_halts(const struct vm_snapshot *vm)
{
    VEC_EACH(reason, &vm->exits.reasons)
        if (exit_reason_is_idle(reason->name))
            return false;
    return vm->has_exits;
}

static void explain_guests_work(struct cause *cause, struct subject subject)
{
    const struct vm_snapshot *vm = subject.vm;
    TEXT_COPY(cause->message, "running the guest's code");
    if (isnan(figure_rate(FIGURE_guest_busy_ns, vm, NULL)) &&
        (never_halts(vm) || vm->host.halt_poll_ns == UNMEASURED)) {
        cause->is_estimate = true;
        TEXT_APPEND(cause->message, ", or polling while idle, which only an agent can tell apart");
    }
    if (vm->agent == AGENT_CONNECTED || vm->targets.count > 0) {
        cause_suggest(cause, subject, "profile", "");
        return;
    }
    TEXT_COPY(cause->advice, "to see which processes, give it an agent");
    cause_suggest(cause, subject, "attach", "");
}

void explain_own_work(struct cause *cause, struct subject subject)
{
    const struct target_snapshot *target = subject.target;
    if (subject.vm->vm.vcpus > 1 && delays_is_problem(&subject.vm->delays, CAUSE_host_contention)) {
        cause->is_estimate = true;
        cause_add_evidence(cause, "some of it may be spinning on a vCPU that was waiting for a host CPU");
    }
    if (!target) {
        explain_guests_work(cause, subject);
        return;
    }
    double in_kernel = derived_ratio(target->kernel_ns, target->running_ns);
    if (in_kernel >= 0.5)
        TEXT_FORMAT(cause->message,
                    "running, ~%.0f%% of it in the kernel, as for system calls and page faults",
                    100 * fmin(in_kernel, 1));
    else
        TEXT_COPY(cause->message, "running its own code");
    cause_name_hot_function(cause, target);
    cause_cite_requests(cause, target);
    if (cause->is_problem)
        TEXT_APPEND(cause->message, ", while requests queue unread");
    const struct process_snapshot *thread = find_saturated_thread(target);
    if (thread) {
        cause_blame(cause, "thread", thread->name, thread->tid);
        TEXT_APPEND(cause->message, "; one thread is saturated, so more CPUs will not help");
        cause_add_evidence(cause, "the thread %s (%u) ran for %.0f%% of the time", thread->name, thread->tid,
                           100 * fmin(derived_ratio(thread_cpu_ns(thread), target->span_ns), 1));
    }
    cause_suggest(cause, subject, "profile", thread ? " --per-thread" : "");
}

void explain_sleeping(struct cause *cause, struct subject subject)
{
    if (!subject.target) {
        TEXT_COPY(cause->message, "idle");
        TEXT_COPY(cause->advice,
                  "measure while the guest is busy, or look at what it waits for: its clients, "
                  "its disks or other services");
        return;
    }
    const struct target_snapshot *target = subject.target;
    cause_cite_requests(cause, target);
    TEXT_APPEND(cause->message, ": %s%s",
                target->unserved_ns == UNMEASURED ? "waiting for requests, locks, timers or other services"
                : derived_ratio(target->unserved_ns, target->span_ns) >= LEAST_REQUESTS_IN_HAND
                    ? "with requests in progress, on timers or on something that cannot be told from one"
                    : "waiting for work",
                subject.target->io_wait_ns == UNMEASURED ? ", or for I/O, which this guest does not report"
                                                         : "");
    cause_suggest(cause, subject, "profile", " --off-cpu");
}

void explain_stopped(struct cause *cause, struct subject subject)
{
    char span[TEXT_NUMBER_SIZE];
    cause_add_evidence(cause, "its threads were stopped for %s in all",
                       text_duration(subject.target->stopped_ns, span));
    TEXT_COPY(cause->advice,
              "continue it with SIGCONT, detach its debugger or tracer, or thaw its cgroup; if "
              "it keeps stopping, look for a limiter such as cpulimit");
}

/* Its own threads are to blame only if the other holders do not explain the contention. */
static const struct list_row *find_rival(const struct target_snapshot *target)
{
    const struct list_row *own = NULL, *other = NULL;
    double others = 0,
           all = (double)quantity_rise(quantity_or_zero(target->queued_idle_ns), target->queued_ns);
    VEC_EACH(holder, &target->waited_for) {
        if (holder->kind != ROW_GUEST_PROCESS)
            continue;
        if (name_is_vmperf(holder->name)) {
            all -= (double)holder->amount;
        } else if (holder_is_own(holder, target)) {
            own = own ? own : holder;
        } else {
            other = other ? other : holder;
            others += (double)holder->amount;
        }
    }
    if (other && others >= 0.75 * (double)target->delays.ns[CAUSE_guest_contention])
        return (double)other->amount >= LEAST_SHARE_OF_RIVAL * others ? other : NULL;
    const struct list_row *first = own && (!other || own->amount > other->amount) ? own : other;
    return first && (double)first->amount >= LEAST_SHARE_OF_RIVAL * all ? first : NULL;
}

/* More vCPUs help only a guest that uses all that it has, on a host that has CPUs for them. */
static bool needs_vcpus(const struct vm_snapshot *vm)
{
    return guest_is_saturated(vm) && !delays_is_problem(&vm->delays, CAUSE_host_contention) &&
           !delays_is_problem(&vm->delays, CAUSE_host_throttled);
}

static void advise_on_rival(struct cause *cause, struct subject subject, const struct list_row *rival)
{
    bool is_own = rival && holder_is_own(rival, subject.target);
    /* An older agent does not say which holders are kernel threads or the target's, so it gets no advice on
     * them. */
    uint64_t kernel_ns = rival ? rival->figures[HOLDER_KERNEL_NS] : UNMEASURED;
    if (target_is_confined(subject.vm, subject.target)) {
        TEXT_APPEND(cause->message, ", on the few vCPUs that its affinity or cpuset allows");
        TEXT_COPY(cause->advice, "let it use the idle vCPUs: widen its CPU affinity or its cpuset.cpus");
        return;
    }
    if (is_own) {
        TEXT_COPY(cause->advice, "run fewer of its threads at once");
    } else if (kernel_ns != UNMEASURED && kernel_ns < rival->amount / 2) {
        TEXT_FORMAT(cause->advice, "lower the priority of %s, or move it elsewhere", rival->name);
    } else {
        TEXT_FORMAT(cause->advice, "%ssee what keeps the guest's CPUs busy",
                    needs_vcpus(subject.vm) ? "give the VM more vCPUs, or " : "");
        cause_suggest(cause, (struct subject){subject.vm, NULL}, "profile", " -a");
        return;
    }
    if (needs_vcpus(subject.vm))
        TEXT_APPEND(cause->advice, ", or give the VM more vCPUs");
}

static void cite_idle_cpus(struct cause *cause, const struct vm_snapshot *vm)
{
    double idle = guest_idle_cpus(vm);
    double all = idle + figure_rate(FIGURE_guest_busy_ns, vm, NULL);
    if (all >= 1.5)
        cause_add_evidence(cause, "%.1f of the guest's %.0f CPUs were idle", idle, all);
    else if (all > 0)
        cause_add_evidence(cause, "the guest's one CPU was idle for %.0f%% of the time", 100 * idle / all);
}

void explain_guest_contention(struct cause *cause, struct subject subject)
{
    const struct target_snapshot *target = subject.target;
    const struct list_row *rival = find_rival(target);
    char queued[TEXT_NUMBER_SIZE], ran[TEXT_NUMBER_SIZE];
    cause_add_evidence(cause, "its threads were queued for %s, and ran for %s",
                       text_duration(target->queued_ns, queued),
                       text_duration(target->delays.ns[CAUSE_own_work], ran));
    cite_idle_cpus(cause, subject.vm);
    if (rival) {
        /* An older agent guessed the holders from their CPU time. */
        cause_blame(cause, row_kind_name(rival->kind), rival->name, rival->id);
        TEXT_APPEND(
            cause->message, ", %s behind %s%s", target->queued_idle_ns == UNMEASURED ? "probably" : "mostly",
            quantity_or_zero(rival->figures[HOLDER_KERNEL_NS]) > rival->amount / 2 ? "the kernel thread "
                                                                                   : "",
            holder_is_own(rival, target) ? "its own threads" : rival->name);
    } else if (target->method == COUNTING_PER_TASK) {
        cause_add_evidence(cause, "what held the CPUs was not measured, because the agent cannot use BPF");
    }
    advise_on_rival(cause, subject, rival);
}

void explain_scheduling(struct cause *cause, struct subject subject)
{
    bool is_waking = quantity_or_zero(subject.target->queued_idle_ns) > cause->ns / 2;
    TEXT_APPEND(cause->message, is_waking ? ", mostly until an idle vCPU has woken up"
                                          : ", mostly when many of its threads wake at once");
    cite_idle_cpus(cause, subject.vm);
    TEXT_COPY(cause->advice, is_waking ? "hand work from thread to thread in larger pieces"
                                       : "wake fewer of its threads at once");
}

void explain_guest_throttled(struct cause *cause, struct subject subject)
{
    const struct target_snapshot *target = subject.target;
    char throttled[TEXT_NUMBER_SIZE];
    cause_add_evidence(cause, "its threads were throttled for %s", text_duration(cause->ns, throttled));
    cause_cite_quotas(cause, &target->cpu_quotas);
    TEXT_COPY(cause->advice, "raise the quota: cpu.max, CPUQuota= of the unit, or the container's CPU limit");
    VEC_EACH(cgroup, target->cpu_quotas.count ? &target->cpu_quotas : &target->waited_for) {
        if (cgroup->kind == ROW_CGROUP && cgroup->name[0]) {
            cause_blame(cause, row_kind_name(cgroup->kind), cgroup->name, 0);
            char text[CULPRIT_TEXT_SIZE];
            TEXT_APPEND(cause->message, ", on %s%s", culprit_describe(cgroup, text),
                        target->cpu_quotas.count > 1 ? " and others" : "");
            return;
        }
    }
}

void explain_not_enough_evidence(struct cause *cause, struct subject subject)
{
    const struct target_snapshot *target = subject.target;
    TEXT_COPY(cause->message,
              target->delays.is_measured[CAUSE_guest_contention]
                  ? "queued in a guest that had CPUs to spare, behind something that was not seen"
                  : "off the CPU: asleep, queued in the guest or waiting for I/O, which this agent cannot "
                    "tell apart");
    if (target->method == COUNTING_PER_TASK)
        TEXT_COPY(cause->advice, "let the agent use BPF: run it as root, on a kernel with BTF");
    else if (target->queued_idle_ns == UNMEASURED)
        TEXT_COPY(cause->advice, "upgrade the agent, and measure again");
    else
        TEXT_COPY(cause->advice, "measure for longer, or with a higher --overhead");
}
