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

static void unshare_rows(process_reading_vec *rows)
{
    VEC_UNSHARE(rows);
    VEC_EACH(row, rows)
        VEC_UNSHARE(&row->events);
}

void guest_reading_keep(struct guest_reading *copy, const struct guest_reading *reading)
{
    guest_reading_deinit(copy);
    *copy = *reading;
    VEC_UNSHARE(&copy->events);
    VEC_UNSHARE(&copy->targets);
    lists_unshare(copy->lists, GUEST_LIST_COUNT);
    VEC_EACH(target, &copy->targets) {
        VEC_UNSHARE(&target->events);
        lists_unshare(target->lists, TARGET_LIST_COUNT);
        unshare_rows(&target->by_process);
        unshare_rows(&target->by_thread);
    }
}
