#include "vpmu_check/facts_file.h"

#include <jansson.h>

#include "base/text.h"

#define FORMAT_NAME "vmperf-facts"

static json_t *format_fields(const void *facts, const struct fact_field *fields)
{
    json_t *object = json_object();
    for (const struct fact_field *field = fields; field->name; field++) {
        if (field->type == FACT_TEXT) {
            if (fact_text(facts, field)[0])
                json_object_set_new(object, field->name, json_string(fact_text(facts, field)));
            continue;
        }
        int64_t number = fact_number(facts, field);
        if (number != FACT_UNKNOWN)
            json_object_set_new(object, field->name,
                                field->type == FACT_FLAG ? json_boolean(number) : json_integer(number));
    }
    return object;
}

static json_t *format_trial(const struct trial *trial)
{
    if (trial->rounds == 0)
        return NULL;
    return json_pack("{sI sI sI sI}", "rounds", (json_int_t)trial->rounds, "count", (json_int_t)trial->count,
                     "enabled_ns", (json_int_t)trial->enabled_ns, "running_ns",
                     (json_int_t)trial->running_ns);
}

static json_t *format_machine(const struct machine_facts *machine)
{
    json_t *object = format_fields(machine, machine_fields), *events = json_array(), *holders = json_array();
    for (size_t i = 0; i < machine->event_count; i++) {
        const struct event_facts *event = &machine->events[i];
        json_array_append_new(
            events, json_pack("{ss ss ss so* so* so*}", "name", event->name, "kind",
                              event_kind_names[event->kind], "open", open_result_names[event->open], "alone",
                              format_trial(&event->alone), "together", format_trial(&event->together),
                              "model_specific", event->is_model_specific ? json_true() : NULL));
    }
    for (size_t i = 0; i < machine->holder_count; i++) {
        const struct holder *holder = &machine->holders[i];
        json_array_append_new(holders, json_pack("{sI ss sI}", "pid", (json_int_t)holder->pid, "name",
                                                 holder->name, "events", (json_int_t)holder->events));
    }
    json_object_set_new(object, "software", json_string(open_result_names[machine->software]));
    json_object_set_new(object, "events", events);
    json_object_set_new(object, "holders", holders);
    return object;
}

char *facts_file_format(const struct facts *facts)
{
    json_t *root = json_pack("{ss si ss}", "format", FORMAT_NAME, "version", FACTS_FILE_VERSION, "scope",
                             facts_scope_names[facts->scope]);
    if (facts->scope != SCOPE_HOST) {
        json_object_set_new(root, "agent", json_string(agent_status_name(facts->agent)));
        json_object_set_new(root, "vm", format_fields(&facts->vm, vmm_fields));
    }
    if (facts->scope != SCOPE_HOST && facts->agent == AGENT_CONNECTED)
        json_object_set_new(root, "guest", format_machine(&facts->guest));
    if (facts->has_host) {
        json_t *host = format_fields(&facts->host, host_fields);
        json_object_set_new(host, "machine", format_machine(&facts->host.machine));
        json_object_set_new(root, "host", host);
    }
    char *text = json_dumps(root, JSON_INDENT(2));
    json_decref(root);
    return text;
}

static int set_json_error(const json_error_t *problem, struct error *error)
{
    char text[sizeof error->text];
    TEXT_CLEAN(text, problem->text);
    return error_set(error, "%s", text);
}

static int parse_fields(const json_t *object, void *facts, const struct fact_field *fields,
                        struct error *error)
{
    if (!json_is_object(object))
        return error_set(error, "it is missing or is not an object");
    for (const struct fact_field *field = fields; field->name; field++) {
        const json_t *value = json_object_get(object, field->name);
        if (!value || json_is_null(value))
            continue;
        if (field->type == FACT_TEXT && json_is_string(value))
            fact_set_text(facts, field, json_string_value(value));
        else if (field->type == FACT_FLAG && json_is_boolean(value))
            fact_set_number(facts, field, json_is_true(value), NULL);
        else if (field->type != FACT_NUMBER || !json_is_integer(value))
            return error_set(error, "%s has the wrong type", field->name);
        else if (fact_set_number(facts, field, json_integer_value(value), error) < 0)
            return -1;
    }
    return 0;
}

/* The index of a member's value among `names`, or -1. */
static int parse_choice(const json_t *object, const char *key, const char *const *names, size_t count,
                        struct error *error)
{
    const char *value = json_string_value(json_object_get(object, key));
    int index = value ? text_find(names, count, value) : -1;
    return index < 0 ? error_set(error, "%s is missing, or has no valid value", key) : index;
}

static int parse_trial(json_t *object, struct trial *trial, struct error *error)
{
    json_int_t rounds, count, enabled_ns, running_ns;
    json_error_t problem;
    if (!object)
        return 0;
    if (json_unpack_ex(object, &problem, 0, "{sI sI sI sI}", "rounds", &rounds, "count", &count, "enabled_ns",
                       &enabled_ns, "running_ns", &running_ns) < 0)
        return set_json_error(&problem, error);
    /* A negative one becomes too large, which machine_facts_check refuses. */
    *trial = (struct trial){(uint64_t)rounds, (uint64_t)count, (uint64_t)enabled_ns, (uint64_t)running_ns};
    return 0;
}

