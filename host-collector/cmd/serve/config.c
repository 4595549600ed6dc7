#include "cmd/serve/config.h"

#include <ctype.h>
#include <strings.h>

#include "analysis/vm_match.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/ini_file.h"
#include "base/map.h"
#include "base/parse.h"
#include "base/scope.h"
#include "base/text.h"
#include "cmd/measure_flags.h"
#include "model/metric_sets.h"
#include "perf/event.h"
#include "views/prometheus/metrics.h"

enum config_place {
    BEFORE_HEADINGS,
    IN_SERVE,
    IN_VM,
    IN_EITHER,
};

struct config_parser {
    struct config *config;
    const event_spec_vec *usual_events;
    enum config_place place;
    struct measure_options section; /* of the [vm] heading that is open */
    size_t unnamed;                 /* targets that the entry above made, for `as` */
    uint32_t seen;                  /* a bit for each key of the open section */
    int fault_line;                 /* where a fault lies that showed only later; or 0 */
};

struct config_key {
    const char *name;
    enum config_place place;
    bool repeatable;
    int (*take)(struct config_parser *parser, const char *key, char *value, struct error *error);
};

/* Keys go through the command line's flags, so that both accept the same. */
static int apply_flag(struct option_group group, char letter, const char *name, const char *value,
                      struct error *error)
{
    for (const struct option_spec *spec = group.specs; spec->help; spec++)
        if (letter ? spec->letter == letter : spec->name && text_equal(spec->name, name))
            return group.apply(group.target, spec->id, value, error);
    return error_set(error, "this version has no --%s", name);
}

static int apply_value(struct option_group group, char letter, const char *name, char *value,
                       struct error *error)
{
    value = ini_file_unquote(value, error);
    return value ? apply_flag(group, letter, name, value, error) : -1;
}

static char *lower_case(char *text)
{
    for (char *next = text; *next; next++)
        *next = (char)tolower((unsigned char)*next);
    return text;
}

static int parse_switch(const char *key, char *value, bool *on, struct error *error)
{
    static const char *const words[] = {"no", "yes", "false", "true", "off", "on", "0", "1"};
    if (!(value = ini_file_unquote(value, error)))
        return -1;
    int index = text_find(words, ARRAY_COUNT(words), lower_case(value));
    *on = index % 2 == 1;
    return index >= 0 ? 0 : error_set(error, "%s must be yes or no, not \"%s\"", key, value);
}

static int take_listen(struct config_parser *parser, const char *key, char *value, struct error *error)
{
    (void)key;
    parser->config->has_listen = true;
    value = ini_file_unquote(value, error);
    return value ? endpoint_parse(value, &parser->config->listen, error) : -1;
}

static int take_users(struct config_parser *parser, const char *key, char *value, struct error *error)
{
    (void)key;
    for (char *rest = value; rest && *rest;) {
        const char *name = ini_file_unquote(ini_file_next_item(&rest), error);
        if (!name || user_names_parse(&parser->config->allowed_users, name, error) < 0)
            return -1;
    }
    return 0;
}

static int take_interval(struct config_parser *parser, const char *key, char *value, struct error *error)
{
    if (!(value = ini_file_unquote(value, error)))
        return -1;
    size_t digits = strspn(lower_case(value), "0123456789.");
    if (!value[digits])
        return error_set(error, "the interval \"%s\" has no unit; write it like 500ms or 5s", value);
    char text[64];
    TEXT_FORMAT(text, "%.*s%s", (int)digits, value, value + digits + strspn(value + digits, " "));
    uint64_t ns;
    if (parse_duration(text, &ns, error) < 0)
        return -1;
    TEXT_FORMAT(text, "%llu", (unsigned long long)(ns / NS_PER_MS));
    if (apply_flag(measure_interval_options(&parser->config->serve), 'I', key, text, error) < 0)
        return error_prefix(error, "the interval %s, in milliseconds", value);
    return 0;
}

static int take_exits(struct config_parser *parser, const char *key, char *value, struct error *error)
{
    return apply_value(measure_host_options(&parser->config->serve), 0, key, lower_case(value), error);
}

static int take_history(struct config_parser *parser, const char *key, char *value, struct error *error)
{
    return apply_value(history_option_group(&parser->config->history), 0, key, value, error);
}

static int take_agent(struct config_parser *parser, const char *key, char *value, struct error *error)
{
    return apply_value(vm_filter_options(&parser->config->serve.filter), 0, key, value, error);
}

