#include "diagnose/rules.h"

#include "base/text.h"
#include "diagnose/causes.h"
#include "diagnose/outcome.h"

const struct machine_facts *rules_subject(const struct facts *facts)
{
    if (facts->scope == SCOPE_HOST)
        return &facts->host.machine;
    return facts->agent == AGENT_CONNECTED ? &facts->guest : NULL;
}

bool rules_is_for_other_cpu(const struct facts *facts, const struct event_facts *event)
{
    bool has_exact_answer = event->kind == KIND_INSTRUCTIONS || event->kind == KIND_BRANCHES;
    return facts->scope == SCOPE_VM && facts->has_host && event->open == OPEN_OK &&
           event->is_model_specific && !has_exact_answer &&
           machine_facts_differ_in_cpu(&facts->guest, &facts->host.machine);
}

static void start(const struct facts *facts, struct diagnosis *diagnosis)
{
    const struct machine_facts *machine = facts->scope == SCOPE_HOST ? &facts->host.machine : &facts->guest;
    *diagnosis = (struct diagnosis){.platform = platform_recognise(machine, facts->vm.vmm)};
}

/* For each kind of problem, the first required event that has it, or NULL. */
struct event_problems {
    const struct event_facts *denied, *miscounted, *missing, *unscheduled;
    const struct event_facts *discredited; /* cycles or instructions, if its miscount counts against one */
    const struct event_facts *for_other_cpu;
    size_t hardware;
    bool starved_by_others; /* an event that counts alone got no counter together with the others */
    bool checked;           /* every event has an expected count, and matched it */
};

static void keep_first(const struct event_facts **first, const struct event_facts *event, bool holds)
{
    if (holds && !*first)
        *first = event;
}

static void classify_event(const struct machine_facts *machine, const struct event_facts *event,
                           struct event_problems *problems)
{
    enum outcome outcome = outcome_of_event(event);
    keep_first(&problems->denied, event, outcome == OUTCOME_DENIED);
    keep_first(&problems->miscounted, event, outcome_is_miscount(outcome));
    keep_first(&problems->missing, event, outcome == OUTCOME_MISSING);
    keep_first(&problems->unscheduled, event, outcome == OUTCOME_UNSCHEDULED);
    problems->checked &= outcome == OUTCOME_CORRECT;
    const struct event_facts *reference = outcome_discredited_by(machine, event);
    keep_first(&problems->discredited, reference, reference != NULL);
    if (event->kind == KIND_SOFTWARE)
        return;
    problems->hardware++;
    problems->starved_by_others |= event->together.rounds > 0 && event->together.running_ns == 0;
}

static bool has_pmu(const struct machine_facts *machine)
{
    for (size_t i = 0; i < machine->event_count; i++)
        if (machine->events[i].kind != KIND_SOFTWARE && outcome_alone(&machine->events[i]) != OUTCOME_MISSING)
            return true;
    return false;
}

static int classify_required(const struct facts *facts, const struct probe_request *required,
                             struct event_problems *problems, struct error *error)
{
    const struct machine_facts *machine = rules_subject(facts);
    *problems = (struct event_problems){.checked = true};
    for (size_t i = 0; i < required->required_count; i++) {
        const char *name = required->required[i];
        const struct event_facts *event = machine_facts_event(machine, name);
        if (!event)
            return error_set(error, "the facts say nothing of \"%s\"; save them with --require %s", name,
                             name);
        if (event->open == OPEN_UNKNOWN_NAME && (has_pmu(machine) || !event_name_is_for_cpu(name)))
            return error_set(error, "event \"%s\": the checked machine knows no such event", name);
        classify_event(machine, event, problems);
        keep_first(&problems->for_other_cpu, event, rules_is_for_other_cpu(facts, event));
    }
    return 0;
}

/* A failing software event says nothing about the PMU, unless the kernel has no perf events at all. */
static bool is_blocked(const struct machine_facts *machine)
{
    if (machine->software == OPEN_ENOSYS)
        return machine->seccomp == 1;
    return machine->software != OPEN_OK && machine->software != OPEN_ENODEV;
}

/* If the PMU has enough counters but they are not free, the status is `busy`, which may be temporary. */
static bool lacks_counters(const struct machine_facts *machine, const struct event_problems *problems,
                           int64_t wanted)
{
    if (machine->counters == FACT_UNKNOWN || machine->counters >= wanted)
        return false;
    return !problems->unscheduled || (machine->counters_offered >= 0 && machine->counters_offered < wanted);
}

static void judge_working(const struct facts *facts, const struct event_problems *problems,
                          struct diagnosis *diagnosis)
{
    diagnosis->status = VPMU_WORKING;
    if (facts->scope == SCOPE_HOST)
        TEXT_COPY(diagnosis->cause, "this host can give guests a vPMU.");
    else if (problems->checked)
        TEXT_COPY(diagnosis->cause, "each required event counted a known workload correctly.");
    else
        TEXT_COPY(diagnosis->cause,
                  "each required event counts, but not all have an expected count to check against.");
}

