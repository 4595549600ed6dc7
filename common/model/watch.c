#include "model/watch.h"

#include <ctype.h>
#include <limits.h>
#include <strings.h>

#include "base/parse.h"
#include "base/text.h"

#define GROUP_NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

void watch_deinit(struct watch *watch)
{
    VEC_FREE(&watch->selectors);
    VEC_FREE(&watch->events);
}

void watch_reply_deinit(struct watch_reply *reply)
{
    VEC_FREE(&reply->expanded);
    VEC_FREE(&reply->events);
    VEC_FREE(&reply->hints);
}

void watch_copy(struct watch *copy, const struct watch *watch)
{
    VEC_EACH(selector, &watch->selectors)
        VEC_PUSH(&copy->selectors, *selector);
    VEC_EACH(event, &watch->events)
        VEC_PUSH(&copy->events, *event);
    copy->metric_sets = watch->metric_sets;
    copy->no_inherit = watch->no_inherit;
    copy->per_process = watch->per_process;
    copy->per_thread = watch->per_thread;
    copy->children = watch->children;
    copy->waits = watch->waits;
    copy->overhead_ppm = watch->overhead_ppm;
    copy->pids_as_of_ns = watch->pids_as_of_ns;
}

bool watch_equal(const struct watch *left, const struct watch *right)
{
    if (left->selectors.count != right->selectors.count || left->events.count != right->events.count ||
        left->no_inherit != right->no_inherit || left->per_process != right->per_process ||
        left->per_thread != right->per_thread || left->children != right->children ||
        left->overhead_ppm != right->overhead_ppm || left->waits != right->waits)
        return false;
    for (size_t i = 0; i < left->selectors.count; i++) {
        const struct selector *one = &left->selectors.items[i], *other = &right->selectors.items[i];
        if (one->kind != other->kind || !text_equal(one->argument, other->argument) ||
            !text_equal(one->name, other->name))
            return false;
    }
    for (size_t i = 0; i < left->events.count; i++) {
        const struct event_spec *one = &left->events.items[i], *other = &right->events.items[i];
        if (one->group != other->group || !text_equal(one->name, other->name))
            return false;
    }
    return true;
}

/* The length of the event at `text`. Commas between the slashes of pmu/a=1,b=2/ belong to it. */
static size_t event_length(const char *text)
{
    bool in_terms = false, is_breakpoint = text_after(text + strspn(text, " "), "mem:");
    size_t length = 0;
    for (; text[length] && (in_terms || !strchr(",{}", text[length])); length++)
        in_terms ^= text[length] == '/' && !(is_breakpoint && isdigit((unsigned char)text[length + 1]));
    return length;
}

struct event_spec *event_specs_find(const event_spec_vec *events, const char *key)
{
    VEC_EACH(event, events) {
        char own[EVENT_NAME_SIZE];
        event_name_key(event->name, own);
        if (text_equal(own, key))
            return event;
    }
    return NULL;
}

static int add_event(event_spec_vec *events, const char *name, size_t length, const char *modifiers,
                     size_t modifiers_length, uint32_t group, struct error *error)
{
    for (; length > 0 && *name == ' '; length--)
        name++;
    while (length > 0 && name[length - 1] == ' ')
        length--;
    if (length == 0)
        return error_set(error, "an event's name is empty");
    struct event_spec event = {.group = group};
    const char *colon = modifiers_length && name[length - 1] != '/' ? ":" : "";
    if (!TEXT_FORMAT(event.name, "%.*s%s%.*s", (int)length, name, colon, (int)modifiers_length, modifiers))
        return error_set(error, "an event's name is longer than %d bytes", EVENT_NAME_SIZE - 1);
    for (const char *next = event.name; *next; next++)
        if ((unsigned char)*next < ' ' || (unsigned char)*next > '~')
            return error_set(error, "an event's name has a character that is not printable ASCII");
    char key[EVENT_NAME_SIZE];
    event_name_key(event.name, key);
    if (event_specs_find(events, key))
        return error_set(error, "\"%s\" is given twice; results are keyed by name", key);
    if (events->count == WATCH_EVENTS_MAX)
        return error_set(error, "at most %d events can be counted", WATCH_EVENTS_MAX);
    VEC_PUSH(events, event);
    return 0;
}

/* Adds "{a,b}:modifiers" and moves `*cursor` past it. */
static int add_group(event_spec_vec *events, const char **cursor, struct error *error)
{
    const char *close = *cursor;
    do
        close += 1 + event_length(close + 1);
    while (*close == ',');
    if (*close != '}')
        return error_set(error, *close ? "groups cannot be nested" : "a group has no closing brace");
    const char *modifiers = close + 1 + (close[1] == ':');
    size_t modifiers_length = close[1] == ':' ? strcspn(modifiers, ",{}") : 0;
    uint32_t group = (uint32_t)events->count + 1;
    for (const char *member = *cursor + 1; member <= close; member += event_length(member) + 1)
        if (add_event(events, member, event_length(member), modifiers, modifiers_length, group, error) < 0)
            return -1;
    *cursor = modifiers + modifiers_length;
    return 0;
}

