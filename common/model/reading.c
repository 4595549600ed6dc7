#include "model/reading.h"

void target_reading_deinit(struct target_reading *target)
{
    VEC_EACH(process, &target->by_process)
        VEC_FREE(&process->events);
    VEC_FREE(&target->by_process);
    VEC_FREE(&target->events);
}

void guest_reading_deinit(struct guest_reading *reading)
{
    VEC_EACH(target, &reading->targets)
        target_reading_deinit(target);
    VEC_FREE(&reading->targets);
    VEC_FREE(&reading->events);
    *reading = (struct guest_reading){0};
}
