/*
 * This file defines the readings of format 1: the order of the fields, and the rise expected of each, can
 * never change. What the model gains goes into a named section (sample_sections.c).
 */
#include "store/sample_codec.h"

#include "store/codec_state.h"
#include "store/sample_sections.h"

enum {
    SAMPLES_PER_KEY = 600,
    VMS_MAX = 16384,
    VCPUS_MAX = 8192,
    REASONS_MAX = 4096,
    ATTRIBUTED_TARGETS_MAX = 4096,
    /* The memory that the samples from one key to the next may claim; a few bytes can ask for long lists. */
    CLAIM_MAX = 512 << 20,
};

/* Open events of one list are enabled for about the same time: `*enabled` carries that rise along. */
static void code_reading(struct sample_codec *codec, struct reading *kept, const struct reading *given,
                         uint64_t *enabled)
{
    bool open = CODE_UP_TO(status, EVENT_STATUS_COUNT - 1) == EVENT_COUNTED;
    uint64_t raw_rise = CODE_QUANTITY(raw, 0);
    uint64_t enabled_rise = CODE_QUANTITY(enabled_ns, open ? *enabled : 0);
    CODE_QUANTITY(running_ns, enabled_rise);
    CODE_QUANTITY(scaled, raw_rise);
    CODE_QUANTITY(unscheduled_ns, 0);
    if (open)
        *enabled = enabled_rise;
}

static void code_readings(struct sample_codec *codec, reading_vec *kept, const reading_vec *given,
                          size_t event_count, uint64_t enabled)
{
    CODE_LENGTH(kept, given->count, WATCH_EVENTS_MAX, NULL);
    if (kept->count != event_count)
        coder_fail(&codec->coder, "a target's events are not its guest's");
    for (size_t i = 0; i < kept->count && !codec->coder.failure; i++)
        code_reading(codec, &kept->items[i], &given->items[i], &enabled);
}

static void release_process(void *item)
{
    struct process_reading *process = item;
    VEC_FREE(&process->events);
}

static void code_process(struct sample_codec *codec, struct process_reading *kept,
                         const struct process_reading *given, size_t event_count, bool is_thread)
{
    CODE_UP_TO(pid, UINT32_MAX);
    if (is_thread)
        CODE_UP_TO(tid, UINT32_MAX);
    CODE_CHANGE(start_ticks);
    CODE_TEXT(name);
    code_readings(codec, &kept->events, &given->events, event_count, 0);
}

void code_rows(struct sample_codec *codec, process_reading_vec *kept, const process_reading_vec *given,
               size_t event_count, bool of_threads)
{
    CODE_LENGTH(kept, given->count, READING_PROCESSES_MAX, release_process);
    for (size_t i = 0; i < kept->count && !codec->coder.failure; i++)
        code_process(codec, &kept->items[i], &given->items[i], event_count, of_threads);
}

static void release_target(void *item)
{
    target_reading_deinit(item);
}

static void code_target(struct sample_codec *codec, struct target_reading *kept,
                        const struct target_reading *given, size_t event_count, uint64_t span_ns)
{
    CODE_UP_TO(selector, UINT32_MAX);
    CODE_TEXT(name);
    CODE_UP_TO(kind, TARGET_KIND_COUNT - 1);
    CODE_UP_TO(generation, UINT32_MAX);
    CODE_UP_TO(processes, UINT32_MAX);
    CODE_UP_TO(threads, UINT32_MAX);
    CODE_UP_TO(peak_processes, UINT32_MAX);
    CODE_UP_TO(peak_threads, UINT32_MAX);
    CODE_UP_TO(matched, 1);
    /* Coded whole and not as a change, so that a cause that only a later release knows can be replaced. */
    uint64_t cause = coder_number(&codec->coder, given->incomplete);
    kept->incomplete = cause < INCOMPLETE_COUNT ? cause : INCOMPLETE_OTHER;
    CODE_CHANGE(incomplete_count);
    CODE_TEXT(note);
    CODE_QUANTITY(watched_ns, span_ns);
    uint64_t cpu_rise = CODE_OPTIONAL(cpu_ns);
    code_readings(codec, &kept->events, &given->events, event_count, cpu_rise);
    code_rows(codec, &kept->by_process, &given->by_process, event_count, false);
}

static void code_event(struct sample_codec *codec, struct event_spec *kept, const struct event_spec *given)
{
    CODE_TEXT(name);
    CODE_UP_TO(group, UINT32_MAX);
}

static void code_guest(struct sample_codec *codec, struct guest_reading *kept,
                       const struct guest_reading *given)
{
    CODE_UP_TO(epoch, UINT32_MAX);
    CODE_UP_TO(first, 1);
    CODE_UP_TO(per_process, 1);
    CODE_LENGTH(&kept->events, given->events.count, WATCH_EVENTS_MAX, NULL);
    for (size_t i = 0; i < kept->events.count && !codec->coder.failure; i++)
        code_event(codec, &kept->events.items[i], &given->events.items[i]);
    uint64_t span_ns = CODE_CHANGE(time_ns);
    CODE_LENGTH(&kept->targets, given->targets.count, WATCH_TARGETS_MAX, release_target);
    for (size_t i = 0; i < kept->targets.count && !codec->coder.failure; i++)
        code_target(codec, &kept->targets.items[i], &given->targets.items[i], kept->events.count, span_ns);
}