int event_specs_parse(event_spec_vec *events, const char *list, struct error *error)
{
    for (const char *next = list;; next++) {
        next += strspn(next, " ");
        /* perf allows a name before a group, and does not show it. */
        size_t name_length = strspn(next, GROUP_NAME_LETTERS);
        next += next[name_length] == '{' ? name_length : 0;
        int result;
        if (*next == '{') {
            result = add_group(events, &next, error);
        } else {
            result = add_event(events, next, event_length(next), "", 0, 0, error);
            next += event_length(next);
        }
        if (result == 0 && *next && *next != ',')
            result = error_set(error, "\"%c\" is out of place", *next);
        if (result < 0)
            return error_prefix(error, "events \"%.200s\"", list);
        if (!*next)
            return 0;
    }
}

int watch_parse_overhead(const char *text, uint32_t *ppm, struct error *error)
{
    char *end;
    double percent = strtod(text, &end);
    end += strspn(end, " ");
    if (strcasecmp(text, "none") == 0)
        *ppm = 0;
    else if (percent >= 0.01 && percent <= 100 && (!*end || text_equal(end, "%")))
        *ppm = (uint32_t)(percent * 10000 + 0.5);
    else
        return error_set(error, "give a percentage from 0.01 to 100, or none, not \"%.40s\"", text);
    return 0;
}

int selector_pids(const struct selector *selector, int_vec *pids, struct error *error)
{
    char list[SELECTOR_ARGUMENT_SIZE];
    TEXT_COPY(list, selector->argument);
    pids->count = 0;
    for (char *rest = list, *item; (item = strsep(&rest, ","));) {
        uint64_t pid;
        if (parse_in_range(selector->kind == TARGET_THREAD ? "a thread's id" : "a pid", item, 1, INT_MAX,
                           &pid, error) < 0)
            return -1;
        bool known = false;
        VEC_EACH(other, pids)
            known |= *other == (int)pid;
        if (!known)
            VEC_PUSH(pids, (int)pid);
    }
    return 0;
}

size_t selector_target_count(const struct selector *selector)
{
    uint64_t count = 1;
    if (selector->kind == TARGET_TOP)
        parse_u64(selector->argument, &count);
    return (size_t)count;
}

static bool leads_upwards(const char *path)
{
    for (const char *dots = path; (dots = strstr(dots, "..")); dots++)
        if ((dots == path || dots[-1] == '/') && (!dots[2] || dots[2] == '/'))
            return true;
    return false;
}

static int check_argument(const struct selector *selector, struct error *error)
{
    const char *argument = selector->argument;
    if (selector->kind == TARGET_UNIT && (strchr(argument, '/') || strlen(argument) > UNIT_NAME_LENGTH_MAX))
        return error_set(error, "--unit \"%.100s\" is not the name of a unit; --cgroup takes a path",
                         argument);
    if (selector->kind == TARGET_CGROUP && leads_upwards(argument))
        return error_set(error, "--cgroup \"%.100s\" has \"..\" in it", argument);
    if (selector->kind == TARGET_POD && strchr(argument, '/') != strrchr(argument, '/'))
        return error_set(error, "--pod \"%.100s\" is not NAME or NAMESPACE/NAME", argument);
    if (target_kind_has_ids(selector->kind)) {
        int_vec pids = {0};
        int result = selector_pids(selector, &pids, error);
        VEC_FREE(&pids);
        return result;
    }
    uint64_t count;
    if (selector->kind == TARGET_TOP)
        return parse_in_range("--top", argument, 1, WATCH_TOP_MAX, &count, error);
    if (selector->kind != TARGET_ALL && !argument[0])
        return error_set(error, "the value of --%s is empty", target_kind_name(selector->kind));
    return 0;
}

int watch_add_selector(struct watch *watch, enum target_kind kind, const char *argument, struct error *error)
{
    struct selector selector = {.kind = kind};
    if (!TEXT_COPY(selector.argument, argument))
        return error_set(error, "the value of --%s is longer than %d bytes", target_kind_name(kind),
                         SELECTOR_ARGUMENT_SIZE - 1);
    if (check_argument(&selector, error) < 0)
        return -1;
    if (kind != TARGET_TOP)
        TEXT_CLEAN(selector.name, kind == TARGET_ALL ? "all" : argument);
    VEC_PUSH(&watch->selectors, selector);
    return 0;
}

int watch_check_targets(const struct watch *watch, struct error *error)
{
    size_t targets = 0;
    VEC_EACH(selector, &watch->selectors) {
        targets += selector_target_count(selector);
        for (const struct selector *other = watch->selectors.items; other < selector; other++) {
            if (selector->kind == TARGET_TOP && other->kind == TARGET_TOP)
                return error_set(error, "--top can be given only once");
            if (selector->name[0] && text_equal(selector->name, other->name))
                return error_set(error, "two targets are named \"%s\"; rename one with --as NAME",
                                 selector->name);
        }
    }
    if (targets > WATCH_TARGETS_MAX)
        return error_set(error, "%zu targets are too many; at most %d can be watched", targets,
                         WATCH_TARGETS_MAX);
    return 0;
}
