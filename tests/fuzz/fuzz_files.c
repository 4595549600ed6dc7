/* Files that come from elsewhere: saved facts, and a recording's samples. */
#include "analysis/merge/merge.h"
#include "base/clock.h"
#include "outputs.h"
#include "store/sample_sections.h"
#include "verdicts.h"
#include "vpmu_check/facts_file.h"

static void run_facts(struct wire_bytes input)
{
    AUTO_FREE struct facts *facts = NEW(struct facts);
    if (facts_file_parse(input.data, input.size, facts, NULL) == 0)
        verdicts_judge(facts);
}

static void seed_facts(struct seeds *seeds)
{
    AUTO_FREE struct facts *facts = NEW(struct facts);
    for (enum open_result open = OPEN_OK; open <= OPEN_ENOENT; open++) {
        verdicts_make_facts(facts, open);
        AUTO_FREE char *text = facts_file_format(facts);
        seeds_add(seeds, text, strlen(text));
    }
}

static void run_samples(struct wire_bytes input)
{
    struct sample_codec *codec = sample_codec_create();
    struct merge *merge = merge_create(true);
    struct wire_bytes piece;
    for (int tick = 0; tick < 5 && fuzz_next_piece(&input, &piece); tick++) {
        const struct sample *sample = sample_codec_decode(codec, piece.data, piece.size, tick == 0, NULL);
        if (sample && fuzz_next_piece(&input, &piece))
            sample = sample_sections_decode(codec, piece.data, piece.size, NULL);
        if (!sample)
            break;
        merge_add(merge, sample);
    }
    struct snapshot totals = {0};
    merge_totals(merge, &totals);
    outputs_check(&totals);
    snapshot_deinit(&totals);
    merge_destroy(merge);
    sample_codec_destroy(codec);
}

static void seed_samples(struct seeds *seeds)
{
    struct sample_codec *codec = sample_codec_create();
    byte_vec input = {0}, piece = {0};
    for (uint64_t tick = 0; tick < 3; tick++) {
        uint64_t ns = tick * NS_PER_SECOND, histogram[EXIT_BUCKETS] = {[9] = tick};
        struct reading reading = {EVENT_COUNTED, ns, ns, ns, ns, 0};
        struct event_spec event = {.name = "cycles"};
        struct process_reading process = {7, .start_ticks = 1, .name = "worker", .events = {&reading, 1, 1}};
        struct target_reading target = {
            .name = "app", .watched_ns = ns, .events = process.events, .by_process = {&process, 1, 1}};
        struct guest_reading guest = {ns,
                                      {&target, 1, 1},
                                      .epoch = 1,
                                      .first = tick == 0,
                                      .per_process = true,
                                      .events = {&event, 1, 1}};
        struct host_event_reading host_event = {"cycles", .guest = reading, .host = reading};
        struct vcpu_times times = {0, ns / 2, ns / 4};
        struct host_reading host = {
            ns / 2, ns / 4, 0, UNMEASURED, .events = {&host_event, 1, 1}, .by_vcpu = {&times, 1, 1}};
        struct exit_reason reason = {"cpuid", tick, tick * 500, .histogram = histogram};
        struct exit_reason share = {"cpuid", tick, .time_ns = UNMEASURED};
        struct target_exits owner = {"app", {&share, 1, 1}};
        struct exits exits = {
            .total = tick, .reasons = {&reason, 1, 1}, .attributed = true, .by_target = {&owner, 1, 1}};
        struct vm_sample vm = {
            {"web", "1", "", "kvm", 9, .vcpus = 1}, .guest = &guest, .host = &host, .exits = &exits};
        bool is_key;
        int result = sample_codec_encode(codec, &(struct sample){ns, ns, {&vm, 1, 1}}, &piece, &is_key, NULL);
        assert(result == 0);
        fuzz_append_piece(&input, &piece);
        sample_sections_encode(codec, &(struct sample){ns, ns, {&vm, 1, 1}}, &piece, NULL);
        fuzz_append_piece(&input, &piece);
    }
    seeds_take(seeds, &input);
    sample_codec_destroy(codec);
}

const struct fuzz_parser fuzz_parsers[] = {
    {run_facts, seed_facts},
    {run_samples, seed_samples},
    {0},
};
