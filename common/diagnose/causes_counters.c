/* Why an event that opens does not count. */
#include <inttypes.h>

#include "base/text.h"
#include "diagnose/causes.h"
#include "diagnose/outcome.h"

#define FIX(...) TEXT_APPEND(diagnosis->fix, __VA_ARGS__)

static bool has_holders(const struct machine_facts *machine)
{
    return machine->holder_count > 0 || machine->nmi_watchdog == 1;
}

static void advise_freeing(const struct machine_facts *machine, const char *where,
                           struct diagnosis *diagnosis)
{
    char holders[HOLDERS_TEXT_SIZE];
    FIX("%s, stop the programs that pin hardware events", where);
    if (machine->holder_count > 0)
        FIX(". The likely holders: %s", holders_describe(machine, holders));
    else
        FIX(", such as a monitoring agent");
    FIX(".%s", machine->nmi_watchdog == 1
                   ? " The NMI watchdog holds one counter; sysctl kernel.nmi_watchdog=0 there frees it."
                   : "");
}

bool causes_host_is_busy(const struct facts *facts)
{
    const struct machine_facts *host = &facts->host.machine;
    return facts->has_host &&
           (outcome_alone(machine_facts_event(host, "cycles")) == OUTCOME_UNSCHEDULED ||
            outcome_alone(machine_facts_event(host, "instructions")) == OUTCOME_UNSCHEDULED);
}

/* With the mediated vPMU a guest has the hardware to itself while it runs. */
static bool host_may_have_taken(const struct facts *facts)
{
    return facts->scope == SCOPE_VM && facts->has_host && facts->host.mediated != 1 &&
           (causes_host_is_busy(facts) || has_holders(&facts->host.machine));
}

static bool host_miscounts(const struct facts *facts)
{
    return facts->scope == SCOPE_VM && facts->has_host &&
           outcome_is_miscount(outcome_alone(machine_facts_event(&facts->host.machine, "instructions")));
}

static void explain_host_miscounting(struct diagnosis *diagnosis)
{
    causes_set(diagnosis, VPMU_MISCOUNTING, "host-miscounting", "the host's own counters miscount too.");
    FIX("no setting of the VM helps; \"vmperf check\" looks at the host.");
}

void causes_dead_counters(const struct facts *facts, struct diagnosis *diagnosis)
{
    if (facts->scope == SCOPE_VM && causes_host_has_no_pmu(facts, diagnosis)) {
        /* An older KVM on AMD exposes counters to a guest even if the host has none. */
        diagnosis->status = VPMU_MISCOUNTING;
        TEXT_APPEND(diagnosis->cause, " KVM still exposes counters to the guest, but they count nothing.");
    } else if (host_miscounts(facts)) {
        explain_host_miscounting(diagnosis);
    } else if (host_may_have_taken(facts)) {
        causes_set(
            diagnosis, VPMU_MISCOUNTING, "host-counters-taken",
            "the guest's counters run but count almost nothing: pinned events on the host have %staken "
            "the hardware.",
            causes_host_is_busy(facts) ? "" : "probably ");
        advise_freeing(&facts->host.machine, "on the host", diagnosis);
    } else {
        causes_set(
            diagnosis, VPMU_MISCOUNTING, "counts-nothing",
            "the counters run but count almost nothing. Pinned events on the host may %s the hardware, "
            "or the hypervisor may only pretend to have a PMU.",
            facts->has_host ? "have held" : "have taken");
        if (facts->scope == SCOPE_VM && facts->has_host)
            FIX("nothing on the host is holding counters now; run \"vmperf check --vm NAME\" as root while "
                "the problem occurs.");
        else if (diagnosis->platform->control == CONTROL_KVM_HOST)
            FIX("on the host, \"vmperf check --vm NAME\" names the likely holders.");
        else
            FIX("ask whoever runs the hypervisor what else uses its counters.");
    }
}

static bool counts_correctly(const struct machine_facts *machine, const char *name)
{
    return outcome_alone(machine_facts_event(machine, name)) == OUTCOME_CORRECT;
}

static void advise_on_lost_counters(const struct facts *facts, struct diagnosis *diagnosis)
{
    if (host_may_have_taken(facts))
        advise_freeing(&facts->host.machine, "count fewer events at a time; or, on the host", diagnosis);
    else
        FIX("count fewer events at a time. The host's NMI watchdog or pinned events may hold the other "
            "counters.");
}

