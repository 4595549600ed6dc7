#include "vpmu_check/report.h"

#include <inttypes.h>
#include <jansson.h>

#include "base/text.h"
#include "diagnose/evidence.h"
#include "diagnose/outcome.h"

enum {
    LABEL_WIDTH = 12,
};

/* The required events as typed, then the others that were tried. */
struct event_rows {
    size_t count;
    struct event_row {
        const char *name;
        const struct event_facts *event;
        enum event_status status;
        bool required;
    } items[FACTS_REQUIRED_MAX + FACTS_EVENTS_MAX];
};

static void add_row(const struct check_report *report, struct event_rows *rows, const char *name,
                    bool required)
{
    const struct machine_facts *machine = rules_subject(report->facts);
    const struct event_facts *event = machine_facts_event(machine, name);
    for (size_t i = 0; !required && i < rows->count; i++)
        if (rows->items[i].event == event)
            return;
    enum outcome outcome = outcome_of_event(event);
    if (report->diagnosis->status == VPMU_DENIED && machine->software != OPEN_OK)
        outcome = OUTCOME_DENIED;
    else if (event->kind != KIND_SOFTWARE &&
             (outcome_discredited_by(machine, event) || rules_is_for_other_cpu(report->facts, event)))
        outcome = OUTCOME_WRONG;
    rows->items[rows->count++] = (struct event_row){name, event, outcome_status(outcome), required};
}

static void list_rows(const struct check_report *report, struct event_rows *rows)
{
    const struct machine_facts *machine = rules_subject(report->facts);
    rows->count = 0;
    for (size_t i = 0; machine && i < report->required->required_count; i++)
        add_row(report, rows, report->required->required[i], true);
    for (size_t i = 0; machine && i < machine->event_count; i++)
        add_row(report, rows, machine->events[i].name, false);
}

/* A machine that is known to have no PMU has no counters and cannot sample. */
static bool was_seen_without_pmu(const struct check_report *report)
{
    const struct machine_facts *machine = rules_subject(report->facts);
    return machine && report->diagnosis->status != VPMU_DENIED &&
           outcome_alone(machine_facts_event(machine, "cycles")) == OUTCOME_MISSING &&
           outcome_alone(machine_facts_event(machine, "instructions")) == OUTCOME_MISSING;
}

static int64_t counters_of(const struct check_report *report)
{
    const struct machine_facts *machine = rules_subject(report->facts);
    return was_seen_without_pmu(report) ? 0 : machine ? machine->counters : FACT_UNKNOWN;
}

static int64_t sampling_of(const struct check_report *report)
{
    const struct machine_facts *machine = rules_subject(report->facts);
    if (was_seen_without_pmu(report))
        return false;
    return machine && machine->samples != FACT_UNKNOWN ? machine->samples > 0 : FACT_UNKNOWN;
}

static bool predict(const struct check_report *report, struct diagnosis *prediction)
{
    return report->diagnosis->status == VPMU_UNKNOWN && rules_predict(report->facts, prediction);
}

/* Lines are not broken, so that a command in them can be copied and searched for. */
static void print_field(FILE *out, const char *label, const char *text)
{
    if (text[0])
        fprintf(out, "  %-*s %s\n", LABEL_WIDTH, label, text);
}

static void print_flag(FILE *out, const char *label, int64_t flag, const char *yes, const char *no)
{
    print_field(out, label, flag == FACT_UNKNOWN ? "not known" : flag ? yes : no);
}

static void print_evidence(void *out, const char *line)
{
    fprintf(out, "  %s\n", line);
}

static void print_host(const struct host_facts *host, FILE *out)
{
    print_flag(out, "KVM:", host->machine.kvm, "yes", "no");
    print_flag(out, "vhost-vsock:", host->vhost_vsock, "yes",
               "no; to reach the agents in QEMU's guests: modprobe vhost_vsock");
    print_flag(out, "tracepoints:", host->tracepoints, "yes", "no, so exits cannot be counted");
    print_flag(out, "mediated:", host->mediated, "yes", "no");
}

static void print_events(const struct check_report *report, FILE *out)
{
    struct event_rows rows;
    list_rows(report, &rows);
    int width = 0;
    for (size_t i = 0; i < rows.count; i++)
        width = MAX(width, (int)strlen(rows.items[i].name));
    if (rows.count > 0)
        fputs("\nEvents (* required)\n", out);
    for (const struct event_row *row = rows.items; row < rows.items + rows.count; row++) {
        char description[256];
        evidence_describe_event(row->event, description, sizeof description);
        fprintf(out, "%c %-*s  %-13s  %s\n", row->required ? '*' : ' ', width, row->name,
                event_status_name(row->status), description);
    }
}

void report_text(const struct check_report *report, FILE *out)
{
    const struct facts *facts = report->facts;
    const struct diagnosis *diagnosis = report->diagnosis;
    const char *subject = facts->scope == SCOPE_HOST ? "vPMU for guests of this host" : "vPMU";
    /* Only software events were required, and they say nothing about a vPMU. */
    if (diagnosis->status == VPMU_WORKING && was_seen_without_pmu(report))
        subject = "No vPMU. The required events";
    fprintf(out, "%s%s%s: %s", subject, facts->scope == SCOPE_VM ? " of " : "",
            facts->scope == SCOPE_VM ? facts->vm.name : "", vpmu_status_name(diagnosis->status));
    if (diagnosis->reason[0])
        fprintf(out, " (%s)", diagnosis->reason);
    fputc('\n', out);
    print_field(out, "why:", diagnosis->cause);
    print_field(out, "fix:", diagnosis->fix);

    struct diagnosis prediction;
    char text[2 * DIAGNOSIS_TEXT_SIZE];
    if (predict(report, &prediction)) {
        TEXT_FORMAT(text, "%s: %s", vpmu_status_name(prediction.status), prediction.cause);
        print_field(out, "predicted:", text);
        print_field(out, "its fix:", prediction.fix);
    }
    print_field(out, "platform:", diagnosis->platform->name);
    print_field(out, "confidential:", facts->guest.confidential);
    if (counters_of(report) != FACT_UNKNOWN && !was_seen_without_pmu(report)) {
        TEXT_FORMAT(text, "%" PRId64 " at once", counters_of(report));
        print_field(out, "counters:", text);
        print_flag(out, "sampling:", sampling_of(report), "works", "does not work");
    }
    if (facts->scope == SCOPE_HOST)
        print_host(&facts->host, out);
    print_events(report, out);
    if (rules_subject(facts) || facts->has_host)
        fputs("\nEvidence\n", out);
    evidence_list(facts, print_evidence, out);
}

