/* Frames, and the counting methods in both directions. Readings go on through the merge to every output. */
#include "analysis/merge/merge.h"
#include "base/clock.h"
#include "base/scope.h"
#include "base/text.h"
#include "driver.h"
#include "outputs.h"
#include "views/prometheus/exposition.h"
#include "views/top/draw.h"
#include "wire/count_codec.h"
#include "wire/envelope_codec.h"
#include "wire/frame.h"

static bool on_frame(void *hash, struct wire_bytes frame)
{
    *(uint64_t *)hash = map_hash(*(uint64_t *)hash + 1, frame.data, frame.size);
    AUTO_ARENA struct wire_arena arena = {0};
    struct envelope envelope;
    if (envelope_decode(&arena, frame, &envelope, NULL) < 0)
        return true;
    fuzz_assert_inert(envelope.text);
    fuzz_assert_inert(envelope.method);
    struct error error;
    if (envelope.kind == ENVELOPE_HELLO && hello_check_version(envelope.hello, "a", "b", &error) < 0)
        fuzz_assert_inert(error.text);
    return true;
}

static uint64_t hash_of_frames(struct wire_bytes input, size_t step)
{
    struct frame_reader reader = {0};
    uint64_t hash = 0;
    for (size_t done = 0; done < input.size; done += step) {
        struct wire_bytes part = {input.data + done, MIN(step, input.size - done)};
        if (frame_reader_feed(&reader, part, on_frame, &hash, NULL) < 0)
            break;
    }
    frame_reader_deinit(&reader);
    return hash;
}

/* However the bytes arrive, they are the same frames. */
static void run_frames(struct wire_bytes input)
{
    uint64_t whole = hash_of_frames(input, input.size), split = hash_of_frames(input, 1 + input.size % 13);
    assert(whole == split);
}

static void seed_frames(struct seeds *seeds)
{
    struct hello hello;
    hello_init(&hello);
    TEXT_COPY(hello.methods[0], METHOD_WATCH);
    hello.method_count = 1;
    byte_vec bytes = {0};
    for (enum envelope_kind kind = ENVELOPE_HELLO; kind <= ENVELOPE_REPLY; kind++)
        envelope_encode(
            &(struct envelope){kind, &hello, REFUSAL_VERSION, "no", 7, {(uint8_t *)"ab", 2}, "read"}, &bytes);
    seeds_take(seeds, &bytes);
}

static struct watch make_watch(void)
{
    struct watch watch = {.per_process = true};
    watch_add_selector(&watch, TARGET_NAME, "app", NULL);
    watch_add_selector(&watch, TARGET_TOP, "2", NULL);
    event_specs_parse(&watch.events, "task-clock,{cycles,instructions}", NULL);
    return watch;
}

static void run_watch(struct wire_bytes input)
{
    struct watch watch = {0}, again = {0};
    if (count_decode_watch(input, &watch, NULL) < 0)
        return;
    assert(watch.events.count <= WATCH_EVENTS_MAX && watch.selectors.count <= WATCH_TARGETS_MAX);
    byte_vec bytes = {0};
    count_encode_watch(&watch, &bytes);
    int result = count_decode_watch(wire_bytes_of(&bytes), &again, NULL);
    assert(result == 0 && watch_equal(&watch, &again));
    VEC_FREE(&bytes);
    watch_deinit(&watch);
    watch_deinit(&again);
}

static void seed_watch(struct seeds *seeds)
{
    struct watch watch = make_watch();
    watch_add_selector(&watch, TARGET_PID, "1,2", NULL);
    watch_add_selector(&watch, TARGET_MATCH, "a(b|c){2}", NULL);
    byte_vec bytes = {0};
    count_encode_watch(&watch, &bytes);
    seeds_take(seeds, &bytes);
    watch_deinit(&watch);
}

static void run_watch_reply(struct wire_bytes input)
{
    struct watch watch = make_watch();
    event_specs_parse(&watch.events, "sched:*", NULL);
    struct watch_reply reply = {0};
    if (count_decode_watch_reply(input, &watch, &reply, NULL) == 0)
        assert(reply.events.count == (reply.expanded.count ? reply.expanded.count : watch.events.count));
    VEC_EACH(event, &reply.events) {
        assert(event->status < EVENT_STATUS_COUNT && event->unit.scale >= 0);
        fuzz_assert_inert(event->detail);
        fuzz_assert_inert(event->unit.name);
    }
    VEC_EACH(event, &reply.expanded) {
        assert(event_specs_find(&watch.events, event->name) || text_after(event->name, "sched:"));
        fuzz_assert_inert(event->name);
    }
    watch_reply_deinit(&reply);
    watch_deinit(&watch);
}

static void seed_watch_reply(struct seeds *seeds)
{
    struct event_support events[5] = {{EVENT_NOT_SUPPORTED, true, true, .detail = "why"},
                                      {.unit = {0.5, "Joules"}}};
    struct watch_reply reply = {.events = {events, 5, 5}, .time_ns = 1000};
    event_specs_parse(&reply.expanded, "task-clock,cycles,instructions,sched:a,sched:b", NULL);
    byte_vec bytes = {0};
    count_encode_watch_reply(&reply, &bytes);
    seeds_take(seeds, &bytes);
    VEC_FREE(&reply.expanded);
}

