#include "model/event_name.h"

#include <ctype.h>
#include <fnmatch.h>
#include <string.h>

#define MODIFIER_LETTERS "ukhIpPDGHSWeb"
#define LARGEST_FACTOR 1e9

static bool is_modifiers(const char *text)
{
    return *text && !text[strspn(text, MODIFIER_LETTERS)];
}

/* A group adds its own modifiers as one more ":x". */
static void split_modifiers(struct event_name *name)
{
    char whole[EVENT_NAME_SIZE];
    TEXT_COPY(whole, name->base);
    for (char *colon; (colon = strrchr(name->base, ':')) && is_modifiers(colon + 1);)
        *colon = '\0';
    TEXT_COPY(name->modifiers, whole + strlen(name->base));
}

/* A comma between single quotes belongs to the term. */
static size_t term_length(const char *text)
{
    bool quoted = false;
    size_t length = 0;
    for (; text[length] != '/' && (quoted || text[length] != ','); length++)
        quoted ^= text[length] == '\'';
    return length;
}

static int take_label(struct event_name *name, const char *value, size_t length, struct error *error)
{
    bool quoted = length >= 2 && value[0] == '\'' && value[length - 1] == '\'';
    TEXT_FORMAT(name->label, "%.*s", (int)length - 2 * quoted, value + quoted);
    if (!name->label[0] || strchr(name->label, '\''))
        return error_set(error, "name= needs a name, such as name=faults or name='a,b'");
    return 0;
}

/* `next` follows the first slash, and there is a second one. */
static int split_terms(struct event_name *name, const char *next, struct error *error)
{
    while (*next != '/') {
        next += strspn(next, " ");
        size_t length = term_length(next);
        const char *label = text_after(next, "name=");
        if (length == 0 || (next[length] == ',' && next[length + 1] == '/'))
            return error_set(error, "a term has no name");
        if (!label)
            TEXT_APPEND(name->terms, "%s%.*s", name->terms[0] ? "," : "", (int)length, next);
        else if (take_label(name, label, length - strlen("name="), error) < 0)
            return -1;
        next += length + (next[length] == ',');
    }
    TEXT_COPY(name->modifiers, next + 1);
    if (name->modifiers[strspn(name->modifiers, MODIFIER_LETTERS ":")] ||
        text_ends_with(name->modifiers, ":"))
        return error_set(error, "\"%s\" is not a modifier; try u or k", name->modifiers);
    return 0;
}

int event_name_split(const char *text, struct event_name *name, struct error *error)
{
    name->terms[0] = name->modifiers[0] = name->label[0] = '\0';
    name->has_terms = false;
    if (!TEXT_COPY(name->base, text))
        return error_set(error, "an event's name is longer than %d bytes", EVENT_NAME_SIZE - 1);
    const char *slash = strchr(text, '/');
    /* A breakpoint's length also follows a slash. */
    if (slash && text_after(text, "mem:") && isdigit((unsigned char)slash[1]))
        slash = strchr(slash + 1, '/');
    if (!slash) {
        split_modifiers(name);
        return 0;
    }
    if (!strchr(slash + 1, '/'))
        return error_set(error, "the form is pmu/term=value,.../");
    name->base[slash - text] = '\0';
    name->has_terms = true;
    return split_terms(name, slash + 1, error);
}

void event_name_key(const char *text, char key[EVENT_NAME_SIZE])
{
    struct event_name name;
    bool labelled = strchr(text, '/') && event_name_split(text, &name, NULL) == 0 && name.label[0];
    text_copy(key, EVENT_NAME_SIZE, labelled ? name.label : text);
}

bool event_name_is_pattern(const char *text)
{
    struct event_name name;
    if (event_name_split(text, &name, NULL) < 0 || name.has_terms)
        return false;
    return text_equal(name.base, EVENT_TOPDOWN) || (strchr(name.base, ':') && strpbrk(name.base, "*?["));
}

