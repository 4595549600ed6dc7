#include "collect/session/measure_options.h"

void measure_options_deinit(struct measure_options *measure)
{
    vm_filter_deinit(&measure->filter);
    watch_deinit(&measure->watch);
    VEC_FREE(&measure->host_events);
    VEC_FREE(&measure->required);
}