/* Quotes mean nothing in an event's name, so a list may have them around each event or around all. */
static int clean_events(char *list, struct error *error)
{
    char *kept = list;
    for (const char *next = list; *next; next++)
        if (!ini_file_is_quoted(next))
            *kept++ = *next == '\t' ? ' ' : *next;
    while (kept > list && strchr(", ", kept[-1]))
        kept--;
    *kept = '\0';
    for (const char *blank = strchr(list, ' '); blank; blank = strchr(blank + 1, ' '))
        if (blank > list && !strchr(",{ ", blank[-1]) && !strchr(",}", blank[strspn(blank, " ")]))
            return error_set(error, "put commas between the events in \"%.200s\"", list);
    return strchr(list, ';') ? error_set(error, "put commas between the events in \"%.200s\"", list) : 0;
}

static int check_event(const char *name, struct error *error)
{
    const char *rest = name + strcspn(name, ":/._");
    bool is_plain = !*rest || (*rest == ':' && !rest[1 + strspn(rest + 1, "ukhpID")]);
    is_plain &= !event_name_is_for_cpu(name);
    return is_plain && perf_check_name(name, error) != PERF_NAME_KNOWN ? -1 : 0;
}

int config_check_events(const event_spec_vec *events, struct error *error)
{
    VEC_EACH(event, events)
        if (check_event(event->name, error) < 0)
            return -1;
    return 0;
}

static int take_host_events(struct config_parser *parser, const char *key, char *value, struct error *error)
{
    struct measure_options *serve = &parser->config->serve;
    if (clean_events(value, error) < 0 ||
        apply_flag(measure_host_options(serve), 0, key, strcasecmp(value, "none") == 0 ? "none" : value,
                   error) < 0)
        return -1;
    return config_check_events(&serve->host_events, error);
}

static int take_events(struct config_parser *parser, const char *key, char *value, struct error *error)
{
    if (clean_events(value, error) < 0 ||
        apply_flag(measure_event_options(&parser->section), 'e', key, value, error) < 0)
        return -1;
    return config_check_events(&parser->section.watch.events, error);
}

static int take_metrics(struct config_parser *parser, const char *key, char *value, struct error *error)
{
    if (clean_events(value, error) < 0)
        return -1;
    return apply_flag(measure_event_options(&parser->section), 0, key, value, error);
}

static int take_target(struct config_parser *parser, const char *key, char *value, struct error *error)
{
    return apply_value(measure_target_options(&parser->section), 0, key, value, error);
}

static int take_targets(struct config_parser *parser, const char *key, char *value, struct error *error)
{
    for (char *rest = value; rest && *rest;) {
        char *item = ini_file_next_item(&rest);
        if (!ini_file_is_quoted(item) && strpbrk(item, " \t;"))
            return error_set(error,
                             "is \"%.200s\" one %s or several? Put quotes around one, commas between several",
                             item, key);
        if (strchr(item, ','))
            return error_set(error,
                             "the comma in %.200s is ambiguous: quote each %s separately, or write ? to "
                             "match a comma in a name",
                             item, key);
        if (take_target(parser, key, item, error) < 0 ||
            watch_check_targets(&parser->section.watch, error) < 0)
            return -1;
    }
    return 0;
}

static int take_as(struct config_parser *parser, const char *key, char *value, struct error *error)
{
    if (parser->unnamed != 1)
        return error_set(error, "\"as\" names one target, and must follow the line that makes it");
    return take_target(parser, key, value, error);
}

static int take_all(struct config_parser *parser, const char *key, char *value, struct error *error)
{
    bool on;
    if (parse_switch(key, value, &on, error) < 0)
        return -1;
    return on ? apply_flag(measure_target_options(&parser->section), 0, key, NULL, error) : 0;
}

static int take_inherit(struct config_parser *parser, const char *key, char *value, struct error *error)
{
    bool on;
    if (parse_switch(key, value, &on, error) < 0)
        return -1;
    parser->section.watch.no_inherit = !on;
    return 0;
}

static int take_attribute_steal(struct config_parser *parser, const char *key, char *value,
                                struct error *error)
{
    return parse_switch(key, value, &parser->config->serve.attribute_steal, error);
}

static int take_children(struct config_parser *parser, const char *key, char *value, struct error *error)
{
    return parse_switch(key, value, &parser->section.watch.children, error);
}

static int take_overhead(struct config_parser *parser, const char *key, char *value, struct error *error)
{
    struct measure_options *measure = parser->place == IN_VM ? &parser->section : &parser->config->serve;
    return apply_value(measure_interval_options(measure), 0, key, value, error);
}