static void code_host_event(struct sample_codec *codec, struct host_event_reading *kept,
                            const struct host_event_reading *given, uint64_t *enabled)
{
    CODE_TEXT(name);
    code_reading(codec, &kept->guest, &given->guest, enabled);
    code_reading(codec, &kept->host, &given->host, enabled);
}

static void code_vcpu_times(struct sample_codec *codec, struct vcpu_times *kept,
                            const struct vcpu_times *given)
{
    CODE_UP_TO(vcpu, UINT32_MAX);
    CODE_OPTIONAL(run_ns);
    CODE_OPTIONAL(wait_ns);
}

static void code_host(struct sample_codec *codec, struct host_reading *kept, const struct host_reading *given)
{
    uint64_t enabled = CODE_OPTIONAL(vcpu_run_ns);
    CODE_OPTIONAL(vcpu_wait_ns);
    CODE_OPTIONAL(vmm_run_ns);
    CODE_OPTIONAL(throttled_ns);
    CODE_LENGTH(&kept->events, given->events.count, WATCH_EVENTS_MAX, NULL);
    for (size_t i = 0; i < kept->events.count && !codec->coder.failure; i++)
        code_host_event(codec, &kept->events.items[i], &given->events.items[i], &enabled);
    CODE_LENGTH(&kept->by_vcpu, given->by_vcpu.count, VCPUS_MAX, NULL);
    for (size_t i = 0; i < kept->by_vcpu.count && !codec->coder.failure; i++)
        code_vcpu_times(codec, &kept->by_vcpu.items[i], &given->by_vcpu.items[i]);
}

/* Returns how many exits it gained. */
static uint64_t code_histogram(struct sample_codec *codec, uint64_t *kept, const uint64_t *given)
{
    struct coder *coder = &codec->coder;
    uint64_t gained = 0;
    for (size_t bucket = 0; bucket < EXIT_BUCKETS;) {
        /* Most buckets stay as they are, and a report spends its time here. */
        size_t unchanged = coder->output ? 0 : MIN(coder->zeros, EXIT_BUCKETS - bucket);
        if (unchanged) {
            coder->zeros -= unchanged;
            bucket += unchanged;
        } else {
            gained += code_quantity(codec, &kept[bucket], given[bucket], 0);
            bucket++;
        }
    }
    return gained;
}

static void release_reason(void *item)
{
    exit_reason_deinit(item);
}

static void code_reason(struct sample_codec *codec, struct exit_reason *kept, const struct exit_reason *given)
{
    CODE_TEXT(name);
    if (!coder_bounded(&codec->coder, kept->histogram != NULL, given->histogram != NULL, 1)) {
        free(kept->histogram);
        kept->histogram = NULL;
    } else if (!kept->histogram && claim(codec, EXIT_BUCKETS * sizeof *kept->histogram)) {
        kept->histogram = memory_allocate(EXIT_BUCKETS, sizeof *kept->histogram);
    }
    bool timed = kept->histogram && given->histogram;
    uint64_t timed_exits = timed ? code_histogram(codec, kept->histogram, given->histogram) : 0;
    CODE_QUANTITY(count, timed_exits);
    CODE_OPTIONAL(time_ns);
}

static void code_reasons(struct sample_codec *codec, exit_reason_vec *kept, const exit_reason_vec *given)
{
    CODE_LENGTH(kept, given->count, REASONS_MAX, release_reason);
    for (size_t i = 0; i < kept->count && !codec->coder.failure; i++)
        code_reason(codec, &kept->items[i], &given->items[i]);
}

static void code_vcpu_exits(struct sample_codec *codec, struct vcpu_exits *kept,
                            const struct vcpu_exits *given)
{
    CODE_UP_TO(vcpu, UINT32_MAX);
    CODE_QUANTITY(count, 0);
}

static void release_target_exits(void *item)
{
    struct target_exits *target = item;
    exit_reasons_deinit(&target->reasons);
}

static void code_target_exits(struct sample_codec *codec, struct target_exits *kept,
                              const struct target_exits *given)
{
    CODE_TEXT(name);
    code_reasons(codec, &kept->reasons, &given->reasons);
}

static void code_exits(struct sample_codec *codec, struct exits *kept, const struct exits *given)
{
    CODE_QUANTITY(total, 0);
    CODE_QUANTITY(lost, 0);
    code_reasons(codec, &kept->reasons, &given->reasons);
    CODE_LENGTH(&kept->by_vcpu, given->by_vcpu.count, VCPUS_MAX, NULL);
    for (size_t i = 0; i < kept->by_vcpu.count && !codec->coder.failure; i++)
        code_vcpu_exits(codec, &kept->by_vcpu.items[i], &given->by_vcpu.items[i]);
    CODE_UP_TO(attributed, 1);
    CODE_LENGTH(&kept->by_target, given->by_target.count, ATTRIBUTED_TARGETS_MAX, release_target_exits);
    for (size_t i = 0; i < kept->by_target.count && !codec->coder.failure; i++)
        code_target_exits(codec, &kept->by_target.items[i], &given->by_target.items[i]);
    CODE_QUANTITY(idle, 0);
    CODE_QUANTITY(other, 0);
    CODE_OPTIONAL(clock_error_ns);
}