/* The statuses are tested in order of precedence. */
static void judge(const struct facts *facts, const struct machine_facts *machine,
                  const struct event_problems *problems, int64_t min_counters, struct diagnosis *diagnosis)
{
    bool needs_pmu = problems->hardware > 0 || min_counters > 0 || facts->scope == SCOPE_HOST;
    int64_t wanted = MAX(min_counters, problems->starved_by_others && machine->counters_offered == 1 ? 2 : 0);
    if (is_blocked(machine) || problems->denied)
        causes_denied(facts, machine->software == OPEN_OK ? problems->denied : NULL, diagnosis);
    else if (machine->software == OPEN_ENOSYS)
        causes_no_perf_events(diagnosis);
    else if (facts->scope == SCOPE_HOST && causes_host_gives_none(facts, diagnosis))
        return;
    else if (!has_pmu(machine) && (needs_pmu || machine->software != OPEN_OK))
        causes_absent(facts, diagnosis);
    else if (problems->miscounted)
        causes_miscounting(facts, problems->miscounted, diagnosis);
    else if (problems->discredited)
        causes_miscounting(facts, problems->discredited, diagnosis);
    else if (problems->for_other_cpu)
        causes_other_cpu_model(facts, problems->for_other_cpu, diagnosis);
    else if (problems->missing)
        causes_missing_event(facts, problems->missing, diagnosis);
    else if (lacks_counters(machine, problems, wanted))
        causes_too_few_counters(facts, wanted, diagnosis);
    else if (problems->unscheduled)
        causes_busy(facts, problems->unscheduled, diagnosis);
    else
        judge_working(facts, problems, diagnosis);
}

static void judge_without_agent(const struct facts *facts, struct diagnosis *diagnosis)
{
    diagnosis->status = VPMU_UNKNOWN;
    TEXT_FORMAT(diagnosis->reason, "agent-%s", agent_status_name(facts->agent));
    TEXT_COPY(diagnosis->cause, facts->vm.agent_detail[0] ? facts->vm.agent_detail : "no agent answered.");
    TEXT_COPY(diagnosis->fix,
              facts->vm.agent_fix[0]
                  ? facts->vm.agent_fix
                  : "run \"vmperf-agent check\" in the guest, which needs no connection to the host.");
}

int rules_judge(const struct facts *facts, const struct requirements *required, struct diagnosis *diagnosis,
                struct error *error)
{
    start(facts, diagnosis);
    const struct machine_facts *machine = rules_subject(facts);
    if (!machine) {
        judge_without_agent(facts, diagnosis);
        return 0;
    }
    struct event_problems problems;
    if (classify_required(facts, &required->events, &problems, error) < 0)
        return -1;
    judge(facts, machine, &problems, required->min_counters, diagnosis);
    if (diagnosis->status == VPMU_WORKING && required->min_counters > 0 && machine->counters == FACT_UNKNOWN)
        return error_set(error, "the facts do not say how many counters there are");
    return 0;
}

bool rules_predict(const struct facts *facts, struct diagnosis *diagnosis)
{
    start(facts, diagnosis);
    if (!facts->has_host)
        return false;
    if (causes_host_gives_none(facts, diagnosis))
        return true;
    /* On AMD, most versions of QEMU give a guest counters whatever -cpu says. */
    if (causes_vmm_gives_none(facts, diagnosis))
        return !text_equal(facts->host.machine.cpu_vendor, "AuthenticAMD");
    if (causes_host_is_busy(facts)) {
        causes_dead_counters(facts, diagnosis);
        return true;
    }
    const struct event_facts *instructions = machine_facts_event(&facts->host.machine, "instructions");
    if (!text_equal(facts->vm.vmm, "qemu") || outcome_alone(instructions) != OUTCOME_CORRECT)
        return false;
    diagnosis->status = VPMU_WORKING;
    TEXT_COPY(diagnosis->cause, "the host can give a vPMU, and the VM's CPU asks for one.");
    return true;
}

void rules_explain_missing_event(const struct facts *facts, struct diagnosis *diagnosis)
{
    start(facts, diagnosis);
    causes_missing_event(facts, NULL, diagnosis);
}

void rules_explain_suspect(const struct facts *facts, struct diagnosis *diagnosis)
{
    start(facts, diagnosis);
    causes_dead_counters(facts, diagnosis);
}

int rules_exit_status(enum vpmu_status status)
{
    static const int statuses[VPMU_STATUS_COUNT] = {
        [VPMU_WORKING] = 0, [VPMU_ABSENT] = 10,      [VPMU_DENIED] = 11, [VPMU_PARTIAL] = 12,
        [VPMU_BUSY] = 13,   [VPMU_MISCOUNTING] = 14, [VPMU_UNKNOWN] = 15};
    return statuses[status];
}
