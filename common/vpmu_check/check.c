#include "vpmu_check/check.h"

#include "base/command.h"
#include "base/file.h"
#include "base/log.h"
#include "base/parse.h"
#include "base/scope.h"
#include "perf/event.h"
#include "vpmu_check/facts_file.h"
#include "vpmu_check/report.h"

enum {
    OPTION_REQUIRE,
    OPTION_MIN_COUNTERS,
    OPTION_JSON,
    OPTION_SAVE_FACTS,
    OPTION_FACTS,
};

static const struct option_spec specs[] = {
    {OPTION_REQUIRE, 0, "require", "EVENT,...", "the events that must count (default cycles,instructions)"},
    {OPTION_MIN_COUNTERS, 0, "min-counters", "N", "how many counters must work at the same time"},
    {OPTION_JSON, 0, "json", NULL, "print the verdict as one line of JSON"},
    {OPTION_SAVE_FACTS, 0, "save-facts", "FILE",
     "also write the evidence to FILE, for example for a bug report"},
    {OPTION_FACTS, 0, "facts", "FILE", "give the verdict for saved evidence, without measuring"},
    {0},
};

void check_init(struct check *check)
{
    *check = (struct check){.required.events.thorough = true, .saved_facts.fd = -1};
}

void check_deinit(struct check *check)
{
    output_file_close(&check->saved_facts);
}

static int require(struct check *check, const char *list, struct error *error)
{
    event_spec_vec events = {0};
    int result = event_specs_parse(&events, list, error);
    for (size_t i = 0; result == 0 && i < events.count; i++)
        result = probe_request_add(&check->required.events, events.items[i].name, error);
    VEC_FREE(&events);
    return result;
}

static int apply(void *target, int id, const char *value, struct error *error)
{
    struct check *check = target;
    uint64_t number;
    switch (id) {
    case OPTION_REQUIRE:
        return require(check, value, error);
    case OPTION_MIN_COUNTERS:
        if (parse_in_range("--min-counters", value, 0, INT32_MAX, &number, error) < 0)
            return -1;
        check->required.min_counters = (int64_t)number;
        return 0;
    case OPTION_JSON:
        check->json = true;
        return 0;
    default:
        *(id == OPTION_FACTS ? &check->facts_path : &check->save_path) = value;
        if (check->facts_path && check->save_path)
            return error_set(error, "--facts and --save-facts exclude each other");
        return 0;
    }
}

struct option_group check_options(struct check *check)
{
    return (struct option_group){"What to check", specs, apply, check};
}

int check_open_output(struct check *check)
{
    struct error error;
    if (check->save_path && output_file_open(&check->saved_facts, check->save_path, NULL, &error) < 0)
        return command_fail(STATUS_FAILED, &error);
    return STATUS_OK;
}

int check_prepare(struct check *check, bool here)
{
    struct probe_request *events = &check->required.events;
    probe_request_default(events);
    for (size_t i = 0; i < events->required_count; i++) {
        struct perf_encoding encoding;
        struct error error;
        if (perf_encode(events->required[i], &encoding, &error) < 0 &&
            (error.code == EINVAL || (error.code == ENOENT && here && !check->facts_path &&
                                      !event_name_is_for_cpu(events->required[i]))))
            return command_fail(STATUS_USAGE, &error);
    }
    return STATUS_OK;
}

static int save(struct check *check, const struct facts *facts, struct error *error)
{
    AUTO_FREE char *text = facts_file_format(facts);
    if (!text)
        return error_errno(error, ENOMEM, "cannot write to %s", check->save_path);
    if (!output_file_stream(&check->saved_facts, error))
        return -1;
    fprintf(check->saved_facts.stream, "%s\n", text);
    check->has_saved = output_file_flush(&check->saved_facts, error) == 0;
    return check->has_saved ? 0 : -1;
}

void check_suggest_name(const struct facts *facts, const struct probe_request *required, struct error *error)
{
    const struct machine_facts *machine = rules_subject(facts);
    for (size_t i = 0; machine && i < required->required_count; i++) {
        const struct event_facts *event = machine_facts_event(machine, required->required[i]);
        if (!event || event->open == OPEN_UNKNOWN_NAME) {
            perf_check_name(required->required[i], error);
            return;
        }
    }
}

/* With no guest to ask, this machine judges a plain name. Tracepoints and PMUs differ too much for that. */
static int check_names_here(const struct probe_request *required, struct error *error)
{
    for (size_t i = 0; i < required->required_count; i++)
        if (!strpbrk(required->required[i], ":/") && !event_name_is_for_cpu(required->required[i]) &&
            perf_check_name(required->required[i], error) != PERF_NAME_KNOWN)
            return -1;
    return 0;
}

int check_conclude(struct check *check, const struct facts *facts)
{
    struct diagnosis diagnosis;
    struct error error;
    if (!rules_subject(facts) && check_names_here(&check->required.events, &error) < 0)
        return command_fail(STATUS_USAGE, &error);
    if (rules_judge(facts, &check->required, &diagnosis, &error) < 0) {
        check_suggest_name(facts, &check->required.events, &error);
        return command_fail(STATUS_USAGE, &error);
    }
    struct check_report report = {facts, &check->required.events, &diagnosis};
    (check->json ? report_json : report_text)(&report, stdout);
    command_flush_output();
    if (check->save_path && save(check, facts, &error) < 0)
        return command_fail(STATUS_FAILED, &error);
    return rules_exit_status(diagnosis.status);
}

static int load(const char *path, check_guard_fn *guard, struct facts *facts, struct error *error)
{
    byte_vec bytes = {0};
    int result = file_read_all(&bytes, FACTS_FILE_SIZE_MAX, "%s", path);
    if (result < 0 && errno == EFBIG)
        error_set(error, "%s: it is too large to be a facts file", path);
    else if (result < 0)
        error_errno(error, errno, "cannot read %s", path);
    else if (guard && guard(error) < 0)
        result = -1;
    else if (facts_file_parse(bytes.items, bytes.count, facts, error) < 0)
        result = error_prefix(error, "%s", path);
    VEC_FREE(&bytes);
    return result;
}

int check_judge_file(struct check *check, check_guard_fn *guard)
{
    AUTO_FREE struct facts *facts = NEW(struct facts);
    struct error error;
    if (load(check->facts_path, guard, facts, &error) < 0)
        return command_fail(STATUS_FAILED, &error);
    return check_conclude(check, facts);
}