void causes_miscounting(const struct facts *facts, const struct event_facts *event,
                        struct diagnosis *diagnosis)
{
    const struct machine_facts *machine = rules_subject(facts);
    enum outcome alone = outcome_alone(event);
    bool basic = event->kind == KIND_CYCLES || event->kind == KIND_INSTRUCTIONS;
    if (outcome_is_good(alone)) {
        causes_set(diagnosis, VPMU_MISCOUNTING,
                   host_may_have_taken(facts) ? "host-counters-taken" : "too-few-counters",
                   "%s counts alone, but not together with the other events: fewer counters work than the "
                   "PMU claims.",
                   event->name);
        advise_on_lost_counters(facts, diagnosis);
    } else if (alone == OUTCOME_DEAD && !basic && counts_correctly(machine, "instructions") &&
               !causes_host_is_busy(facts)) {
        causes_set(
            diagnosis, VPMU_MISCOUNTING, "event-reads-zero",
            "instructions counts, but %s runs and counts almost nothing: the hypervisor may filter it.",
            event->name);
        FIX("%s",
            diagnosis->platform->event_fix
                ? diagnosis->platform->event_fix
                : "do not trust this event here; ask whoever runs the hypervisor whether it filters events.");
        diagnosis->needs_power_cycle = diagnosis->platform->event_fix != NULL;
    } else if (alone == OUTCOME_DEAD || host_miscounts(facts) ||
               (host_may_have_taken(facts) && causes_host_is_busy(facts))) {
        causes_dead_counters(facts, diagnosis);
    } else {
        causes_set(diagnosis, VPMU_MISCOUNTING, "wrong-count",
                   "%s runs, but gives a wrong count for a known workload.", event->name);
        FIX("no fix is known: do not trust this event here. A newer kernel or hypervisor may count it "
            "correctly.");
    }
}

void causes_other_cpu_model(const struct facts *facts, const struct event_facts *event,
                            struct diagnosis *diagnosis)
{
    const struct machine_facts *guest = &facts->guest, *host = &facts->host.machine;
    causes_set(diagnosis, VPMU_MISCOUNTING, "cpu-model-mismatch",
               "the guest sees a CPU of family %" PRId64 ", model %" PRId64
               ", and the host has family %" PRId64 ", model %" PRId64
               ". The guest encodes %s for its own, so the hardware may count another event.",
               guest->cpu_family, guest->cpu_model, host->cpu_family, host->cpu_model, event->name);
    FIX("use -cpu host (libvirt: host-passthrough), then power the VM off and on; or give the event in raw "
        "form "
        "for the host's CPU. Cycles, instructions and branches are not affected.");
    diagnosis->needs_power_cycle = true;
}

void causes_too_few_counters(const struct facts *facts, int64_t wanted, struct diagnosis *diagnosis)
{
    const struct machine_facts *machine = rules_subject(facts);
    causes_set(diagnosis, VPMU_PARTIAL, "too-few-counters",
               "%" PRId64 " counter%s at once, and %" PRId64 " %s needed.", machine->counters,
               machine->counters == 1 ? " counts" : "s count", wanted, wanted == 1 ? "is" : "are");
    if (machine->counters_offered < wanted)
        FIX("the PMU has no more. Count fewer events at a time, or accept scaled estimates.");
    else if (machine->counters_free < wanted)
        advise_freeing(machine, facts->scope == SCOPE_VM ? "in the guest" : "on this machine", diagnosis);
    else
        advise_on_lost_counters(facts, diagnosis);
}

void causes_busy(const struct facts *facts, const struct event_facts *event, struct diagnosis *diagnosis)
{
    if (facts->scope == SCOPE_HOST)
        causes_set(diagnosis, VPMU_BUSY, "host-counters-taken",
                   "no counter of this host is free for %s, so guests may read 0 without any error.",
                   event->name);
    else
        causes_set(diagnosis, VPMU_BUSY, "counters-taken",
                   "%s never gets a counter: other events hold them all. The PMU itself may be healthy.",
                   event->name);
    advise_freeing(rules_subject(facts), facts->scope == SCOPE_VM ? "in the guest" : "on this machine",
                   diagnosis);
}
