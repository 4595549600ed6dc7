#include "store/event_sections.h"

#include <math.h>

static void code_unit(struct sample_codec *codec, struct event_unit *kept, const struct event_unit *given)
{
    uint64_t kept_bits, given_bits;
    memcpy(&kept_bits, &kept->scale, sizeof kept_bits);
    memcpy(&given_bits, &given->scale, sizeof given_bits);
    coder_change(&codec->coder, &kept_bits, given_bits, 0);
    memcpy(&kept->scale, &kept_bits, sizeof kept_bits);
    if (!isfinite(kept->scale) || kept->scale < 0) {
        kept->scale = 0;
        coder_fail(&codec->coder, "an event's scale is out of range");
    }
    CODE_TEXT(name);
}

static void code_guest_event(struct sample_codec *codec, struct event_spec *kept,
                             const struct event_spec *given)
{
    code_unit(codec, &kept->unit, &given->unit);
    CODE_UP_TO(is_for_other_cpu, 1);
}

void code_guest_event_traits(struct sample_codec *codec, struct kept_vm *vm, const struct vm_sample *given)
{
    for (size_t i = 0; given->guest && i < vm->guest.events.count; i++)
        code_guest_event(codec, &vm->guest.events.items[i], &given->guest->events.items[i]);
}

static void code_host_event(struct sample_codec *codec, struct host_event_reading *kept,
                            const struct host_event_reading *given)
{
    CODE_UP_TO(is_default, 1);
    CODE_UP_TO(pmu_miscounts, 1);
    if (!CODE_UP_TO(is_unsplit, 1))
        return;
    CODE_UP_TO(both.status, EVENT_STATUS_COUNT - 1);
    uint64_t raw_rise = CODE_QUANTITY(both.raw, 0), enabled_rise = CODE_QUANTITY(both.enabled_ns, 0);
    CODE_QUANTITY(both.running_ns, enabled_rise);
    CODE_QUANTITY(both.scaled, raw_rise);
    CODE_QUANTITY(both.unscheduled_ns, 0);
}

void code_host_event_traits(struct sample_codec *codec, struct kept_vm *vm, const struct vm_sample *given)
{
    for (size_t i = 0; given->host && i < vm->host.events.count; i++)
        code_host_event(codec, &vm->host.events.items[i], &given->host->events.items[i]);
}
