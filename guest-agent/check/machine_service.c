/* Answers the calls that only read a few files of /proc and /sys: "devices" and "settings". */
#include "base/file.h"
#include "check/check.h"
#include "system/settings.h"
#include "wire/devices_codec.h"
#include "wire/settings_codec.h"

enum {
    FILE_SIZE_MAX = 1 << 20
};

static void handle_devices(void *state, struct call call, struct wire_bytes bytes)
{
    (void)state, (void)bytes;
    device_range_vec ranges = {0};
    byte_vec text = {0}, body = {0};
    if (file_read_all(&text, FILE_SIZE_MAX, "/proc/ioports") == 0)
        devices_parse(&ranges, ROW_PORT, (const char *)text.items);
    if (file_read_all(&text, FILE_SIZE_MAX, "/proc/iomem") == 0)
        devices_parse(&ranges, ROW_MMIO, (const char *)text.items);
    devices_encode(&ranges, &body);
    call_reply(call, &body);
    VEC_FREE(&body);
    VEC_FREE(&text);
    VEC_FREE(&ranges);
}

static void handle_settings(void *state, struct call call, struct wire_bytes bytes)
{
    (void)state, (void)bytes;
    struct guest_settings settings;
    byte_vec body = {0};
    guest_settings_read(&settings);
    settings_encode(&settings, &body);
    call_reply(call, &body);
    VEC_FREE(&body);
}

static const struct method methods[] = {
    {METHOD_DEVICES, handle_devices}, {METHOD_SETTINGS, handle_settings}, {0}};

const struct service machine_service = {.methods = methods};
