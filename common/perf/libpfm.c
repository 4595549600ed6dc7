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

static bool next_core_pmu(int *number, pfm_pmu_info_t *pmu)
{
    while (pfm_initialize() == PFM_SUCCESS && ++*number < PFM_PMU_MAX) {
        *pmu = (pfm_pmu_info_t){.size = sizeof *pmu};
        if (pfm_get_pmu_info((pfm_pmu_t)*number, pmu) == PFM_SUCCESS && pmu->is_present &&
            pmu->type == PFM_PMU_TYPE_CORE)
            return true;
    }
    return false;
}

static bool read_event(int index, pfm_event_info_t *event)
{
    *event = (pfm_event_info_t){.size = sizeof *event};
    return pfm_get_event_info(index, PFM_OS_NONE, event) == PFM_SUCCESS;
}

static bool read_unit_mask(const pfm_event_info_t *event, int position, pfm_event_attr_info_t *mask)
{
    *mask = (pfm_event_attr_info_t){.size = sizeof *mask};
    return pfm_get_event_attr_info(event->idx, position, PFM_OS_NONE, mask) == PFM_SUCCESS &&
           mask->type == PFM_ATTR_UMASK;
}

static void list_event(const pfm_event_info_t *event, perf_libpfm_fn *found, void *context)
{
    bool has_masks = false;
    for (int i = 0; i < event->nattrs; i++) {
        pfm_event_attr_info_t mask;
        char name[256], description[1024];
        if (!read_unit_mask(event, i, &mask))
            continue;
        has_masks = true;
        TEXT_FORMAT(name, "%s:%s", event->name, mask.name);
        TEXT_FORMAT(description, "%s: %s", event->desc, mask.desc);
        found(context, name, description);
    }
    if (!has_masks)
        found(context, event->name, event->desc);
}

static void walk(bool with_masks, perf_libpfm_fn *found, void *context)
{
    pthread_mutex_lock(&library_lock);
    pfm_pmu_info_t pmu;
    for (int number = PFM_PMU_NONE; next_core_pmu(&number, &pmu);) {
        for (int index = pmu.first_event; index != -1; index = pfm_get_event_next(index)) {
            pfm_event_info_t event;
            if (!read_event(index, &event))
                continue;
            if (with_masks)
                list_event(&event, found, context);
            else
                found(context, event.name, event.desc);
        }
    }
    pthread_mutex_unlock(&library_lock);
}

bool perf_libpfm_encode(const char *name, struct perf_libpfm_event *event)
{
    pthread_mutex_lock(&library_lock);
    bool known = encode(name, event);
    pthread_mutex_unlock(&library_lock);
    return known;
}

static void offer(void *context, const char *name, const char *description)
{
    (void)description;
    text_nearest_offer(context, name);
}

void perf_libpfm_offer(struct text_nearest *nearest)
{
    walk(false, offer, nearest);
}

void perf_libpfm_list(perf_libpfm_fn *found, void *context)
{
    walk(true, found, context);
}

bool perf_libpfm_knows_cpu(void)
{
    pthread_mutex_lock(&library_lock);
    bool known = false;
    pfm_pmu_info_t pmu;
    for (int number = PFM_PMU_NONE; next_core_pmu(&number, &pmu);)
        known |= number != PFM_PMU_INTEL_X86_ARCH;
    pthread_mutex_unlock(&library_lock);
    return known;
}

bool perf_libpfm_has_unit_mask(const char *name, char letter)
{
    pthread_mutex_lock(&library_lock);
    bool has_mask = false;
    pfm_event_info_t event;
    int index = pfm_initialize() == PFM_SUCCESS ? pfm_find_event(name) : -1;
    for (int i = 0; index >= 0 && read_event(index, &event) && i < event.nattrs; i++) {
        pfm_event_attr_info_t mask;
        has_mask |= read_unit_mask(&event, i, &mask) && mask.name[0] == letter && !mask.name[1];
    }
    pthread_mutex_unlock(&library_lock);
    return has_mask;
}