static void code_state(struct sample_codec *codec, struct vm_sample *kept, const struct vm_sample *given)
{
    CODE_TEXT(vm.name);
    CODE_TEXT(vm.id);
    CODE_TEXT(vm.uuid);
    CODE_TEXT(vm.exe);
    CODE_UP_TO(vm.pid, UINT32_MAX);
    CODE_UP_TO(vm.vcpus, UINT32_MAX);
    CODE_UP_TO(agent, AGENT_STATUS_COUNT - 1);
    CODE_UP_TO(vpmu.status, VPMU_STATUS_COUNT - 1);
    CODE_TEXT(vpmu.reason);
    CODE_CHANGE(vpmu.checked_at_ns);
}

static void release_vm(void *item)
{
    struct kept_vm *vm = item;
    guest_reading_deinit(&vm->guest);
    VEC_FREE(&vm->host.events);
    VEC_FREE(&vm->host.by_vcpu);
    lists_release(vm->host.lists, HOST_LIST_COUNT);
    exits_deinit(&vm->exits);
}

/* `part` if the sample has it, else NULL. */
static void *code_presence(struct sample_codec *codec, const void *kept, const void *given, void *part)
{
    return coder_bounded(&codec->coder, kept != NULL, given != NULL, 1) ? part : NULL;
}

static void code_vm(struct sample_codec *codec, struct kept_vm *vm, const struct vm_sample *given)
{
    struct vm_sample *kept = &vm->sample;
    code_state(codec, kept, given);
    kept->guest = code_presence(codec, kept->guest, given->guest, &vm->guest);
    kept->host = code_presence(codec, kept->host, given->host, &vm->host);
    kept->exits = code_presence(codec, kept->exits, given->exits, &vm->exits);
    if (given->guest)
        code_guest(codec, &vm->guest, given->guest);
    if (given->host)
        code_host(codec, &vm->host, given->host);
    if (given->exits)
        code_exits(codec, &vm->exits, given->exits);
}

static void code_sample(struct sample_codec *codec, const struct sample *given)
{
    struct sample *kept = &codec->sample;
    uint64_t span_ns = CODE_QUANTITY(elapsed_ns, 0);
    CODE_QUANTITY(wall_ns, span_ns);
    CODE_LENGTH(&codec->vms, given->vms.count, VMS_MAX, release_vm);
    for (size_t i = 0; i < codec->vms.count && !codec->coder.failure; i++) {
        struct kept_vm *vm = &codec->vms.items[i];
        code_vm(codec, vm, given == kept ? &vm->sample : &given->vms.items[i]);
    }
    coder_finish(&codec->coder);
    sample_sections_clear_unlisted(codec);
}

static void forget(struct sample_codec *codec)
{
    VEC_EACH(vm, &codec->vms)
        release_vm(vm);
    VEC_FREE(&codec->vms);
    VEC_FREE(&codec->sample.vms);
    VEC_FREE(&codec->sections);
    *codec = (struct sample_codec){.claim_limit = codec->claim_limit};
}

struct sample_codec *sample_codec_create(void)
{
    struct sample_codec *codec = NEW(struct sample_codec);
    codec->claim_limit = CLAIM_MAX;
    return codec;
}

void sample_codec_limit_memory(struct sample_codec *codec, uint64_t bytes)
{
    codec->claim_limit = MIN(bytes, (uint64_t)CLAIM_MAX);
}

void sample_codec_destroy(struct sample_codec *codec)
{
    if (codec)
        forget(codec);
    free(codec);
}

int sample_codec_encode(struct sample_codec *codec, const struct sample *sample, byte_vec *bytes,
                        bool *is_key, struct error *error)
{
    *is_key = codec->since_key % SAMPLES_PER_KEY == 0 || codec->claimed > CLAIM_MAX / 2;
    if (*is_key)
        forget(codec);
    codec->is_key = *is_key;
    codec->since_key++;
    bytes->count = 0;
    codec->coder = (struct coder){.output = bytes};
    code_sample(codec, sample);
    return codec->coder.failure ? error_set(error, "cannot store a sample: %s", codec->coder.failure) : 0;
}

const struct sample *sample_codec_decode(struct sample_codec *codec, const uint8_t *bytes, size_t size,
                                         bool is_key, struct error *error)
{
    if (is_key)
        forget(codec);
    codec->is_key = is_key;
    codec->coder = (struct coder){.next = bytes, .end = bytes + size};
    code_sample(codec, &codec->sample);
    if (codec->coder.failure) {
        error_format(error, 0, "%s", codec->coder.failure);
        return NULL;
    }
    return codec_sample(codec);
}
