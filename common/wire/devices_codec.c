#include "wire/devices_codec.h"

#include "devices.pb-c.h"

void devices_encode(const device_range_vec *ranges, byte_vec *bytes)
{
    AUTO_ARENA struct wire_arena arena = {0};
    Vmperf__Devices message = VMPERF__DEVICES__INIT;
    message.ranges = wire_allocate_messages(&arena, &vmperf__devices__range__descriptor, ranges->count);
    VEC_EACH(range, ranges) {
        Vmperf__Devices__Range *item = message.ranges[message.n_ranges++];
        item->is_port = range->kind == ROW_PORT;
        item->first = range->first;
        item->last = range->last;
        item->name = wire_text(range->name);
    }
    wire_pack(&message.base, bytes);
}

int devices_decode(struct wire_bytes bytes, device_range_vec *ranges, struct error *error)
{
    AUTO_ARENA struct wire_arena arena = {0};
    const Vmperf__Devices *message = wire_unpack(&arena, &vmperf__devices__descriptor, bytes, error);
    for (size_t i = 0; message && i < MIN(message->n_ranges, (size_t)DEVICES_MAX); i++) {
        const Vmperf__Devices__Range *item = message->ranges[i];
        struct device_range *range = VEC_ADD(ranges);
        *range = (struct device_range){item->is_port ? ROW_PORT : ROW_MMIO, item->first, item->last, ""};
        wire_clean_text(range->name, sizeof range->name, item->name);
    }
    return message ? 0 : -1;
}