static const struct config_key keys[] = {
    {"listen", IN_SERVE, false, take_listen},
    {"allow-user", IN_SERVE, true, take_users},
    {"interval", IN_SERVE, false, take_interval},
    {"exits", IN_SERVE, false, take_exits},
    {"attribute-steal", IN_SERVE, false, take_attribute_steal},
    {"host-events", IN_SERVE, true, take_host_events},
    {"agent", IN_SERVE, true, take_agent},
    {"history", IN_SERVE, false, take_history},
    {"history-days", IN_SERVE, false, take_history},
    {"history-size", IN_SERVE, false, take_history},
    {"history-group", IN_SERVE, false, take_history},
    {"name", IN_VM, true, take_targets},
    {"unit", IN_VM, true, take_targets},
    {"cgroup", IN_VM, true, take_targets},
    {"container", IN_VM, true, take_targets},
    {"pod", IN_VM, true, take_targets},
    {"match", IN_VM, true, take_target},
    {"all", IN_VM, false, take_all},
    {"as", IN_VM, true, take_as},
    {"events", IN_VM, true, take_events},
    {"metrics", IN_VM, true, take_metrics},
    {"inherit", IN_VM, false, take_inherit},
    {"children", IN_VM, false, take_children},
    {"overhead", IN_EITHER, false, take_overhead},
};

static const struct config_key *find_key(const char *name, struct error *error)
{
    struct text_nearest nearest = {.typed = name};
    for (const struct config_key *key = keys; key < keys + ARRAY_COUNT(keys); key++) {
        if (text_equal(key->name, name))
            return key;
        text_nearest_offer(&nearest, key->name);
    }
    error_format(error, 0, "there is no key \"%s\"; the nearest is \"%s\"", name, nearest.best);
    return NULL;
}

static int on_entry(void *context, const char *name, char *value, int line, struct error *error)
{
    (void)line;
    struct config_parser *parser = context;
    const struct config_key *key = find_key(name, error);
    if (!key)
        return -1;
    if (key->place == IN_EITHER ? parser->place == BEFORE_HEADINGS : key->place != parser->place)
        return error_set(error, "\"%s\" belongs under %s", name,
                         key->place == IN_SERVE ? "[serve]" : "a heading such as [vm web*] or [vm *]");
    uint32_t bit = 1U << (key - keys);
    if (parser->seen & bit && !key->repeatable)
        return error_set(error, "\"%s\" is given twice in this section", name);
    parser->seen |= bit;
    if (!*value)
        return error_set(error, "\"%s\" has no value", name);

    size_t before = parser->section.watch.selectors.count;
    if (key->place == IN_SERVE) {
        uint64_t hash = map_hash(parser->config->serve_hash, name, strlen(name));
        parser->config->serve_hash = map_hash(hash, value, strlen(value));
    }
    int result = key->take(parser, name, value, error);
    parser->unnamed = parser->section.watch.selectors.count - before;
    return result;
}

static int close_section(struct config_parser *parser, struct error *error)
{
    if (parser->place != IN_VM)
        return 0;
    struct config_section *section = &parser->config->sections.items[parser->config->sections.count - 1];
    watch_copy(&section->watch, &parser->section.watch);
    section->overhead_given = parser->section.overhead_given;
    measure_options_deinit(&parser->section);
    parser->section = (struct measure_options){0};

    struct watch *watch = &section->watch;
    int result = 0;
    if ((watch->events.count > 0 || watch->metric_sets) && watch->selectors.count == 0)
        result = error_set(error, "it has events, and no target to count them in; add a name, or all = yes");
    if (watch->events.count == 0)
        VEC_EACH(event, parser->usual_events)
            VEC_PUSH(&watch->events, *event);
    if (result == 0 && metric_sets_add_events(watch, error) == 0 && watch_check_targets(watch, error) == 0 &&
        metrics_check_watch(watch, error) == 0)
        return 0;
    parser->fault_line = section->line;
    return error_prefix(error, "[vm %s]", section->pattern);
}

static int open_section(struct config_parser *parser, char *pattern, int line, struct error *error)
{
    if (!ini_file_is_quoted(pattern) && strpbrk(pattern, " \t,"))
        return error_set(
            error, "a heading takes one name or glob; if \"%.200s\" is one, put quotes around it", pattern);
    if (!(pattern = ini_file_unquote(pattern, error)))
        return -1;
    if (!*pattern || strlen(pattern) >= VM_NAME_SIZE)
        return error_set(error, "[vm] needs a name or a glob of up to %d bytes, as in [vm web*] or [vm *]",
                         VM_NAME_SIZE - 1);
    if (parser->config->sections.count == CONFIG_SECTIONS_MAX)
        return error_set(error, "a file may have %d sections; cover several VMs with a glob",
                         CONFIG_SECTIONS_MAX);
    /* A plain name is shadowed by any glob above that matches it; a glob, for certain, only by itself or "*".
     */
    struct vm_identity plain = {0};
    if (!strpbrk(pattern, "*?[\\:"))
        TEXT_COPY(plain.name, pattern);
    VEC_EACH(other, &parser->config->sections)
        if (text_equal(other->pattern, "*") || text_equal(other->pattern, pattern) ||
            (plain.name[0] && vm_match(other->pattern, &plain) & VM_MATCH_BY_NAME))
            return error_set(error,
                             "[vm %s] would never apply: a VM takes the first section that matches, which is "
                             "[vm %s] on line %d",
                             pattern, other->pattern, other->line);
    struct config_section *section = VEC_ADD(&parser->config->sections);
    TEXT_COPY(section->pattern, pattern);
    section->line = line;
    parser->place = IN_VM;
    return 0;
}

