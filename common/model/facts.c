#include "model/facts.h"

#include <inttypes.h>
#include <strings.h>

#include "base/text.h"

#define FIELD(owner, type, member)                                                                           \
    {#member, type, offsetof(struct owner, member), sizeof(((struct owner *)0)->member)}
#define MACHINE(type, member) FIELD(machine_facts, type, member)

/* Saved files and the wire hold these names: a member cannot be renamed. */
const struct fact_field machine_fields[] = {
    MACHINE(FACT_TEXT, architecture),
    MACHINE(FACT_TEXT, kernel),
    MACHINE(FACT_TEXT, cpu_vendor),
    MACHINE(FACT_NUMBER, cpu_family),
    MACHINE(FACT_NUMBER, cpu_model),
    MACHINE(FACT_FLAG, hypervisor_flag),
    MACHINE(FACT_TEXT, hypervisor),
    MACHINE(FACT_TEXT, hypervisor_type),
    MACHINE(FACT_TEXT, dmi_vendor),
    MACHINE(FACT_TEXT, dmi_product),
    MACHINE(FACT_TEXT, dmi_bios),
    MACHINE(FACT_TEXT, dmi_asset_tag),
    MACHINE(FACT_TEXT, acpi_oem),
    MACHINE(FACT_FLAG, qemu_device_tree),
    MACHINE(FACT_FLAG, kvm_services),
    MACHINE(FACT_FLAG, kvm),
    MACHINE(FACT_NUMBER, core_pmus),
    MACHINE(FACT_FLAG, hybrid),
    MACHINE(FACT_TEXT, kernel_log),
    MACHINE(FACT_NUMBER, paranoid),
    MACHINE(FACT_FLAG, nmi_watchdog),
    MACHINE(FACT_FLAG, privileged),
    MACHINE(FACT_FLAG, seccomp),
    MACHINE(FACT_FLAG, filtered),
    MACHINE(FACT_NUMBER, counters_offered),
    MACHINE(FACT_NUMBER, counters_free),
    MACHINE(FACT_NUMBER, counters),
    MACHINE(FACT_NUMBER, samples),
    MACHINE(FACT_NUMBER, holders_seen),
    MACHINE(FACT_TEXT, confidential),
    {0},
};

const struct fact_field host_fields[] = {
    FIELD(host_facts, FACT_FLAG, vhost_vsock),
    FIELD(host_facts, FACT_FLAG, tracepoints),
    FIELD(host_facts, FACT_FLAG, enable_pmu),
    FIELD(host_facts, FACT_FLAG, mediated),
    {0},
};

const struct fact_field vmm_fields[] = {
    FIELD(vmm_facts, FACT_TEXT, name),
    FIELD(vmm_facts, FACT_TEXT, id),
    FIELD(vmm_facts, FACT_TEXT, vmm),
    FIELD(vmm_facts, FACT_TEXT, cpu_option),
    FIELD(vmm_facts, FACT_TEXT, agent_detail),
    FIELD(vmm_facts, FACT_TEXT, agent_fix),
    {0},
};

const char *const open_result_names[OPEN_RESULT_COUNT] = {
    "ok",     "other",      "EACCES", "EPERM",  "ENOSYS",       "ENODEV", "ENOENT",
    "EINVAL", "EOPNOTSUPP", "EBUSY",  "SIGSYS", "unknown-name", "ENXIO"};
const char *const event_kind_names[KIND_COUNT] = {
    "other", "software", "instructions", "cycles", "clock", "branches", "branch-misses", "cache", "nonzero"};
const char *const facts_scope_names[SCOPE_COUNT] = {"local", "vm", "host"};

const char *fact_text(const void *facts, const struct fact_field *field)
{
    return (const char *)facts + field->offset;
}

int64_t fact_number(const void *facts, const struct fact_field *field)
{
    int64_t value;
    memcpy(&value, (const char *)facts + field->offset, sizeof value);
    return value;
}

void fact_set_text(void *facts, const struct fact_field *field, const char *text)
{
    text_clean((char *)facts + field->offset, field->size, text);
}

int fact_set_number(void *facts, const struct fact_field *field, int64_t value, struct error *error)
{
    bool is_signed = text_equal(field->name, "paranoid");
    if (value < (is_signed ? INT32_MIN : 0) || value > (field->type == FACT_FLAG ? 1 : INT32_MAX))
        return error_set(error, "%s cannot be %" PRId64, field->name, value);
    memcpy((char *)facts + field->offset, &value, sizeof value);
    return 0;
}

static void forget_numbers(void *facts, const struct fact_field *fields)
{
    const int64_t unknown = FACT_UNKNOWN;
    for (const struct fact_field *field = fields; field->name; field++)
        if (field->type != FACT_TEXT)
            memcpy((char *)facts + field->offset, &unknown, sizeof unknown);
}

void machine_facts_init(struct machine_facts *machine)
{
    memset(machine, 0, sizeof *machine);
    forget_numbers(machine, machine_fields);
}

void host_facts_init(struct host_facts *host)
{
    machine_facts_init(&host->machine);
    forget_numbers(host, host_fields);
}

void facts_init(struct facts *facts, enum facts_scope scope)
{
    memset(facts, 0, sizeof *facts);
    facts->scope = scope;
    machine_facts_init(&facts->guest);
    host_facts_init(&facts->host);
}

static bool is_possible(const struct trial *trial)
{
    return trial->rounds <= QUANTITY_MAX && trial->count <= QUANTITY_MAX &&
           trial->enabled_ns <= QUANTITY_MAX && trial->running_ns <= trial->enabled_ns;
}

int machine_facts_check(const struct machine_facts *machine, struct error *error)
{
    for (const struct event_facts *event = machine->events; event < machine->events + machine->event_count;
         event++) {
        if (machine_facts_event(machine, event->name) != event)
            return error_set(error, "the event \"%s\" is there twice, or not by its usual name", event->name);
        if (event->open == OPEN_OK && event->kind != KIND_SOFTWARE && event->alone.rounds == 0)
            return error_set(error, "the event \"%s\" opened, and has no trial", event->name);
        if (!is_possible(&event->alone) || !is_possible(&event->together))
            return error_set(error, "the event \"%s\" has impossible numbers", event->name);
    }
    const struct event_facts *cycles = machine_facts_event(machine, "cycles");
    const struct event_facts *instructions = machine_facts_event(machine, "instructions");
    if (!cycles || cycles->kind != KIND_CYCLES || cycles->open == OPEN_UNKNOWN_NAME || !instructions ||
        instructions->kind != KIND_INSTRUCTIONS || instructions->open == OPEN_UNKNOWN_NAME)
        return error_set(error, "cycles and instructions were not both tried");
    return 0;
}

const struct event_facts *machine_facts_event(const struct machine_facts *machine, const char *name)
{
    name = facts_event_name(name);
    for (size_t i = 0; i < machine->event_count; i++)
        if (text_equal(machine->events[i].name, name))
            return &machine->events[i];
    return NULL;
}

bool machine_facts_differ_in_cpu(const struct machine_facts *one, const struct machine_facts *other)
{
    if (one->cpu_family < 0 || one->cpu_model < 0 || other->cpu_family < 0 || other->cpu_model < 0)
        return false;
    return !text_equal(one->cpu_vendor, other->cpu_vendor) || one->cpu_family != other->cpu_family ||
           one->cpu_model != other->cpu_model;
}

static const char *const common_events[][3] = {
    {"cycles", "PERF_COUNT_HW_CPU_CYCLES", "cpu-cycles"},
    {"instructions", "PERF_COUNT_HW_INSTRUCTIONS"},
    {"branches", "PERF_COUNT_HW_BRANCH_INSTRUCTIONS", "branch-instructions"},
    {"branch-misses", "PERF_COUNT_HW_BRANCH_MISSES"},
    {"cache-references", "PERF_COUNT_HW_CACHE_REFERENCES"},
    {"cache-misses", "PERF_COUNT_HW_CACHE_MISSES"},
    {"ref-cycles", "PERF_COUNT_HW_REF_CPU_CYCLES"},
};

const char *facts_common_event(size_t index)
{
    return index < ARRAY_COUNT(common_events) ? common_events[index][0] : NULL;
}

const char *facts_event_name(const char *name)
{
    for (size_t i = 0; i < ARRAY_COUNT(common_events); i++)
        for (size_t j = 0; j < ARRAY_COUNT(common_events[i]); j++)
            if (common_events[i][j] && strcasecmp(name, common_events[i][j]) == 0)
                return common_events[i][0];
    return name;
}

int probe_request_add(struct probe_request *request, const char *name, struct error *error)
{
    for (size_t i = 0; i < request->required_count; i++)
        if (text_equal(request->required[i], name))
            return 0;
    if (request->required_count == FACTS_REQUIRED_MAX)
        return error_set(error, "at most %d events can be required", FACTS_REQUIRED_MAX);
    char *copy = request->required[request->required_count];
    if (!name[0] || !text_clean(copy, EVENT_NAME_SIZE, name) || !text_equal(copy, name))
        return error_set(error, "\"%s\" is not the form of an event's name", copy);
    request->required_count++;
    return 0;
}

void probe_request_default(struct probe_request *request)
{
    if (request->required_count > 0)
        return;
    probe_request_add(request, "cycles", NULL);
    probe_request_add(request, "instructions", NULL);
}