bool event_name_matches(const char *pattern, const char *name)
{
    static const char *const topdown[] = {"topdown-total-slots",     "topdown-slots-retired",
                                          "topdown-fetch-bubbles",   "topdown-backend-bubbles",
                                          "topdown-slots-issued",    "topdown-recovery-bubbles",
                                          "topdown-slots-dispatched"};
    struct event_name wanted, given;
    if (!event_name_is_pattern(pattern) || event_name_split(pattern, &wanted, NULL) < 0 ||
        event_name_split(name, &given, NULL) < 0 || given.has_terms ||
        !text_equal(wanted.modifiers, given.modifiers))
        return false;
    if (text_equal(wanted.base, EVENT_TOPDOWN))
        return text_find(topdown, ARRAY_COUNT(topdown), given.base) >= 0;
    return fnmatch(wanted.base, given.base, 0) == 0;
}

static bool is_core_pmu(const char *name)
{
    return text_equal(name, "cpu") || text_equal(name, "cpu_core") || text_equal(name, "cpu_atom") ||
           text_after(name, "armv");
}

static bool is_raw(const char *name)
{
    return name[0] == 'r' && name[1] && !name[1 + strspn(name + 1, "0123456789abcdefABCDEFx")];
}

/* Tracepoints are in lower case, and libpfm4's events in upper case or after "pmu::". */
static bool may_be_vendor_event(const char *base)
{
    return !strchr(base, ':') || strstr(base, "::") || isupper((unsigned char)base[0]);
}

bool event_name_is_for_cpu(const char *text)
{
    struct event_name name;
    if (event_name_split(text, &name, NULL) < 0 || generic_event_find(name.base))
        return false;
    if (name.has_terms && !strchr(name.base, '.'))
        return is_core_pmu(name.base);
    if (text_after(name.base, "topdown-") || text_equal(name.base, "slots") || text_after(name.base, "mem-"))
        return true;
    /* task_clock is a slip of the finger, and cpu_cycles is Arm's. */
    struct text_nearest nearest = {.typed = name.base};
    generic_event_offer(&nearest);
    const struct generic_event *meant = nearest.distance <= 2 ? generic_event_find(nearest.best) : NULL;
    return may_be_vendor_event(name.base) && strpbrk(name.base, "_.") &&
           (!meant || text_equal(name.base, "cpu_cycles") || text_equal(name.base, "bus_cycles"));
}

uint64_t event_unit_factor(const struct event_unit *unit)
{
    bool is_whole =
        unit->scale >= 1 && unit->scale <= LARGEST_FACTOR && unit->scale == (double)(uint64_t)unit->scale;
    return is_whole ? (uint64_t)unit->scale : 1;
}

static const struct generic_event *generic_of(const struct event_name *name)
{
    /* The events of one type of core are not the whole of a hybrid CPU's. */
    if (name->has_terms && is_core_pmu(name->base))
        return text_after(name->base, "cpu_") ? NULL : generic_event_find(name->terms);
    const char *from_libpfm = text_after(name->base, "perf::");
    return generic_event_find(from_libpfm ? from_libpfm : name->base);
}

struct event_meaning event_name_meaning(const char *text)
{
    struct event_name name;
    if (event_name_split(text, &name, NULL) < 0)
        return (struct event_meaning){0};
    bool all_modes = !strpbrk(name.modifiers, "ukh");
    struct event_meaning meaning = {
        .generic = generic_of(&name),
        .user = all_modes || strchr(name.modifiers, 'u'),
        .kernel = all_modes || strchr(name.modifiers, 'k'),
        .idle = !strchr(name.modifiers, 'I'),
    };
    if (meaning.generic)
        meaning.hardware = generic_event_is_hardware(meaning.generic);
    else if (name.has_terms)
        meaning.hardware = is_core_pmu(name.base) || is_raw(name.base) || strchr(name.base, '.') ||
                           isupper((unsigned char)name.base[0]);
    else
        meaning.hardware = may_be_vendor_event(name.base);
    if (strstr(name.terms, "config="))
        meaning.generic = NULL;
    meaning.is_time = meaning.generic && generic_event_is_time(meaning.generic);
    return meaning;
}