static int on_heading(void *context, char *text, int line, struct error *error)
{
    struct config_parser *parser = context;
    if (close_section(parser, error) < 0)
        return -1;
    parser->unnamed = 0;
    /* Those of [serve] stay, since that heading may come again. */
    for (size_t i = 0; i < ARRAY_COUNT(keys); i++)
        if (keys[i].place != IN_SERVE)
            parser->seen &= ~(1U << i);
    if (strcasecmp(text, "serve") == 0) {
        parser->place = IN_SERVE;
        return 0;
    }
    if (strncasecmp(text, "vm", 2) == 0 && strchr(" \t", text[2]))
        return open_section(parser, text + 2 + strspn(text + 2, " \t"), line, error);
    return error_set(
        error, "there is no section [%.200s]; there are [serve], and [vm NAME] with a name or a glob", text);
}

void config_deinit(struct config *config)
{
    measure_options_deinit(&config->serve);
    VEC_EACH(section, &config->sections)
        watch_deinit(&section->watch);
    VEC_FREE(&config->sections);
    VEC_FREE(&config->allowed_users);
    history_options_deinit(&config->history);
    *config = (struct config){0};
}

int config_parse(struct config *config, const char *path, const char *text, size_t size,
                 const event_spec_vec *events, struct error *error)
{
    struct config_parser parser = {.config = config, .usual_events = events};
    struct ini_file_hooks hooks = {.context = &parser, .heading = on_heading, .entry = on_entry};
    struct error cause;
    int line;
    bool good = ini_file_parse(text, size, &hooks, &line, &cause) == 0 && close_section(&parser, &cause) == 0;
    measure_options_deinit(&parser.section);
    if (good)
        return 0;
    config_deinit(config);
    char clean[sizeof cause.text];
    TEXT_CLEAN(clean, cause.text);
    return error_set(error, "%s:%d: %s", path, parser.fault_line ? parser.fault_line : line, clean);
}

int config_read(struct config *config, const char *path, const event_spec_vec *events, struct error *error)
{
    byte_vec bytes = {0};
    int result = file_read_all(&bytes, CONFIG_SIZE_MAX, "%s", path) < 0
                     ? error_errno(error, errno, "cannot read %s", path)
                     : config_parse(config, path, (const char *)bytes.items, bytes.count, events, error);
    VEC_FREE(&bytes);
    return result;
}

static bool has_agent_for(const struct vm_filter *filter, size_t count, const char *vm)
{
    for (size_t i = 0; i < count; i++)
        if (text_equal(filter->agents.items[i].vm, vm))
            return true;
    return false;
}

void config_complete_measure(const struct config *config, struct measure_options *measure)
{
    const struct measure_options *serve = &config->serve;
    if (serve->interval_given && !measure->interval_given) {
        measure->interval_ns = serve->interval_ns;
        measure->interval_given = true;
    }
    if (serve->exits_given && !measure->exits_given) {
        measure->exits = serve->exits;
        measure->exits_given = true;
    }
    if (serve->host_events_given && !measure->host_events_given) {
        VEC_EACH(event, &serve->host_events)
            VEC_PUSH(&measure->host_events, *event);
        measure->host_events_given = true;
    }
    measure->attribute_steal |= serve->attribute_steal;
    if (serve->overhead_given && !measure->overhead_given) {
        measure->watch.overhead_ppm = serve->watch.overhead_ppm;
        measure->overhead_given = true;
    }
    size_t typed = measure->filter.agents.count;
    VEC_EACH(agent, &serve->filter.agents) {
        if (measure->filter.local || has_agent_for(&measure->filter, typed, agent->vm))
            continue;
        struct agent_option *added = VEC_ADD(&measure->filter.agents);
        *added = *agent;
        added->only_locates = true;
    }
}

void config_default_overhead(struct config *config, uint32_t overhead_ppm)
{
    VEC_EACH(section, &config->sections)
        if (!section->overhead_given)
            section->watch.overhead_ppm = overhead_ppm;
}

const struct watch *config_watch_for(const struct config *config, const struct vm_identity *vm)
{
    VEC_EACH(section, &config->sections)
        if (vm_match(section->pattern, vm))
            return &section->watch;
    return NULL;
}
