#include "perf/libpfm.h"

#include <perfmon/pfmlib_perf_event.h>
#include <pthread.h>

/* libpfm4 has global state and no lock of its own. */
static pthread_mutex_t library_lock = PTHREAD_MUTEX_INITIALIZER;

static bool encode(const char *name, struct perf_libpfm_event *event)
{
    struct perf_event_attr attr = {.size = sizeof attr};
    pfm_perf_encode_arg_t argument = {.attr = &attr, .size = sizeof argument};
    if (pfm_initialize() != PFM_SUCCESS ||
        pfm_get_os_event_encoding(name, PFM_PLM0 | PFM_PLM3, PFM_OS_PERF_EVENT, &argument) != PFM_SUCCESS)
        return false;
    *event = (struct perf_libpfm_event){attr.type,    attr.config,       attr.config1,
                                        attr.config2, attr.exclude_user, attr.exclude_kernel};
    return true;
}

static void offer(struct text_nearest *nearest)
{
    if (pfm_initialize() != PFM_SUCCESS)
        return;
    for (int pmu = PFM_PMU_NONE; pmu < PFM_PMU_MAX; pmu++) {
        pfm_pmu_info_t about = {.size = sizeof about};
        if (pfm_get_pmu_info((pfm_pmu_t)pmu, &about) != PFM_SUCCESS || !about.is_present ||
            about.type != PFM_PMU_TYPE_CORE)
            continue;
        for (int index = about.first_event; index != -1; index = pfm_get_event_next(index)) {
            pfm_event_info_t event = {.size = sizeof event};
            if (pfm_get_event_info(index, PFM_OS_NONE, &event) == PFM_SUCCESS)
                text_nearest_offer(nearest, event.name);
        }
    }
}

bool perf_libpfm_encode(const char *name, struct perf_libpfm_event *event)
{
    pthread_mutex_lock(&library_lock);
    bool known = encode(name, event);
    pthread_mutex_unlock(&library_lock);
    return known;
}

void perf_libpfm_offer(struct text_nearest *nearest)
{
    pthread_mutex_lock(&library_lock);
    offer(nearest);
    pthread_mutex_unlock(&library_lock);
}
