#include "wire/settings_codec.h"

#include "model/status.h"
#include "settings.pb-c.h"

void settings_encode(const struct guest_settings *settings, byte_vec *bytes)
{
    Vmperf__Settings message = VMPERF__SETTINGS__INIT;
    message.is_virtual = settings->is_virtual;
    message.clocksource = wire_text(settings->clocksource);
    message.clocksources = wire_text(settings->clocksources);
    message.knows_cpu_features = settings->knows_cpu_features;
    message.cpu_features = settings->cpu_features;
    message.emulated_disk = wire_text(settings->emulated_disk);
    message.emulated_nic = wire_text(settings->emulated_nic);
    message.nic_without_offloads = wire_text(settings->nic_without_offloads);
    message.mounts_9p = settings->mounts_9p;
    message.disk_requests_per_second = settings->disk_requests_per_second;
    message.balloon_bytes = settings->balloon_bytes;
    message.memory_bytes = settings->memory_bytes;
    message.available_bytes = settings->available_bytes;
    wire_pack(&message.base, bytes);
}

int settings_decode(struct wire_bytes bytes, struct guest_settings *settings, struct error *error)
{
    AUTO_ARENA struct wire_arena arena = {0};
    const Vmperf__Settings *message = wire_unpack(&arena, &vmperf__settings__descriptor, bytes, error);
    if (!message)
        return -1;
    *settings = (struct guest_settings){.is_virtual = message->is_virtual,
                                        .knows_cpu_features = message->knows_cpu_features,
                                        .mounts_9p = message->mounts_9p,
                                        .cpu_features = message->cpu_features & CPU_ALL_FEATURES,
                                        .disk_requests_per_second = message->disk_requests_per_second,
                                        .balloon_bytes = MIN(message->balloon_bytes, QUANTITY_MAX),
                                        .memory_bytes = MIN(message->memory_bytes, QUANTITY_MAX),
                                        .available_bytes = MIN(message->available_bytes, QUANTITY_MAX)};
    wire_clean_text(settings->clocksource, sizeof settings->clocksource, message->clocksource);
    wire_clean_text(settings->clocksources, sizeof settings->clocksources, message->clocksources);
    wire_clean_text(settings->emulated_disk, sizeof settings->emulated_disk, message->emulated_disk);
    wire_clean_text(settings->emulated_nic, sizeof settings->emulated_nic, message->emulated_nic);
    wire_clean_text(settings->nic_without_offloads, sizeof settings->nic_without_offloads,
                    message->nic_without_offloads);
    return 0;
}
