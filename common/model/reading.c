#include "model/reading.h"

void process_readings_deinit(process_reading_vec *rows)
{
    VEC_EACH(row, rows)
        VEC_FREE(&row->events);
    VEC_FREE(rows);
}

void target_reading_deinit(struct target_reading *target)
{
    process_readings_deinit(&target->by_process);
    process_readings_deinit(&target->by_thread);
    lists_release(target->lists, TARGET_LIST_COUNT);
    VEC_FREE(&target->events);
}

void guest_reading_deinit(struct guest_reading *reading)
{
    VEC_EACH(target, &reading->targets)
        target_reading_deinit(target);
    VEC_FREE(&reading->targets);
    VEC_FREE(&reading->events);
    lists_release(reading->lists, GUEST_LIST_COUNT);
    *reading = (struct guest_reading){0};
}
