#include "model/devices.h"

#include "base/text.h"

/* A line is "  03f8-03ff : serial". To a reader without CAP_SYS_ADMIN, every address is 0. */
void devices_parse(device_range_vec *ranges, enum row_kind kind, const char *text)
{
    for (const char *line = text; *line && ranges->count < DEVICES_MAX; line += strspn(line, "\n")) {
        struct device_range range = {.kind = kind};
        char *next;
        range.first = strtoull(line, &next, 16);
        range.last = *next == '-' ? strtoull(next + 1, &next, 16) : 0;
        const char *name = text_after(next, " : ");
        line = next + strcspn(next, "\n");
        /* A bus's window is where devices can be, and says nothing of one. */
        if (!name || range.last == 0 || text_after(name, "PCI Bus") || text_after(name, "System RAM"))
            continue;
        TEXT_FORMAT(range.name, "%.*s", text_fit(name, MIN((size_t)(line - name), sizeof range.name - 1)),
                    name);
        VEC_PUSH(ranges, range);
    }
}

const char *devices_find(const device_range_vec *ranges, enum row_kind kind, uint64_t address)
{
    const struct device_range *best = NULL;
    VEC_EACH(range, ranges)
        if (range->kind == kind && range->first <= address && address <= range->last &&
            (!best || range->last - range->first <= best->last - best->first))
            best = range;
    return best ? best->name : NULL;
}
