#include "perf/event.h"

#include <ctype.h>
#include <errno.h>

#include "base/parse.h"
#include "model/watch.h"
#include "perf/generic.h"
#include "perf/libpfm.h"
#include "perf/pmu.h"
#include "perf/tracefs.h"

/* All of perf's modifiers, so that the ones that we do not support get a clear error. */
#define MODIFIER_LETTERS "ukhIpPDGHSWeb"

#define malformed(error, ...) (error_format(error, 0, __VA_ARGS__), with_code(error, EINVAL))
#define unknown(error, ...) (error_format(error, 0, __VA_ARGS__), with_code(error, ENOENT))

static int with_code(struct error *error, int code)
{
    error->code = code;
    return -1;
}

static bool is_modifiers(const char *text)
{
    return *text && !text[strspn(text, MODIFIER_LETTERS)];
}

/* Moves the modifiers at the end of `name` to `modifiers`. A group adds its own as one more ":x". */
static int split_modifiers(char *name, char modifiers[EVENT_NAME_SIZE], struct error *error)
{
    modifiers[0] = '\0';
    for (char *colon; (colon = strrchr(name, ':')) && is_modifiers(colon + 1); *colon = '\0')
        text_append(modifiers, EVENT_NAME_SIZE, "%s", colon + 1);
    char *slash = strrchr(name, '/');
    if (slash && slash != strchr(name, '/') && slash[1]) {
        if (!is_modifiers(slash + 1))
            return malformed(error, "\"%s\" is not a modifier; try u or k", slash + 1);
        text_append(modifiers, EVENT_NAME_SIZE, "%s", slash + 1);
        slash[1] = '\0';
    }
    if (strpbrk(modifiers, "GH"))
        return malformed(error, ":G and :H mean nothing inside a guest; --host-events counts guest mode and "
                                "host mode separately");
    const char *other = strpbrk(modifiers, "SWeb");
    if (other)
        return malformed(error, "the modifier :%c is not supported; u, k, h, I, D and p are", *other);
    return 0;
}

static void apply_modifiers(struct perf_event_attr *attr, const char *modifiers)
{
    if (strpbrk(modifiers, "ukh")) {
        attr->exclude_user = !strchr(modifiers, 'u');
        attr->exclude_kernel = !strchr(modifiers, 'k');
        attr->exclude_hv = !strchr(modifiers, 'h');
    }
    attr->exclude_idle = strchr(modifiers, 'I') != NULL;
    for (const char *next = modifiers; *next; next++)
        if (*next == 'p' && attr->precise_ip < 3)
            attr->precise_ip++;
}

static bool parse_raw(const char *name, struct perf_event_attr *attr)
{
    char number[24];
    uint64_t config;
    if (name[0] != 'r' || !TEXT_FORMAT(number, "%s%s", text_after(name, "r0x") ? "" : "0x", name + 1) ||
        !parse_u64(number, &config))
        return false;
    *attr = (struct perf_event_attr){.type = PERF_TYPE_RAW, .config = config};
    return true;
}

/* Gives a generic or raw event one attribute for each core PMU, where there are several. */
static void spread_over_cores(const char *devices, struct perf_encoding *encoding)
{
    struct perf_event_attr attr = encoding->attrs[0];
    uint32_t types[PERF_ENCODING_MAX];
    size_t count = attr.type == PERF_TYPE_SOFTWARE ? 0 : perf_pmu_core_types(devices, types);
    encoding->count = MAX(count, 1);
    for (size_t i = 0; count > 1 && i < count; i++) {
        encoding->attrs[i] = attr;
        if (attr.type == PERF_TYPE_RAW)
            encoding->attrs[i].type = types[i];
        else
            encoding->attrs[i].config |= (uint64_t)types[i] << PERF_PMU_TYPE_SHIFT;
    }
}

static int explain_unknown(const char *devices, const char *name, struct error *error)
{
    struct text_nearest nearest = {.typed = name};
    perf_generic_offer(&nearest);
    perf_pmu_offer_aliases(devices, &nearest);
    perf_libpfm_offer(&nearest);
    if (strchr(name, ':'))
        perf_tracepoint_offer(&nearest);
    return unknown(error, "no such event; the nearest is \"%s\"", nearest.best);
}