static json_t *json_flag(int64_t flag)
{
    return flag == FACT_UNKNOWN ? json_null() : json_boolean(flag);
}

static json_t *json_text(const char *text)
{
    return text[0] ? json_string(text) : json_null();
}

static void append_evidence(void *array, const char *line)
{
    json_array_append_new(array, json_string(line));
}

static json_t *json_events(const struct check_report *report, json_t *evidence)
{
    struct event_rows rows;
    list_rows(report, &rows);
    json_t *events = json_object();
    for (const struct event_row *row = rows.items; row < rows.items + rows.count; row++) {
        const struct event_facts *event = row->event;
        bool ran = event->alone.running_ns > 0;
        uint64_t exact = ran ? outcome_expected_count(event->kind, &event->alone).exact : UNMEASURED;
        json_object_set_new(
            events, row->name,
            json_pack("{ss sb sb so so}", "status", event_status_name(row->status), "required", row->required,
                      "verified", row->status == EVENT_COUNTED && outcome_of_event(event) == OUTCOME_CORRECT,
                      "value", ran ? json_integer((json_int_t)event->alone.count) : json_null(), "expected",
                      exact == UNMEASURED ? json_null() : json_integer((json_int_t)exact)));
        char description[256], line[512];
        evidence_describe_event(event, description, sizeof description);
        TEXT_FORMAT(line, "%s %s", row->name, description);
        if (row->required)
            append_evidence(evidence, line);
    }
    return events;
}

static json_t *json_vm(const struct facts *facts)
{
    if (facts->scope != SCOPE_VM)
        return json_null();
    return json_pack("{ss so}", "name", facts->vm.name, "id", json_text(facts->vm.id));
}

static json_t *json_host(const struct facts *facts)
{
    const struct host_facts *host = &facts->host;
    if (!facts->has_host)
        return json_null();
    json_t *holders = host->machine.holders_seen == FACT_UNKNOWN ? json_null() : json_array();
    for (size_t i = 0; i < host->machine.holder_count; i++) {
        const struct holder *holder = &host->machine.holders[i];
        json_array_append_new(holders, json_pack("{sI ss sI}", "pid", (json_int_t)holder->pid, "name",
                                                 holder->name, "events", (json_int_t)holder->events));
    }
    return json_pack("{so so so so so so}", "kvm", json_flag(host->machine.kvm), "vhost_vsock",
                     json_flag(host->vhost_vsock), "tracepoints", json_flag(host->tracepoints), "mediated",
                     json_flag(host->mediated), "nmi_watchdog", json_flag(host->machine.nmi_watchdog),
                     "holders", holders);
}

static json_t *json_prediction(const struct check_report *report, json_t *evidence)
{
    struct diagnosis prediction;
    if (!predict(report, &prediction))
        return json_null();
    char line[2 * DIAGNOSIS_TEXT_SIZE];
    TEXT_FORMAT(line, "the host's facts predict %s: %s", vpmu_status_name(prediction.status),
                prediction.cause);
    append_evidence(evidence, line);
    return json_pack("{ss so ss so}", "status", vpmu_status_name(prediction.status), "reason",
                     json_text(prediction.reason), "cause", prediction.cause, "fix",
                     json_text(prediction.fix));
}

void report_json(const struct check_report *report, FILE *out)
{
    const struct facts *facts = report->facts;
    const struct diagnosis *diagnosis = report->diagnosis;
    int64_t counters = counters_of(report);
    json_t *evidence = json_array();
    json_t *events = json_events(report, evidence);
    evidence_list(facts, append_evidence, evidence);
    json_t *prediction = json_prediction(report, evidence);

    json_t *object = json_pack("{si ss so ss so ss}", "schema", 1, "scope", facts_scope_names[facts->scope],
                               "vm", json_vm(facts), "status", vpmu_status_name(diagnosis->status), "reason",
                               json_text(diagnosis->reason), "platform", diagnosis->platform->name);
    json_object_set_new(object, "confidential", json_text(facts->guest.confidential));
    json_object_set_new(object, "counters", counters == FACT_UNKNOWN ? json_null() : json_integer(counters));
    json_object_set_new(object, "sampling", json_flag(sampling_of(report)));
    json_object_set_new(object, "events", events);
    json_object_set_new(object, "evidence", evidence);
    json_object_set_new(object, "cause", json_string(diagnosis->cause));
    json_object_set_new(object, "fix", json_text(diagnosis->fix));
    json_object_set_new(object, "needs_power_cycle", json_boolean(diagnosis->needs_power_cycle));
    json_object_set_new(object, "predicted", prediction);
    json_object_set_new(object, "host", json_host(facts));
    json_dumpf(object, out, 0);
    fputc('\n', out);
    json_decref(object);
}
