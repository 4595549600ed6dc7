#include "perf/pmu.h"

#include <limits.h>
#include <math.h>
#include <strings.h>

#include "base/file.h"
#include "base/parse.h"
#include "base/proc.h"
#include "base/scope.h"
#include "perf/encoding_error.h"

enum {
    TERMS_SIZE = 256
};

struct sysfs_pmu {
    const char *devices, *name;
};

/* Returns the next alias or term, skipping files such as "alias.scale" and "alias.unit". */
static const char *next_name(DIR *directory)
{
    for (struct dirent *entry; directory && (entry = readdir(directory));)
        if (entry->d_name[0] != '.' && !text_ends_with(entry->d_name, ".scale") &&
            !text_ends_with(entry->d_name, ".unit") && !text_ends_with(entry->d_name, ".per-pkg") &&
            !text_ends_with(entry->d_name, ".snapshot"))
            return entry->d_name;
    return NULL;
}

static DIR *open_folder(struct sysfs_pmu pmu, const char *folder)
{
    char path[PATH_MAX];
    TEXT_FORMAT(path, "%s/%s/%s", pmu.devices, pmu.name, folder);
    return opendir(path);
}

static void offer_folder(struct sysfs_pmu pmu, const char *folder, struct text_nearest *nearest)
{
    AUTO_CLOSEDIR DIR *directory = open_folder(pmu, folder);
    for (const char *name; (name = next_name(directory));)
        text_nearest_offer(nearest, name);
}

static bool is_core(struct sysfs_pmu pmu)
{
    return text_equal(pmu.name, "cpu") || file_exists("%s/%s/cpus", pmu.devices, pmu.name);
}

static bool read_type(struct sysfs_pmu pmu, uint32_t *type)
{
    int64_t number;
    if (!file_read_number(&number, "%s/%s/type", pmu.devices, pmu.name))
        return false;
    *type = (uint32_t)number;
    return true;
}

static __u64 *config_field(struct perf_event_attr *attr, const char *name)
{
    if (text_equal(name, "config"))
        return &attr->config;
    if (text_equal(name, "config1"))
        return &attr->config1;
    return text_equal(name, "config2") ? &attr->config2 : NULL;
}

/* Spreads `value` over the bits of a format such as "config:0-7,32-35". */
static bool deposit(struct perf_event_attr *attr, char *format, uint64_t value)
{
    __u64 *field = config_field(attr, strsep(&format, ":"));
    int_vec bits = {0};
    bool valid = field && format && proc_parse_cpu_list(format, &bits);
    for (size_t i = 0; valid && i < bits.count && bits.items[i] < 64; i++, value >>= 1)
        *field = (*field & ~(UINT64_C(1) << bits.items[i])) | (value & 1) << bits.items[i];
    VEC_FREE(&bits);
    return valid && value == 0;
}

bool perf_parse_raw(const char *name, uint64_t *config)
{
    char number[24];
    return name[0] == 'r' && TEXT_FORMAT(number, "%s%s", text_after(name, "r0x") ? "" : "0x", name + 1) &&
           parse_u64(number, config);
}

/* They choose how perf samples or prints an event, and do not change what it counts. */
static bool has_no_effect(const char *term)
{
    static const char *const terms[] = {"period", "percore", "metric-id"};
    return text_find(terms, ARRAY_COUNT(terms), term) >= 0;
}

/* Takes "key=value" apart; a bare key is 1. */
static int split_term(char *term, uint64_t *value, struct error *error)
{
    static const char *const for_sampling[] = {"freq",      "time",        "call-graph",     "stack-size",
                                               "max-stack", "branch_type", "overwrite",      "no-overwrite",
                                               "nr",        "aux-output",  "aux-sample-size"};
    char *equals = strchr(term, '=');
    *value = 1;
    if (equals)
        *equals = '\0';
    if (!term[0] || term[0] == '.')
        return malformed(error, "a term has no name");
    if (text_find(for_sampling, ARRAY_COUNT(for_sampling), term) >= 0)
        return malformed(
            error, "the term \"%s\" is for perf record; \"vmperf profile\" has flags for sampling", term);
    if (text_equal(term, "inherit") || text_equal(term, "no-inherit"))
        return malformed(error, "all events of a target inherit alike; use --no-inherit");
    if (equals && !text_equal(term, "metric-id") && !parse_u64(equals + 1, value))
        return malformed(error, "the value of \"%s\" is not a number", term);
    return 0;
}

