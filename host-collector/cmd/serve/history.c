#include "cmd/serve/history.h"

#include <grp.h>
#include <strings.h>

#include "base/parse.h"
#include "base/text.h"

#define DAY_NS (86400 * NS_PER_SECOND)
#define DEFAULT_BYTES (UINT64_C(2) << 30)
#define LEAST_BYTES (UINT64_C(16) << 20)

enum {
    DEFAULT_DAYS = 7,
    MOST_DAYS = 3660,
    OVERHEAD_PPM = 5000, /* in a guest that has no targets of its own */
};

enum {
    OPTION_HISTORY,
    OPTION_DAYS,
    OPTION_SIZE,
    OPTION_GROUP,
};

static const struct option_spec specs[] = {
    {OPTION_HISTORY, 0, "history", "DIR|none", "keep a history there, for why, report and diff"},
    {OPTION_DAYS, 0, "history-days", "N", "remove its files after this many days (default: 7)"},
    {OPTION_SIZE, 0, "history-size", "SIZE", "or when they would take more than this (default: 2G)"},
    {OPTION_GROUP, 0, "history-group", "GROUP", "a group that may read them, besides their owner"},
    {0},
};

static int parse_size(const char *text, uint64_t *bytes, struct error *error)
{
    static const char *const units[] = {"M", "MB", "MiB", "G", "GB", "GiB", "T", "TB", "TiB"};
    char *rest;
    double number = strtod(text, &rest);
    for (size_t i = 0; i < ARRAY_COUNT(units); i++) {
        double size = number * (double)(UINT64_C(1) << (20 + i / 3 * 10));
        if (strcasecmp(rest + strspn(rest, " "), units[i]) == 0 && size >= (double)LEAST_BYTES &&
            size < 0x1p60) {
            *bytes = (uint64_t)size;
            return 0;
        }
    }
    return error_set(error, "history-size must be at least 16M, with a unit, like 500M or 2G; not \"%s\"",
                     text);
}

static int parse_group(const char *text, struct history_folder *folder, struct error *error)
{
    const struct group *group = getgrnam(text);
    uint64_t id = group ? group->gr_gid : 0;
    if (!group && parse_in_range("a group", text, 0, UINT32_MAX - 1, &id, NULL) < 0)
        return error_set(error, "there is no group \"%s\"", text);
    folder->has_group = true;
    folder->group = (gid_t)id;
    return 0;
}

static int apply_option(void *target, int id, const char *value, struct error *error)
{
    static const char *const off[] = {"none", "no", "off", "false"}, *const on[] = {"yes", "on", "true"};
    struct history_options *options = target;
    uint64_t days = 0;
    switch (id) {
    case OPTION_HISTORY:
        if (!value[0] || text_find(on, ARRAY_COUNT(on), value) >= 0)
            return error_set(error, "history takes a folder, such as " HISTORY_PACKAGED_PATH ", or none");
        free(options->folder.path);
        options->folder.path = text_find(off, ARRAY_COUNT(off), value) < 0 ? memory_copy_string(value) : NULL;
        options->path_given = true;
        return 0;
    case OPTION_DAYS:
        if (parse_in_range("history-days", value, 1, MOST_DAYS, &days, error) < 0)
            return -1;
        options->folder.most_ns = days * DAY_NS;
        return 0;
    case OPTION_SIZE:
        return parse_size(value, &options->folder.most_bytes, error);
    default:
        return parse_group(value, &options->folder, error);
    }
}

struct option_group history_option_group(struct history_options *options)
{
    return (struct option_group){"History", specs, apply_option, options};
}

void history_options_deinit(struct history_options *options)
{
    free(options->folder.path);
}

void history_options_complete(struct history_options *options, const struct history_options *file)
{
    struct history_folder *folder = &options->folder;
    if (!options->path_given && file->folder.path)
        folder->path = memory_copy_string(file->folder.path);
    if (!folder->most_ns)
        folder->most_ns = file->folder.most_ns ? file->folder.most_ns : DEFAULT_DAYS * DAY_NS;
    if (!folder->most_bytes)
        folder->most_bytes = file->folder.most_bytes ? file->folder.most_bytes : DEFAULT_BYTES;
    folder->group = folder->has_group ? folder->group : file->folder.group;
    folder->has_group |= file->folder.has_group;
}

void history_extend_watch(struct watch *watch, const struct watch *asked)
{
    watch_copy(watch, asked);
    if (!watch->selectors.count) {
        watch->events.count = 0;
        event_specs_parse(&watch->events, "task-clock", NULL);
        watch->overhead_ppm = watch->overhead_ppm ? MIN(watch->overhead_ppm, (uint32_t)OVERHEAD_PPM) : 0;
    }
    watch_add_selector(watch, TARGET_TOP, "5", NULL);
    if (watch_check_targets(watch, NULL) < 0)
        watch->selectors.count--;
}

int history_plan(struct history_options *options, struct broker_plan *plan, struct error *error)
{
    plan->history = &options->folder;
    plan->allows[REQUEST_ADD_HISTORY_FILE] = plan->allows[REQUEST_TIDY_HISTORY] = true;
    return history_folder_open(&options->folder, error);
}

static int add_file(void *context, uint64_t start_ns, int fds[HISTORY_FDS], struct error *error)
{
    const struct history_link *link = context;
    struct broker_message reply = {0};
    int result = broker_call(
        link->broker, (struct broker_request){REQUEST_ADD_HISTORY_FILE, .value = start_ns}, &reply, error);
    if (result == 0) {
        memcpy(fds, reply.fds.items, HISTORY_FDS * sizeof *fds);
        reply.fds.count = 0;
    }
    broker_message_deinit(&reply);
    return result;
}

static int tidy(void *context, bool is_writing, struct error *error)
{
    const struct history_link *link = context;
    return broker_call(link->broker, (struct broker_request){REQUEST_TIDY_HISTORY, .index = is_writing}, NULL,
                       error);
}

static void say(void *context, const char *text)
{
    const struct history_link *link = context;
    link->say(link->context, text);
}

struct history_writer *history_start(struct history_link *link, struct error *error)
{
    uint64_t file_bytes = history_folder_file_bytes(broker_get_plan(link->broker)->history);
    return history_writer_start(
        &(struct history_writer_options){link, add_file, tidy, say, .file_bytes = file_bytes}, error);
}
