#include "perf/event.h"

#include <ctype.h>
#include <linux/hw_breakpoint.h>
#include <strings.h>

#include "base/parse.h"
#include "perf/catalog.h"
#include "perf/encoding_error.h"
#include "perf/libpfm.h"
#include "perf/pmu.h"
#include "perf/topdown.h"
#include "perf/tracefs.h"

#define RAW_FORM "in raw form, such as cpu/event=0xc4,umask=0x1/"

/* :S, :W and :b choose how perf reads or groups an event, and do not change what it counts. */
static int apply_modifiers(struct perf_encoding *encoding, const char *modifiers, struct error *error)
{
    for (size_t i = 0; i < encoding->count; i++) {
        struct perf_event_attr *attr = &encoding->attrs[i];
        if (strpbrk(modifiers, "ukh")) {
            attr->exclude_user = !strchr(modifiers, 'u');
            attr->exclude_kernel = !strchr(modifiers, 'k');
            attr->exclude_hv = !strchr(modifiers, 'h');
        }
        attr->exclude_idle = strchr(modifiers, 'I') != NULL;
    }
    for (const char *next = modifiers; *next; next++)
        encoding->precise_ip += *next == 'p' && encoding->precise_ip < 3;
    encoding->pinned = strchr(modifiers, 'D') != NULL;
    if (strpbrk(modifiers, "GH"))
        return malformed(error, ":G and :H mean nothing inside a guest; --host-events counts guest mode and "
                                "host mode separately");
    if (strchr(modifiers, 'e'))
        return malformed(error, ":e would keep every other measurement off the PMU; leave it out");
    return 0;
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

/* Intel defines all of the generic events but the stalls for every model. AMD has kept four of them alike. */
static bool is_architectural(const struct cpu_model *cpu, const struct generic_event *event)
{
    if (event->type != PERF_TYPE_HARDWARE)
        return event->type == PERF_TYPE_SOFTWARE;
    if (text_equal(cpu->vendor, "GenuineIntel"))
        return !text_after(event->name, "stalled-");
    return event->config == PERF_COUNT_HW_CPU_CYCLES || event->config == PERF_COUNT_HW_INSTRUCTIONS ||
           event->config == PERF_COUNT_HW_BRANCH_INSTRUCTIONS || event->config == PERF_COUNT_HW_BRANCH_MISSES;
}

/* perf's names for the events that all of a vendor's CPUs have, most of which libpfm4 spells differently. */
static const struct generic_event *find_by_vendors_name(const struct cpu_model *cpu, const char *name)
{
    static const struct {
        const char *vendor, *name, *generic;
    } names[] = {
        {"GenuineIntel", "inst_retired.any", "instructions"},
        {"GenuineIntel", "cpu_clk_unhalted.thread", "cycles"},
        {"GenuineIntel", "cpu_clk_unhalted.ref_tsc", "ref-cycles"},
        {"GenuineIntel", "br_inst_retired.all_branches", "branches"},
        {"GenuineIntel", "br_misp_retired.all_branches", "branch-misses"},
        {"GenuineIntel", "longest_lat_cache.reference", "cache-references"},
        {"GenuineIntel", "longest_lat_cache.miss", "cache-misses"},
        {"AuthenticAMD", "ex_ret_instr", "instructions"},
        {"AuthenticAMD", "ls_not_halted_cyc", "cycles"},
        {"AuthenticAMD", "ex_ret_brn", "branches"},
        {"AuthenticAMD", "ex_ret_brn_misp", "branch-misses"},
    };
    for (size_t i = 0; i < ARRAY_COUNT(names); i++)
        if (text_equal(cpu->vendor, names[i].vendor) && strcasecmp(name, names[i].name) == 0)
            return generic_event_find(names[i].generic);
    return NULL;
}

static bool encode_generic(const struct perf_machine *machine, const char *name,
                           struct perf_encoding *encoding)
{
    const struct generic_event *event = generic_event_find(name);
    event = event ? event : find_by_vendors_name(machine->cpu, name);
    uint64_t config;
    if (event) {
        encoding->attrs[0] = (struct perf_event_attr){.type = event->type, .config = event->config};
        encoding->tool = event->tool;
        encoding->model_specific = !is_architectural(machine->cpu, event);
    } else if (perf_parse_raw(name, &config)) {
        encoding->attrs[0] = (struct perf_event_attr){.type = PERF_TYPE_RAW, .config = config};
    } else {
        return false;
    }
    spread_over_cores(machine->devices, encoding);
    return true;
}

static bool encode_topdown(const struct perf_machine *machine, const char *name,
                           struct perf_encoding *encoding)
{
    for (const struct topdown_event *event = perf_topdown_events(machine->cpu); event->name; event++) {
        if (strcasecmp(name, event->name) != 0)
            continue;
        encoding->attrs[0] = (struct perf_event_attr){.type = PERF_TYPE_RAW, .config = event->config};
        encoding->unit.scale = event->scale > 1 ? event->scale : 0;
        return true;
    }
    return false;
}

static bool encode_by_libpfm(const char *name, struct perf_event_attr *attr)
{
    struct perf_libpfm_event found;
    if (!perf_libpfm_encode(name, &found))
        return false;
    *attr = (struct perf_event_attr){.type = found.type,
                                     .config = found.config,
                                     .config1 = found.config1,
                                     .config2 = found.config2,
                                     .exclude_user = found.exclude_user,
                                     .exclude_kernel = found.exclude_kernel};
    return true;
}

static bool encode_vendor_event(const struct perf_machine *machine, const char *name,
                                struct perf_encoding *encoding)
{
    bool found = perf_pmu_find_alias(machine->devices, name, encoding) ||
                 encode_topdown(machine, name, encoding) || encode_by_libpfm(name, &encoding->attrs[0]);
    encoding->model_specific = found;
    return found;
}

/* TYPE:CONFIG, both in numbers. */
static bool encode_numeric(const char *name, struct perf_event_attr *attr)
{
    char copy[EVENT_NAME_SIZE], *rest = copy;
    TEXT_COPY(copy, name);
    uint64_t type, config;
    if (!parse_u64(strsep(&rest, ":"), &type) || type > UINT32_MAX || !rest || !parse_u64(rest, &config))
        return false;
    *attr = (struct perf_event_attr){.type = (uint32_t)type, .config = config};
    return true;
}

/* ADDRESS[/LENGTH][:ACCESS] */
static int encode_breakpoint(const char *text, struct perf_event_attr *attr, struct error *error)
{
    char copy[EVENT_NAME_SIZE], *access = copy;
    TEXT_COPY(copy, text);
    char *length = strsep(&access, ":");
    const char *start = strsep(&length, "/"), *letters = access ? access : "rw";
    uint32_t kinds = (strchr(letters, 'r') ? HW_BREAKPOINT_R : 0) |
                     (strchr(letters, 'w') ? HW_BREAKPOINT_W : 0) |
                     (strchr(letters, 'x') ? HW_BREAKPOINT_X : 0);
    uint64_t address, bytes = kinds == HW_BREAKPOINT_X ? sizeof(long) : HW_BREAKPOINT_LEN_4;
    if (!parse_u64(start, &address) || (length && !parse_u64(length, &bytes)) || !kinds ||
        letters[strspn(letters, "rwx")])
        return malformed(error, "the form of a breakpoint is mem:ADDRESS[/LENGTH][:rwx]");
    *attr = (struct perf_event_attr){
        .type = PERF_TYPE_BREAKPOINT, .bp_type = kinds, .bp_addr = address, .bp_len = bytes};
    return 0;
}

static int explain_unknown(const struct perf_machine *machine, const char *name, struct error *error)
{
    struct text_nearest nearest = {.typed = name};
    generic_event_offer(&nearest);
    perf_pmu_offer_aliases(machine->devices, &nearest);
    perf_libpfm_offer(&nearest);
    if (strchr(name, ':'))
        perf_tracepoint_offer(&nearest);
    uint32_t types[PERF_ENCODING_MAX];
    if (!event_name_is_for_cpu(name))
        return unknown(error, "no such event; the nearest is \"%s\"", nearest.best);
    if (perf_pmu_core_types(machine->devices, types) == 0)
        return unknown(error,
                       "no such event, and there is no PMU here that could have it; the nearest is \"%s\"",
                       nearest.best);
    if (!perf_libpfm_knows_cpu())
        return unknown(error,
                       "this CPU is newer than libpfm4, so its events have no names here; give the event "
                       "%s (\"perf list --details\" shows the numbers)",
                       RAW_FORM);
    return unknown(error,
                   "no such event; the nearest is \"%s\". Give an event that only perf has a name for %s",
                   nearest.best, RAW_FORM);
}

/* A name with a colon that libpfm4 does not know: a tracepoint, or a mistake. */
static int encode_tracepoint(const struct perf_machine *machine, const char *name,
                             struct perf_event_attr *attr, struct error *error)
{
    char system[EVENT_NAME_SIZE], *rest = system;
    TEXT_COPY(system, name);
    strsep(&rest, ":");
    uint64_t id;
    if (generic_event_find(system) || perf_parse_raw(system, &id)) {
        /* Some subsystems have the name of a cache. */
        if (perf_tracepoint_id(system, rest, &id, NULL) < 0)
            return malformed(error, "\"%s\" is not a modifier; try :u or :k", rest);
    } else if (perf_tracepoint_id(system, rest, &id, error) < 0) {
        bool denied = (error->code == EACCES || error->code == EPERM) && !event_name_is_for_cpu(name);
        return denied ? with_code(error, EACCES) : explain_unknown(machine, name, error);
    }
    *attr = (struct perf_event_attr){.type = PERF_TYPE_TRACEPOINT, .config = id};
    return 0;
}

static int encode_base(const struct perf_machine *machine, const char *name, struct perf_encoding *encoding,
                       struct error *error)
{
    struct perf_event_attr *attr = &encoding->attrs[0];
    if (encode_generic(machine, name, encoding) || encode_numeric(name, attr))
        return 0;
    if (text_after(name, "mem:"))
        return encode_breakpoint(text_after(name, "mem:"), attr, error);
    if (name[0] == '%' || (text_after(name, "sdt_") && !strchr(name, ':')))
        return malformed(error,
                         "an SDT marker needs a probe, and vmperf adds none; add it with \"perf probe\" "
                         "and count that tracepoint");
    if (!isalnum((unsigned char)name[0]) || text_ends_with(name, ":") || strpbrk(name, " ,*?{}"))
        return malformed(error, "that is not a valid form for an event name");
    if (encode_vendor_event(machine, name, encoding))
        return 0;
    return strchr(name, ':') ? encode_tracepoint(machine, name, attr, error)
                             : explain_unknown(machine, name, error);
}

/* A core PMU also takes the name of any hardware event as its first term: cpu/LLC-loads/,
 * cpu/inst_retired.any/. */
static bool encode_first_term(const struct perf_machine *machine, uint32_t type, const char *term,
                              struct perf_encoding *encoding)
{
    struct perf_event_attr *attr = &encoding->attrs[0];
    const struct generic_event *event = generic_event_find(term);
    event = event ? event : find_by_vendors_name(machine->cpu, term);
    if (!perf_pmu_is_core(machine->devices, type) || strchr(term, '='))
        return false;
    if (event && generic_event_is_hardware(event)) {
        uint32_t types[PERF_ENCODING_MAX];
        bool hybrid = perf_pmu_core_types(machine->devices, types) > 1;
        attr->type = event->type;
        attr->config = event->config | (hybrid ? (uint64_t)type << PERF_PMU_TYPE_SHIFT : 0);
        encoding->model_specific = !is_architectural(machine->cpu, event);
        return true;
    }
    if (event || !strpbrk(term, "._") || !encode_by_libpfm(term, attr))
        return false;
    attr->type = type;
    encoding->model_specific = true;
    return true;
}

static int encode_with_terms(const struct perf_machine *machine, const struct event_name *name,
                             struct perf_encoding *encoding, struct error *error)
{
    const char *devices = machine->devices;
    uint32_t type;
    if (!isalnum((unsigned char)name->base[0]) || strpbrk(name->base, "*?"))
        return malformed(error, "the form is pmu/term=value,.../, with no wildcard");
    if (perf_check_terms(name->terms, error) < 0)
        return -1;
    if (perf_pmu_type(devices, name->base, &type)) {
        char terms[EVENT_NAME_SIZE], *rest = terms;
        TEXT_COPY(terms, name->terms);
        encoding->attrs[0].type = type;
        if (perf_pmu_apply_terms(devices, name->base, name->terms, encoding, error) == 0)
            return 0;
        *encoding = (struct perf_encoding){.count = 1};
        if (!encode_first_term(machine, type, strsep(&rest, ","), encoding))
            return -1;
        return perf_pmu_apply_terms(devices, name->base, rest ? rest : "", encoding, error);
    }
    if (encode_base(machine, name->base, encoding, error) < 0)
        return error->code == ENOENT && !strpbrk(name->base, ":.")
                   ? perf_pmu_explain_unknown(devices, name->base, error)
                   : -1;
    return perf_pmu_apply_terms(devices, NULL, name->terms, encoding, error);
}

/* libpfm4 has unit masks of one letter, such as the cache states in L2_LINES_IN:I and L2_LINES_IN:S. */
static void reclaim_unit_masks(struct event_name *name)
{
    const char *rest = name->modifiers;
    if (name->has_terms || generic_event_find(name->base))
        return;
    for (; rest[0] == ':' && isupper((unsigned char)rest[1]) && (!rest[2] || rest[2] == ':') &&
           perf_libpfm_has_unit_mask(name->base, rest[1]);
         rest += 2)
        TEXT_APPEND(name->base, "%.2s", rest);
    memmove(name->modifiers, rest, strlen(rest) + 1);
}

static int encode(const struct perf_machine *machine, const char *text, struct perf_encoding *encoding,
                  struct error *error)
{
    struct event_name name;
    if (event_name_split(text, &name, error) < 0)
        return with_code(error, EINVAL);
    reclaim_unit_masks(&name);
    /* A modifier that is wrong on every machine is reported even if the event is unknown on this one. */
    if (apply_modifiers(&(struct perf_encoding){0}, name.modifiers, error) < 0)
        return -1;
    if (event_name_is_pattern(text))
        return perf_explain_pattern(machine, text, error);
    int result = name.has_terms ? encode_with_terms(machine, &name, encoding, error)
                                : encode_base(machine, name.base, encoding, error);
    return result < 0 ? -1 : apply_modifiers(encoding, name.modifiers, error);
}

int perf_encode_with(const struct perf_machine *machine, const char *name, struct perf_encoding *encoding,
                     struct error *error)
{
    struct error unwanted;
    error = error ? error : &unwanted;
    *encoding = (struct perf_encoding){.count = 1};
    if (encode(machine, name, encoding, error) < 0) {
        *encoding = (struct perf_encoding){0};
        return error_prefix(error, "event \"%.127s\"", name);
    }
    uint32_t type = encoding->attrs[0].type;
    encoding->hardware = type == PERF_TYPE_HARDWARE || type == PERF_TYPE_HW_CACHE || type == PERF_TYPE_RAW ||
                         (type >= PERF_TYPE_MAX && perf_pmu_is_core(machine->devices, type));
    /* An arm64 guest always sees its host's CPU. */
    encoding->model_specific &= encoding->hardware && machine->cpu->vendor[0];
    return 0;
}

struct perf_machine perf_this_machine(void)
{
    return (struct perf_machine){"/sys/bus/event_source/devices", perf_cpu_model()};
}

int perf_encode(const char *name, struct perf_encoding *encoding, struct error *error)
{
    const struct perf_machine machine = perf_this_machine();
    return perf_encode_with(&machine, name, encoding, error);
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