static int apply_term(struct sysfs_pmu pmu, char *term, struct perf_event_attr *attr, struct error *error)
{
    uint64_t value;
    if (split_term(term, &value, error) < 0)
        return -1;
    if (has_no_effect(term))
        return 0;
    char format[TERMS_SIZE];
    if (file_read_line(format, sizeof format, "%s/%s/format/%s", pmu.devices, pmu.name, term))
        return deposit(attr, format, value) ? 0 : unknown(error, "the value of \"%s\" does not fit", term);
    __u64 *field = perf_parse_raw(term, &value) ? &attr->config : config_field(attr, term);
    if (field) {
        *field = value;
        return 0;
    }
    struct text_nearest nearest = {.typed = term};
    text_nearest_offer(&nearest, "config");
    text_nearest_offer(&nearest, "name");
    offer_folder(pmu, "format", &nearest);
    offer_folder(pmu, "events", &nearest);
    return unknown(error, "%s has no \"%s\"; the nearest is \"%s\"", pmu.name, term, nearest.best);
}

static void read_unit(struct sysfs_pmu pmu, const char *alias, struct event_unit *unit)
{
    char text[TERMS_SIZE];
    if (file_read_line(text, sizeof text, "%s/%s/events/%s.scale", pmu.devices, pmu.name, alias)) {
        double scale = strtod(text, NULL);
        unit->scale = isfinite(scale) && scale > 0 ? scale : 0;
    }
    if (file_read_line(text, sizeof text, "%s/%s/events/%s.unit", pmu.devices, pmu.name, alias))
        TEXT_CLEAN(unit->name, text);
}

/* In any letter case. Returns 1 if the PMU has no such alias. */
static int apply_alias(struct sysfs_pmu pmu, const char *typed, struct perf_event_attr *attr,
                       struct event_unit *unit, struct error *error)
{
    AUTO_CLOSEDIR DIR *directory = open_folder(pmu, "events");
    const char *alias;
    while ((alias = next_name(directory)) && strcasecmp(alias, typed) != 0)
        continue;
    char terms[TERMS_SIZE];
    if (!alias || !file_read_line(terms, sizeof terms, "%s/%s/events/%s", pmu.devices, pmu.name, alias))
        return 1;
    read_unit(pmu, alias, unit);
    for (char *rest = terms, *term; (term = strsep(&rest, ","));)
        if (!text_ends_with(term, "=?") && apply_term(pmu, term, attr, error) < 0)
            return -1;
    return 0;
}

int perf_check_terms(const char *terms, struct error *error)
{
    char copy[EVENT_NAME_SIZE];
    TEXT_COPY(copy, terms);
    uint64_t value;
    for (char *rest = copy, *term; terms[0] && (term = strsep(&rest, ","));)
        if (split_term(term, &value, error) < 0)
            return -1;
    return 0;
}

bool perf_pmu_type(const char *devices, const char *pmu, uint32_t *type)
{
    return read_type((struct sysfs_pmu){devices, pmu}, type);
}

int perf_pmu_explain_unknown(const char *devices, const char *pmu, struct error *error)
{
    struct text_nearest nearest = {.typed = pmu};
    offer_folder((struct sysfs_pmu){devices, "."}, ".", &nearest);
    generic_event_offer(&nearest);
    return unknown(error, "there is no PMU or event \"%s\"; the nearest is \"%s\"", pmu, nearest.best);
}

