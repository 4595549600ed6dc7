#include "analysis/why/why.h"

#include <math.h>

#include "analysis/culprits.h"
#include "analysis/derived.h"
#include "analysis/exit_overhead.h"
#include "analysis/figures.h"
#include "analysis/guest_findings.h"
#include "analysis/why/parts.h"
#include "base/text.h"

#define LEAST_SHARE 0.03
#define LEAST_SHOWN_CPUS 0.02
/* A thread is saturated at this share of the span, and alone in that if the next has less than this share of
 * it. */
#define SATURATED_SHARE 0.85
#define NEXT_THREAD_SHARE 0.5
/* A target is named as a VM's busiest process if it has this share of the VM's CPU time. */
#define BUSIEST_SHARE 0.2

/* What is being explained. `target` is NULL for the VM itself. */
struct question {
    const struct vm_snapshot *vm;
    const struct target_snapshot *target;
    const struct snapshot *others;
    const struct why_parts *parts;
};

const char *why_code_name(enum why_code code)
{
    static const char *const names[WHY_CODE_COUNT] = {
        "own-work",        "sleeping",       "io-wait", "guest-contention", "guest-throttled",
        "host-contention", "host-throttled", "exits",   "halt-polling",     "not-enough-evidence"};
    return names[code];
}

/* A name is the guest's or the VMM's to choose, and the command may be pasted into a root shell. */
static void append_word(char *text, size_t size, const char *word)
{
    bool is_plain =
        !word[strspn(word, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_./:@,+-")];
    text_append(text, size, is_plain ? " " : " '");
    for (const char *rest = word; *rest; rest += *rest == '\'') {
        int length = (int)strcspn(rest, "'");
        text_append(text, size, "%.*s%s", length, rest, rest[length] ? "'\\''" : "");
        rest += length;
    }
    text_append(text, size, "%s", is_plain ? "" : "'");
}

/* A target is named by its selector's argument, unless the user renamed it. */
static void suggest(struct why_cause *cause, const struct question *question, const char *command,
                    const char *flags)
{
    static const char *const selectors[TARGET_KIND_COUNT] = {
        [TARGET_NAME] = "-n",     [TARGET_PID] = "-p",          [TARGET_MATCH] = "--match",
        [TARGET_UNIT] = "--unit", [TARGET_CGROUP] = "--cgroup", [TARGET_TOP] = "-n",
        [TARGET_COMMAND] = "-n",  [TARGET_THREAD] = "-t"};
    const struct vm_identity *vm = &question->vm->vm;
    bool is_local = !vm->pid && text_equal(vm->name, "local");
    TEXT_APPEND(cause->next, "vmperf %s %s", command, is_local ? "--local" : vm->pid ? "--vm" : "--agent");
    if (!is_local)
        append_word(cause->next, sizeof cause->next, vm->name);
    if (question->target && selectors[question->target->kind]) {
        TEXT_APPEND(cause->next, " %s", selectors[question->target->kind]);
        append_word(cause->next, sizeof cause->next, question->target->name);
    }
    TEXT_APPEND(cause->next, "%s", flags);
}

static void set_culprit(struct why_cause *cause, const char *kind, const char *name, uint64_t pid)
{
    cause->culprit = (struct why_culprit){.kind = kind, .pid = (uint32_t)pid};
    TEXT_COPY(cause->culprit.name, name);
}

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

static void explain_own_work(struct why_cause *cause, const struct question *question)
{
    const struct process_snapshot *thread = question->target ? find_saturated_thread(question->target) : NULL;
    TEXT_COPY(cause->message, question->target ? "running its own code" : "running the guest's code");
    if (thread) {
        set_culprit(cause, "thread", thread->name, thread->tid);
        TEXT_APPEND(cause->message,
                    "; the thread %s (%u) is saturated while the others have time to spare, so more CPUs "
                    "will not help",
                    thread->name, thread->tid);
    }
    if (!question->target && question->vm->agent != AGENT_CONNECTED && question->vm->targets.count == 0) {
        TEXT_COPY(cause->next, "vmperf attach");
        append_word(cause->next, sizeof cause->next, question->vm->vm.name);
        TEXT_APPEND(cause->next, ", to see which processes");
    } else {
        suggest(cause, question, "profile", thread ? " --per-thread" : "");
    }
}

static void explain_sleep(struct why_cause *cause, const struct question *question)
{
    if (!question->target) {
        TEXT_COPY(cause->message, "idle");
        TEXT_COPY(cause->next, "measure while the guest is busy, or look at what it waits for: its clients, "
                               "its disks or other services");
        return;
    }
    TEXT_FORMAT(cause->message, "asleep: waiting for requests, locks, timers or other services%s",
                question->target->io_wait_ns == UNMEASURED ? ", or for I/O, which this guest does not report"
                                                           : "");
    suggest(cause, question, "profile", " --off-cpu");
}

static void explain_io(struct why_cause *cause, const struct question *question)
{
    TEXT_COPY(cause->message, "waiting for I/O");
    TEXT_COPY(cause->next, "check the disk's latency and I/O limits, in the guest and on the host; this "
                           "shows the code that waits: ");
    suggest(cause, question, "profile", " --off-cpu");
}

static void explain_guest_queue(struct why_cause *cause, const struct question *question)
{
    const struct share *rival = target_worst_wait(question->target, SHARE_GUEST_PROCESS);
    bool is_itself = rival && text_equal(rival->name, question->target->name);
    TEXT_COPY(cause->message, "waiting for a CPU in the guest");
    TEXT_COPY(cause->next, "give the VM more vCPUs");
    if (!rival)
        return;
    set_culprit(cause, share_kind_name(rival->kind), rival->name, rival->id);
    TEXT_APPEND(cause->message, ", behind %s", is_itself ? "its own threads" : rival->name);
    if (!is_itself)
        TEXT_FORMAT(cause->next, "lower the priority of %s, move it elsewhere, or give the VM more vCPUs",
                    rival->name);
}

static void explain_guest_quota(struct why_cause *cause, const struct question *question)
{
    const struct share *cgroup = target_worst_wait(question->target, SHARE_CGROUP);
    TEXT_COPY(cause->message, "held back by a CPU quota in the guest");
    TEXT_COPY(cause->next, "raise the quota: cpu.max, CPUQuota= of the unit, or the container's CPU limit");
    if (!cgroup || !cgroup->name[0])
        return;
    set_culprit(cause, share_kind_name(cgroup->kind), cgroup->name, 0);
    TEXT_APPEND(cause->message, ", on the cgroup %s", cgroup->name);
}

static const char *find_busiest_process(const struct snapshot *others, uint64_t pid)
{
    const struct target_snapshot *busiest = NULL;
    VEC_EACH(vm, &others->vms) {
        double most = BUSIEST_SHARE * figure_rate(FIGURE_vcpu_run_ns, vm, NULL);
        VEC_EACH(target, &vm->targets) {
            if (vm->vm.pid == pid && target->kind != TARGET_ALL &&
                derived_ratio(target->cpu_ns, vm->span_ns) >= most) {
                most = derived_ratio(target->cpu_ns, vm->span_ns);
                busiest = target;
            }
        }
    }
    return busiest ? busiest->name : "";
}

static void explain_steal(struct why_cause *cause, const struct question *question)
{
    static const char *const remedies[SHARE_KIND_COUNT] = {
        [SHARE_VM] = "pin the two VMs to different host CPUs, or move one of them to another host",
        [SHARE_PROCESS] = "keep that process off the VM's host CPUs, or lower its priority",
        [SHARE_KERNEL] =
            "keep the host's interrupts and kernel work off the VM's CPUs, and check the CPUs' idle states",
        [SHARE_OWN_VCPU] = "let the VM use as many host CPUs as it has vCPUs",
        [SHARE_OWN_VMM] = "pin the VMM's emulator and I/O threads to other host CPUs than the vCPUs"};
    const struct host_snapshot *host = &question->vm->host;
    const struct share *holder = culprit_of_steal(host);
    char text[CULPRIT_TEXT_SIZE];
    TEXT_COPY(cause->message, "waiting for a host CPU");
    if (!holder || !remedies[holder->kind]) {
        TEXT_COPY(cause->next, host->attributes_steal
                                   ? "look at the host's load; no single holder of its CPUs stands out"
                                   : "run vmperf why as root on the VM's host, or record with "
                                     "--attribute-steal, to see what holds its CPUs");
        return;
    }
    set_culprit(cause, share_kind_name(holder->kind), holder->name, holder->id);
    TEXT_APPEND(cause->message, ", held by %s", culprit_describe(holder, text));
    if (holder->kind == SHARE_VM)
        TEXT_COPY(cause->culprit.process, find_busiest_process(question->others, holder->id));
    if (cause->culprit.process[0])
        TEXT_APPEND(cause->message, " (its busiest process: %s)", cause->culprit.process);
    TEXT_COPY(cause->next, remedies[holder->kind]);
}

static void explain_host_quota(struct why_cause *cause, const struct question *question)
{
    (void)question;
    set_culprit(cause, share_kind_name(SHARE_QUOTA), "", 0);
    TEXT_COPY(cause->message, "held back by the VM's CPU quota on the host");
    TEXT_COPY(cause->next,
              "raise the quota: cpu.max of the VM's cgroup, <cputune> in libvirt, or cpulimit in Proxmox");
}

static void explain_exits(struct why_cause *cause, const struct question *question)
{
    struct exit_overhead overhead = exit_overhead_of(question->vm);
    const struct exit_reason *worst = exit_worst_reason(question->vm, &overhead);
    const struct share *access = worst ? culprit_of_exits(worst) : NULL;
    char text[CULPRIT_TEXT_SIZE];
    TEXT_FORMAT(cause->message, "in exits to the host: %s a second",
                figure_format(UNIT_PER_SECOND,
                              derived_per_second(overhead.count, vm_snapshot_exits_ns(question->vm)), text));
    if (worst)
        TEXT_APPEND(cause->message, ", above all %s", worst->name);
    if (access) {
        set_culprit(cause, "device", culprit_describe(access, text), 0);
        TEXT_APPEND(cause->message, " for %s", text);
    }
    TEXT_COPY(cause->next,
              access && (access->kind == SHARE_PORT || access->kind == SHARE_MMIO)
                  ? "use that device less, or replace it with a virtio one; this shows who causes them: "
                  : "this shows who causes them: ");
    suggest(cause, question, "stat", " --exits detail --attribute-exits");
}

static void explain_polling(struct why_cause *cause, const struct question *question)
{
    TEXT_FORMAT(cause->message, "%s, while KVM keeps a host CPU busy polling for the next wake-up",
                question->target ? "asleep" : "idle");
    TEXT_COPY(cause->next, "lower /sys/module/kvm/parameters/halt_poll_ns on the host, if its CPU time "
                           "matters more than quick wake-ups");
}

static void explain_doubt(struct why_cause *cause, const struct question *question)
{
    TEXT_COPY(cause->message, question->parts->doubt);
    TEXT_COPY(cause->next, question->parts->remedy);
}

static int largest_first(const void *left, const void *right)
{
    const struct why_cause *one = left, *other = right;
    return one->share != other->share ? (one->share < other->share) - (one->share > other->share)
                                      : (int)one->code - (int)other->code;
}

void why_explain(struct why_answer *answer, const struct vm_snapshot *vm,
                 const struct target_snapshot *target, const struct snapshot *others)
{
    static void (*const explain[WHY_CODE_COUNT])(struct why_cause *, const struct question *) = {
        explain_own_work, explain_sleep,      explain_io,    explain_guest_queue, explain_guest_quota,
        explain_steal,    explain_host_quota, explain_exits, explain_polling,     explain_doubt};
    struct why_parts parts;
    why_parts_find(&parts, vm, target);
    const struct question question = {vm, target, others, &parts};
    const double *cpus = parts.cpus;
    double total = 0;
    for (enum why_code code = 0; code < WHY_CODE_COUNT; code++)
        total += cpus[code];
    *answer = (struct why_answer){
        .got_cpus = cpus[WHY_NOT_ENOUGH_EVIDENCE] == total ? NAN : cpus[WHY_OWN_WORK] + cpus[WHY_EXITS]};
    answer->wanted_cpus = answer->got_cpus + cpus[WHY_GUEST_CONTENTION] + cpus[WHY_GUEST_THROTTLED] +
                          cpus[WHY_HOST_CONTENTION] + cpus[WHY_HOST_THROTTLED];
    if (cpus[WHY_NOT_ENOUGH_EVIDENCE] >= LEAST_SHARE * total)
        answer->wanted_cpus = NAN;
    for (enum why_code code = 0; code < WHY_CODE_COUNT; code++) {
        if (cpus[code] < LEAST_SHARE * total)
            continue;
        struct why_cause *cause = VEC_ADD(&answer->causes);
        *cause = (struct why_cause){
            .code = code, .share = cpus[code] / total, .is_estimate = parts.is_estimate[code]};
        explain[code](cause, &question);
    }
    VEC_SORT(&answer->causes, largest_first);
}

void why_answer_deinit(struct why_answer *answer)
{
    VEC_FREE(&answer->causes);
}

bool why_is_worth_showing(const struct vm_snapshot *vm, const struct target_snapshot *target)
{
    return target->kind != TARGET_TOP ||
           derived_ratio(target_active_ns(target), vm->span_ns) >= LEAST_SHOWN_CPUS;
}

const char *why_summarise(const struct why_answer *answer, char text[WHY_SUMMARY_SIZE])
{
    int digits = fmax(answer->wanted_cpus, answer->got_cpus) < 0.95 ? 2 : 1;
    if (isnan(answer->got_cpus))
        text[0] = '\0';
    else if (isnan(answer->wanted_cpus))
        text_format(text, WHY_SUMMARY_SIZE, "got %.*f CPUs", digits, answer->got_cpus);
    else
        text_format(text, WHY_SUMMARY_SIZE, "wanted %.*f CPUs and got %.*f", digits, answer->wanted_cpus,
                    digits, answer->got_cpus);
    return text;
}