static int parse_event(const json_t *object, struct event_facts *event, struct error *error)
{
    const char *name = json_string_value(json_object_get(object, "name"));
    if (!name)
        return error_set(error, "an event has no name");
    TEXT_CLEAN(event->name, name);
    int kind = parse_choice(object, "kind", event_kind_names, KIND_COUNT, error);
    int open = kind < 0 ? -1 : parse_choice(object, "open", open_result_names, OPEN_RESULT_COUNT, error);
    if (open < 0 || parse_trial(json_object_get(object, "alone"), &event->alone, error) < 0 ||
        parse_trial(json_object_get(object, "together"), &event->together, error) < 0)
        return error_prefix(error, "event \"%s\"", event->name);
    event->is_model_specific = json_is_true(json_object_get(object, "model_specific"));
    event->kind = (enum event_kind)kind;
    event->open = (enum open_result)open;
    return 0;
}

static int parse_holder(json_t *object, struct holder *holder, struct error *error)
{
    json_int_t pid, events;
    const char *name;
    json_error_t problem;
    if (json_unpack_ex(object, &problem, 0, "{sI ss sI}", "pid", &pid, "name", &name, "events", &events) < 0)
        return set_json_error(&problem, error);
    if (pid < 0 || pid > UINT32_MAX || events < 0 || events > UINT32_MAX)
        return error_set(error, "a holder has impossible numbers");
    *holder = (struct holder){.pid = (uint32_t)pid, .events = (uint32_t)events};
    TEXT_CLEAN(holder->name, name);
    return 0;
}

static int parse_machine(const json_t *object, struct machine_facts *machine, struct error *error)
{
    if (parse_fields(object, machine, machine_fields, error) < 0)
        return -1;
    int software = parse_choice(object, "software", open_result_names, OPEN_RESULT_COUNT, error);
    if (software < 0)
        return -1;
    machine->software = (enum open_result)software;

    const json_t *events = json_object_get(object, "events"), *holders = json_object_get(object, "holders");
    if (json_array_size(events) > FACTS_EVENTS_MAX)
        return error_set(error, "there are more than %d events", FACTS_EVENTS_MAX);
    if (holders && !json_is_array(holders))
        return error_set(error, "holders has the wrong type");
    machine->event_count = json_array_size(events);
    machine->holder_count = MIN(json_array_size(holders), (size_t)FACTS_HOLDERS_MAX);
    for (size_t i = 0; i < machine->event_count; i++)
        if (parse_event(json_array_get(events, i), &machine->events[i], error) < 0)
            return -1;
    for (size_t i = 0; i < machine->holder_count; i++)
        if (parse_holder(json_array_get(holders, i), &machine->holders[i], error) < 0)
            return -1;
    return machine_facts_check(machine, error);
}

static int parse_guest(const json_t *root, struct facts *facts, struct error *error)
{
    const char *statuses[AGENT_STATUS_COUNT];
    for (int i = 0; i < AGENT_STATUS_COUNT; i++)
        statuses[i] = agent_status_name((enum agent_status)i);
    int agent = parse_choice(root, "agent", statuses, AGENT_STATUS_COUNT, error);
    if (agent < 0)
        return -1;
    facts->agent = (enum agent_status)agent;
    const json_t *vm = json_object_get(root, "vm");
    if ((vm || facts->scope == SCOPE_VM) && parse_fields(vm, &facts->vm, vmm_fields, error) < 0)
        return error_prefix(error, "vm");
    if (facts->agent == AGENT_CONNECTED &&
        parse_machine(json_object_get(root, "guest"), &facts->guest, error) < 0)
        return error_prefix(error, "guest");
    return 0;
}

static int parse_body(const json_t *root, struct facts *facts, struct error *error)
{
    int scope = parse_choice(root, "scope", facts_scope_names, SCOPE_COUNT, error);
    if (scope < 0)
        return -1;
    facts_init(facts, (enum facts_scope)scope);
    if (scope != SCOPE_HOST && parse_guest(root, facts, error) < 0)
        return -1;
    const json_t *host = json_object_get(root, "host");
    facts->has_host = host || scope == SCOPE_HOST;
    if (facts->has_host && (parse_fields(host, &facts->host, host_fields, error) < 0 ||
                            parse_machine(json_object_get(host, "machine"), &facts->host.machine, error) < 0))
        return error_prefix(error, "host");
    return 0;
}

static int parse_root(const json_t *root, struct facts *facts, struct error *error)
{
    const char *format = json_string_value(json_object_get(root, "format"));
    json_int_t version = json_integer_value(json_object_get(root, "version"));
    if (!format || !text_equal(format, FORMAT_NAME))
        return error_set(error, "it is not a facts file; \"check --save-facts FILE\" makes one");
    if (version > FACTS_FILE_VERSION)
        return error_set(error,
                         "its format is version %lld, and this release reads up to %d: use a newer release",
                         (long long)version, FACTS_FILE_VERSION);
    if (version < 1)
        return error_set(error, "the facts file is damaged: it has no valid version");
    return parse_body(root, facts, error) < 0 ? error_prefix(error, "the facts file is damaged") : 0;
}

int facts_file_parse(const void *bytes, size_t size, struct facts *facts, struct error *error)
{
    json_error_t problem;
    json_t *root = json_loadb(size ? bytes : "", size, JSON_REJECT_DUPLICATES, &problem);
    if (!root) {
        set_json_error(&problem, error);
        return error_prefix(error, "it is damaged, or not a facts file: line %d", problem.line);
    }
    int result = parse_root(root, facts, error);
    json_decref(root);
    return result;
}