/* The kernel's generic events have no PMU of their own, and so no terms but the common ones. */
static void name_pmu_of(const char *devices, uint32_t type, char name[NAME_MAX + 1])
{
    text_copy(name, NAME_MAX + 1, "this event");
    AUTO_CLOSEDIR DIR *directory = opendir(devices);
    uint32_t other;
    for (struct sysfs_pmu pmu = {devices, NULL}; (pmu.name = next_name(directory));)
        if (read_type(pmu, &other) && other == type)
            text_copy(name, NAME_MAX + 1, pmu.name);
}

int perf_pmu_apply_terms(const char *devices, const char *name, const char *terms,
                         struct perf_encoding *encoding, struct error *error)
{
    for (struct perf_event_attr *attr = encoding->attrs; terms[0] && attr < encoding->attrs + encoding->count;
         attr++) {
        char copy[EVENT_NAME_SIZE], own[NAME_MAX + 1];
        if (!name)
            name_pmu_of(devices, attr->type, own);
        const struct sysfs_pmu pmu = {devices, name ? name : own};
        TEXT_COPY(copy, terms);
        for (char *rest = copy, *term; (term = strsep(&rest, ","));) {
            int result = apply_alias(pmu, term, attr, &encoding->unit, error);
            if (result < 0 || (result > 0 && apply_term(pmu, term, attr, error) < 0))
                return -1;
            encoding->model_specific |= result == 0 && !generic_event_find(term);
        }
    }
    return 0;
}

static bool find_alias(const char *devices, const char *alias, bool core, struct perf_encoding *encoding)
{
    size_t count = 0, most = core ? PERF_ENCODING_MAX : 1;
    AUTO_CLOSEDIR DIR *directory = opendir(devices);
    for (struct sysfs_pmu pmu = {devices, NULL}; count < most && (pmu.name = next_name(directory));) {
        struct perf_event_attr attr = {0};
        struct error ignored;
        if (is_core(pmu) == core && apply_alias(pmu, alias, &attr, &encoding->unit, &ignored) == 0 &&
            read_type(pmu, &attr.type))
            encoding->attrs[count++] = attr;
    }
    encoding->count = MAX(count, 1);
    return count > 0;
}

bool perf_pmu_find_alias(const char *devices, const char *alias, struct perf_encoding *encoding)
{
    return find_alias(devices, alias, true, encoding) || find_alias(devices, alias, false, encoding);
}

void perf_pmu_list_aliases(const char *devices, perf_alias_fn *found, void *context)
{
    AUTO_CLOSEDIR DIR *directory = opendir(devices);
    for (struct sysfs_pmu pmu = {devices, NULL}; (pmu.name = next_name(directory));) {
        AUTO_CLOSEDIR DIR *aliases = open_folder(pmu, "events");
        char terms[TERMS_SIZE];
        for (const char *alias; (alias = next_name(aliases));)
            if (file_read_line(terms, sizeof terms, "%s/%s/events/%s", devices, pmu.name, alias))
                found(context, pmu.name, alias, terms);
    }
}

void perf_pmu_offer_aliases(const char *devices, struct text_nearest *nearest)
{
    AUTO_CLOSEDIR DIR *directory = opendir(devices);
    for (struct sysfs_pmu pmu = {devices, NULL}; (pmu.name = next_name(directory));)
        offer_folder(pmu, "events", nearest);
}

size_t perf_pmu_core_types(const char *devices, uint32_t types[PERF_ENCODING_MAX])
{
    size_t count = 0;
    AUTO_CLOSEDIR DIR *directory = opendir(devices);
    for (struct sysfs_pmu pmu = {devices, NULL};
         count < PERF_ENCODING_MAX && (pmu.name = next_name(directory));)
        if (is_core(pmu) && read_type(pmu, &types[count]))
            count++;
    return count;
}

bool perf_pmu_is_core(const char *devices, uint32_t type)
{
    uint32_t types[PERF_ENCODING_MAX];
    for (size_t i = perf_pmu_core_types(devices, types); i > 0; i--)
        if (types[i - 1] == type)
            return true;
    return false;
}
