#include "perf/pmu.h"

#include <limits.h>

#include "base/file.h"
#include "base/parse.h"
#include "base/proc.h"
#include "base/scope.h"
#include "model/watch.h"

enum {
    TERMS_SIZE = 256
};

struct sysfs_pmu {
    const char *devices, *name;
};

#define fail(error, errno_value, ...)                                                                        \
    (error_format(error, 0, __VA_ARGS__), (error)->code = (errno_value), error_failure())

/* Returns the next alias or term, skipping files such as "alias.scale" and "alias.unit". */
static const char *next_name(DIR *directory)
{
    for (struct dirent *entry; directory && (entry = readdir(directory));)
        if (entry->d_name[0] != '.' && !text_ends_with(entry->d_name, ".scale") &&
            !text_ends_with(entry->d_name, ".unit"))
            return entry->d_name;
    return NULL;
}

static void offer_folder(struct sysfs_pmu pmu, const char *folder, struct text_nearest *nearest)
{
    char path[PATH_MAX];
    TEXT_FORMAT(path, "%s/%s/%s", pmu.devices, pmu.name, folder);
    AUTO_CLOSEDIR DIR *directory = opendir(path);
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

/* Takes "key=value" apart; a bare key is 1. */
static int split_term(char *term, uint64_t *value, struct error *error)
{
    char *equals = strchr(term, '=');
    *value = 1;
    if (equals)
        *equals = '\0';
    if (!term[0] || term[0] == '.')
        return fail(error, EINVAL, "a term has no name");
    if (equals && !text_equal(term, "name") && !parse_u64(equals + 1, value))
        return fail(error, EINVAL, "the value of \"%s\" is not a number", term);
    return 0;
}

static int apply_term(struct sysfs_pmu pmu, char *term, struct perf_event_attr *attr, struct error *error)
{
    uint64_t value;
    if (split_term(term, &value, error) < 0)
        return -1;
    /* These two terms have no effect: results are keyed by the name as typed, and nothing is sampled. */
    if (text_equal(term, "name") || text_equal(term, "period"))
        return 0;
    __u64 *field = config_field(attr, term);
    if (field) {
        *field = value;
        return 0;
    }
    char format[TERMS_SIZE];
    if (file_read_line(format, sizeof format, "%s/%s/format/%s", pmu.devices, pmu.name, term))
        return deposit(attr, format, value) ? 0
                                            : fail(error, ENOENT, "the value of \"%s\" does not fit", term);
    struct text_nearest nearest = {.typed = term};
    text_nearest_offer(&nearest, "config");
    offer_folder(pmu, "format", &nearest);
    offer_folder(pmu, "events", &nearest);
    return fail(error, ENOENT, "%s has no \"%s\"; the nearest is \"%s\"", pmu.name, term, nearest.best);
}

/* Returns 1 if the PMU has no such alias. */
static int apply_alias(struct sysfs_pmu pmu, const char *alias, struct perf_event_attr *attr,
                       struct error *error)
{
    char terms[TERMS_SIZE];
    if (!file_read_line(terms, sizeof terms, "%s/%s/events/%s", pmu.devices, pmu.name, alias))
        return 1;
    for (char *rest = terms, *term; (term = strsep(&rest, ","));)
        if (!text_ends_with(term, "=?") && apply_term(pmu, term, attr, error) < 0)
            return -1;
    return 0;
}

static int check_terms(const char *terms, struct error *error)
{
    char copy[EVENT_NAME_SIZE];
    TEXT_COPY(copy, terms);
    uint64_t value;
    for (char *rest = copy, *term; (term = strsep(&rest, ","));)
        if (split_term(term, &value, error) < 0)
            return -1;
    return 0;
}

int perf_pmu_encode(const char *devices, const char *name, struct perf_event_attr *attr, struct error *error)
{
    char copy[EVENT_NAME_SIZE], *rest = copy;
    TEXT_COPY(copy, name);
    struct sysfs_pmu pmu = {devices, strsep(&rest, "/")};
    char *terms = strsep(&rest, "/");
    if (!pmu.name[0] || pmu.name[0] == '.' || !terms || !rest || *rest)
        return fail(error, EINVAL, "the form is pmu/term=value,.../");
    if (check_terms(terms, error) < 0)
        return -1;
    *attr = (struct perf_event_attr){0};
    if (!read_type(pmu, &attr->type)) {
        struct text_nearest nearest = {.typed = pmu.name};
        offer_folder((struct sysfs_pmu){devices, "."}, ".", &nearest);
        return fail(error, ENOENT, "there is no PMU \"%s\"; the nearest is \"%s\"", pmu.name, nearest.best);
    }
    for (char *term; (term = strsep(&terms, ","));) {
        int result = apply_alias(pmu, term, attr, error);
        if (result < 0 || (result > 0 && apply_term(pmu, term, attr, error) < 0))
            return -1;
    }
    return 0;
}

static size_t find_alias(const char *devices, const char *alias, bool core, struct perf_event_attr *attrs)
{
    size_t count = 0, most = core ? PERF_ENCODING_MAX : 1;
    AUTO_CLOSEDIR DIR *directory = opendir(devices);
    for (struct sysfs_pmu pmu = {devices, NULL}; count < most && (pmu.name = next_name(directory));) {
        struct perf_event_attr attr = {0};
        struct error ignored;
        if (is_core(pmu) == core && apply_alias(pmu, alias, &attr, &ignored) == 0 &&
            read_type(pmu, &attr.type))
            attrs[count++] = attr;
    }
    return count;
}

size_t perf_pmu_find_alias(const char *devices, const char *alias,
                           struct perf_event_attr attrs[PERF_ENCODING_MAX])
{
    size_t count = find_alias(devices, alias, true, attrs);
    return count ? count : find_alias(devices, alias, false, attrs);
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
