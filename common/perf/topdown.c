#include "perf/topdown.h"

#include "base/text.h"

/* AMD's event numbers have twelve bits, of which the top four are apart from the others. */
#define RAW(event, umask) (((event) & 0xffULL) | (umask) << 8 | ((event) & 0xf00ULL) << 24)

#define TOTAL(config, scale) {"topdown-total-slots", config, scale, "pipeline slots"}
#define RETIRED(config) {"topdown-slots-retired", config, 1, "slots whose operation retired"}
#define FETCH(config) {"topdown-fetch-bubbles", config, 1, "slots for which the front end had no operation"}
#define BACKEND(config)                                                                                      \
    {"topdown-backend-bubbles", config, 1, "slots in which the back end took no operation"}
#define DISPATCHED(config) {"topdown-slots-dispatched", config, 1, "slots that were given an operation"}

/* TOPDOWN.SLOTS_P, UOPS_RETIRED.SLOTS, IDQ_UOPS_NOT_DELIVERED.CORE and TOPDOWN.BACKEND_BOUND_SLOTS. */
static const struct topdown_event ice_lake[] = {
    TOTAL(RAW(0xa4, 1), 1), RETIRED(RAW(0xc2, 2)), FETCH(RAW(0x9c, 1)), BACKEND(RAW(0xa4, 2)), {0},
};

/* ls_not_halted_cyc, ex_ret_ops, two causes of de_no_dispatch_per_slot, and de_src_op_disp.all. */
#define ZEN(width)                                                                                           \
    TOTAL(RAW(0x76, 0), width), RETIRED(RAW(0xc1, 0)), FETCH(RAW(0x1a0, 1)), BACKEND(RAW(0x1a0, 0x1e)),      \
        DISPATCHED(RAW(0xaa, 7))
static const struct topdown_event zen4[] = {ZEN(6), {0}}, zen5[] = {ZEN(8), {0}}, none[] = {{0}};

const struct topdown_event *perf_topdown_events(const struct cpu_model *cpu)
{
    /* Ice Lake, Tiger Lake and Rocket Lake; Sapphire, Emerald and Granite Rapids. */
    static const unsigned intel_models[] = {0x6a, 0x6c, 0x7d, 0x7e, 0x8c, 0x8d, 0xa7, 0x8f, 0xcf, 0xad, 0xae};
    for (size_t i = 0; text_equal(cpu->vendor, "GenuineIntel") && i < ARRAY_COUNT(intel_models); i++)
        if (cpu->family == 6 && cpu->model == intel_models[i])
            return ice_lake;
    if (!text_equal(cpu->vendor, "AuthenticAMD"))
        return none;
    bool is_zen3 = cpu->model < 0x10 || (cpu->model >= 0x20 && cpu->model < 0x60);
    if (cpu->family == 0x19 && !is_zen3)
        return zen4;
    bool is_zen5 = cpu->model < 0x30 || (cpu->model >= 0x40 && cpu->model < 0x50) ||
                   (cpu->model >= 0x60 && cpu->model < 0x80);
    return cpu->family == 0x1a && is_zen5 ? zen5 : none;
}
