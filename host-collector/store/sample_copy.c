#include "store/sample_copy.h"

#include "analysis/exit_sums.h"
#include "analysis/merge/host_sums.h"

static void resize_readings(struct sample_copy *copy, size_t count)
{
    while (copy->readings.count < count)
        VEC_ADD(&copy->readings);
    while (copy->readings.count > count) {
        struct vm_readings *last = &copy->readings.items[--copy->readings.count];
        guest_reading_deinit(&last->guest);
        host_sums_release(&last->host);
        exits_deinit(&last->exits);
    }
}

void sample_copy_keep(struct sample_copy *copy, const struct sample *sample)
{
    resize_readings(copy, sample->vms.count);
    VEC_FREE(&copy->sample.vms);
    copy->sample = *sample;
    VEC_UNSHARE(&copy->sample.vms);
    for (size_t i = 0; i < sample->vms.count; i++) {
        struct vm_sample *vm = &copy->sample.vms.items[i];
        struct vm_readings *own = &copy->readings.items[i];
        if (vm->guest) {
            guest_reading_keep(&own->guest, vm->guest);
            vm->guest = &own->guest;
        }
        if (vm->host) {
            host_sums_keep(&own->host, vm->host);
            vm->host = &own->host;
        }
        if (vm->exits) {
            exit_sums_keep(&own->exits, vm->exits);
            vm->exits = &own->exits;
        }
    }
}

void sample_copy_deinit(struct sample_copy *copy)
{
    resize_readings(copy, 0);
    VEC_FREE(&copy->readings);
    VEC_FREE(&copy->sample.vms);
}