/* A name with a colon that libpfm4 does not know: a tracepoint, or a mistake. */
static int encode_tracepoint(const char *devices, char *name, struct perf_event_attr *attr,
                             struct error *error)
{
    char *colon = strchr(name, ':');
    *colon = '\0';
    if (perf_generic_find(name, attr) || parse_raw(name, attr))
        return malformed(error, "\"%s\" is not a modifier; try :u or :k", colon + 1);
    uint64_t id;
    int result = perf_tracepoint_id(name, colon + 1, &id, error);
    *colon = ':';
    if (result < 0 && (error->code == EACCES || error->code == EPERM))
        return with_code(error, EACCES);
    if (result < 0)
        return explain_unknown(devices, name, error);
    *attr = (struct perf_event_attr){.type = PERF_TYPE_TRACEPOINT, .config = id};
    return 0;
}

static int encode_bare(const char *devices, char *name, struct perf_encoding *encoding, struct error *error)
{
    struct perf_event_attr *attr = &encoding->attrs[0];
    if (perf_generic_find(name, attr) || parse_raw(name, attr)) {
        spread_over_cores(devices, encoding);
        return 0;
    }
    encoding->count = 1;
    if (strchr(name, '/'))
        return perf_pmu_encode(devices, name, attr, error);
    if (!isalnum((unsigned char)name[0]) || text_ends_with(name, ":") || strpbrk(name, " ,*?{}"))
        return malformed(error, "that is not a valid form for an event name");
    size_t aliases = perf_pmu_find_alias(devices, name, encoding->attrs);
    if (aliases > 0) {
        encoding->count = aliases;
        return 0;
    }
    struct perf_libpfm_event found;
    if (perf_libpfm_encode(name, &found)) {
        *attr = (struct perf_event_attr){.type = found.type,
                                         .config = found.config,
                                         .config1 = found.config1,
                                         .config2 = found.config2,
                                         .exclude_user = found.exclude_user,
                                         .exclude_kernel = found.exclude_kernel};
        return 0;
    }
    if (strchr(name, ':'))
        return encode_tracepoint(devices, name, attr, error);
    return explain_unknown(devices, name, error);
}

int perf_encode_with(const char *devices, const char *name, struct perf_encoding *encoding,
                     struct error *error)
{
    struct error unwanted;
    error = error ? error : &unwanted;
    *encoding = (struct perf_encoding){0};
    char bare[EVENT_NAME_SIZE], modifiers[EVENT_NAME_SIZE];
    if (!TEXT_COPY(bare, name))
        return malformed(error, "an event's name is longer than %d bytes", EVENT_NAME_SIZE - 1);
    if (split_modifiers(bare, modifiers, error) < 0 || encode_bare(devices, bare, encoding, error) < 0) {
        *encoding = (struct perf_encoding){0};
        return error_prefix(error, "event \"%s\"", name);
    }
    for (size_t i = 0; i < encoding->count; i++)
        apply_modifiers(&encoding->attrs[i], modifiers);
    uint32_t type = encoding->attrs[0].type;
    encoding->hardware = type == PERF_TYPE_HARDWARE || type == PERF_TYPE_HW_CACHE || type == PERF_TYPE_RAW ||
                         (type >= PERF_TYPE_MAX && perf_pmu_is_core(devices, type));
    encoding->pinned = strchr(modifiers, 'D') != NULL;
    return 0;
}

int perf_encode(const char *name, struct perf_encoding *encoding, struct error *error)
{
    return perf_encode_with("/sys/bus/event_source/devices", name, encoding, error);
}

enum perf_name perf_check_name(const char *name, struct error *error)
{
    struct perf_encoding encoding;
    struct error cause;
    if (perf_encode(name, &encoding, &cause) == 0)
        return PERF_NAME_KNOWN;
    if (error)
        *error = cause;
    return cause.code == EINVAL ? PERF_NAME_MALFORMED : PERF_NAME_UNKNOWN;
}

bool perf_attr_is_clock(const struct perf_event_attr *attr)
{
    return attr->type == PERF_TYPE_SOFTWARE &&
           (attr->config == PERF_COUNT_SW_TASK_CLOCK || attr->config == PERF_COUNT_SW_CPU_CLOCK);
}