static void draw_and_scrape(struct view *view, const struct metrics *metrics)
{
    struct canvas canvas = {0};
    canvas_reset(&canvas, 80, 6);
    view_take_key(view, VIEW_KEY_ENTER);
    draw_screen(view, &canvas);
    canvas_deinit(&canvas);

    struct exposition exposition = {.metrics = metrics, .health = &(struct health){0}, .started = true};
    char page[1 << 15];
    page[exposition_read(&exposition, page, sizeof page - 1)] = '\0';
    fuzz_assert_inert(page);
    exposition_deinit(&exposition);
}

static const struct watch *same_watch(void *watch, const struct vm_identity *vm)
{
    (void)vm;
    return watch;
}

/* Each piece is one tick's answer. An empty one is late, and after one that is refused comes a new epoch. */
static void run_readings(struct wire_bytes input)
{
    struct watch watch = make_watch();
    struct merge *merge = merge_create(true);
    struct metrics metrics = {.watch_for = same_watch, .context = &watch};
    struct view view;
    view_init(&view, NS_PER_SECOND);
    uint32_t epoch = 1, sampled = 0;
    struct wire_bytes piece;
    for (uint64_t tick = 0; tick < 5 && fuzz_next_piece(&input, &piece); tick++) {
        struct guest_reading reading = {0};
        struct vm_sample vm = {.vm = {.name = "web", .id = "1"}, .vpmu.status = VPMU_WORKING};
        if (piece.size && count_decode_reading(piece, &watch, &reading, NULL) < 0) {
            vm.agent = AGENT_LOST;
            epoch++;
        } else if (piece.size) {
            reading.first = sampled != epoch;
            reading.epoch = sampled = epoch;
            vm.guest = &reading;
        }
        struct sample sample = {.elapsed_ns = tick * NS_PER_SECOND, .vms = {&vm, 1, 1}};
        const struct snapshot *interval = merge_add(merge, &sample);
        metrics_take_sample(&metrics, &sample);
        metrics_take_interval(&metrics, interval);
        view_take_interval(&view, interval);
        guest_reading_deinit(&reading);
    }
    struct snapshot totals = {0};
    merge_totals(merge, &totals);
    if (sampled) {
        outputs_check(&view.interval);
        outputs_check(&totals);
        draw_and_scrape(&view, &metrics);
    }
    snapshot_deinit(&totals);
    view_deinit(&view);
    metrics_deinit(&metrics);
    merge_destroy(merge);
    watch_deinit(&watch);
}

static void seed_readings(struct seeds *seeds)
{
    static const uint64_t steps[] = {1, NS_PER_SECOND, QUANTITY_MAX / 2};
    for (size_t i = 0; i < ARRAY_COUNT(steps); i++) {
        byte_vec input = {0}, piece = {0};
        for (uint64_t tick = 0; tick < 3; tick++) {
            uint64_t all = tick * steps[i], half = all / 2;
            struct reading events[3] = {{EVENT_COUNTED, all, all, all, all, 0},
                                        {EVENT_COUNTED, half, all, half, all, half / 2},
                                        {EVENT_COUNTED, half, all, all, half, 0}};
            struct process_reading process = {
                .pid = 7, .start_ticks = 1, .name = "worker", .events = {events, 3, 3}};
            struct target_reading targets[2] = {{.by_process = {&process, 1, 1}},
                                                {.selector = 1, .name = "app"}};
            struct list_row rows[] = {
                {ROW_DEVICE, 1, "vda", .figures = {all, half, half, all, all, all, half, 0, 0, 8}},
                {ROW_GUEST_PROCESS, 9, "dd", .figures = {all, [ROW_FIRST_LEVEL] = half, all}}};
            const struct list list = {rows, 2, 2, true};
            struct guest_reading guest = {.time_ns = all, .targets = {targets, 2, 2}, .refault_bytes = half};
            for (size_t n = 0; n < GUEST_LIST_COUNT; n++)
                guest.lists[n] = list;
            targets[1].io_quotas = targets[1].memory_limits = list;
            for (struct target_reading *target = targets; target < targets + 2; target++) {
                target->processes = 1;
                target->threads = 4;
                target->running_ns = target->io_wait_ns = target->blocked_ns = target->read_bytes = all;
                target->watched_ns = target->cpu_ns = all;
                target->events = process.events;
            }
            count_encode_reading(&guest, &piece);
            fuzz_append_piece(&input, &piece);
        }
        seeds_take(seeds, &input);
    }
}

const struct fuzz_parser fuzz_parsers[] = {
    {run_frames, seed_frames},
    {run_watch, seed_watch},
    {run_watch_reply, seed_watch_reply},
    {run_readings, seed_readings},
    {0},
};
