/* The methods other than counting, in both directions: facts, events, profiles, beacons and timelines. */
#include "analysis/doctor/checks.h"
#include "base/scope.h"
#include "base/text.h"
#include "collect/exits/join.h"
#include "driver.h"
#include "stacks/paging.h"
#include "verdicts.h"
#include "wire/devices_codec.h"
#include "wire/events_codec.h"
#include "wire/facts_codec.h"
#include "wire/profile_codec.h"
#include "wire/settings_codec.h"
#include "wire/timeline_codec.h"

static struct watch make_watch(void)
{
    struct watch watch = {0};
    watch_add_selector(&watch, TARGET_NAME, "app", NULL);
    watch_add_selector(&watch, TARGET_TOP, "2", NULL);
    event_specs_parse(&watch.events, "cycles", NULL);
    return watch;
}

/* Each is small, so every one of them is given the same bytes. */
static void run_small_messages(struct wire_bytes input)
{
    struct probe_request request = {0};
    bool flag;
    if (facts_decode_request(input, &request, &flag, NULL) == 0)
        assert(request.required_count <= FACTS_REQUIRED_MAX);
    struct watch watch = {0};
    struct profile_options options;
    if (profile_decode_start(input, &watch, &options, NULL) == 0)
        assert(options.frequency >= 1 && options.stack_size <= PROFILE_STACK_SIZE_MAX);
    watch_deinit(&watch);
    struct profile_setup setup = {0};
    if (profile_decode_started(input, &setup, NULL) == 0)
        fuzz_assert_inert(setup.event);
    profile_decode_fetch(input, &flag, NULL);
    timeline_decode_beacon_request(input, &(struct beacon_request){0}, NULL);
}

static void seed_small_messages(struct seeds *seeds)
{
    byte_vec bytes = {0};
    facts_encode_request(&(struct probe_request){2, {"cycles", "r01c4"}, true, false}, true, &bytes);
    seeds_take(seeds, &bytes);
    struct watch watch = make_watch();
    VEC_REMOVE(&watch.selectors, 1);
    profile_encode_start(&watch, &(struct profile_options){99, CALL_GRAPH_DWARF, 8192, .off_cpu = true},
                         &bytes);
    watch_deinit(&watch);
    seeds_take(seeds, &bytes);
    profile_encode_started(&(struct profile_setup){"cpu-clock", 99, .period_ns = 10101010}, &bytes);
    seeds_take(seeds, &bytes);
    timeline_encode_beacon_request(&(struct beacon_request){7, true}, &bytes);
    seeds_take(seeds, &bytes);
}

static void run_facts(struct wire_bytes input)
{
    AUTO_FREE struct facts *facts = NEW(struct facts);
    facts_init(facts, SCOPE_VM);
    struct probe_request request = {0};
    probe_request_default(&request);
    uint64_t age_ns;
    if (facts_decode_reply(input, &request, &facts->guest, &age_ns, NULL) == 0)
        verdicts_judge(facts);
}

static void seed_facts(struct seeds *seeds)
{
    AUTO_FREE struct facts *facts = NEW(struct facts);
    for (enum open_result open = OPEN_OK; open <= OPEN_ENOENT; open++) {
        verdicts_make_facts(facts, open);
        byte_vec bytes = {0};
        facts_encode_reply(&facts->guest, 1, &bytes);
        seeds_take(seeds, &bytes);
    }
}

static void run_pages(struct wire_bytes input)
{
    struct calltree_copy copy = {0};
    calltree_init(&copy.tree, 2);
    for (struct wire_bytes piece; fuzz_next_piece(&input, &piece);) {
        AUTO_ARENA struct wire_arena arena = {0};
        struct profile_page page = {0};
        if (profile_decode_page(&arena, piece, &page, NULL) == 0)
            calltree_apply_page(&copy, &page, page.weighted ? 0 : NS_PER_MS, NULL);
        VEC_EACH(note, &page.notes)
            fuzz_assert_inert(note->text);
        profile_page_deinit(&page);
    }
    const struct calltree *tree = &copy.tree;
    for (uint32_t i = (uint32_t)tree->roots; i < tree->nodes.count; i++) {
        assert(tree->nodes.items[i].parent < i && tree->nodes.items[i].name < tree->names.count);
        assert(tree->nodes.items[i].weight <= QUANTITY_MAX &&
               calltree_name_of(tree, i)->file < tree->names.count);
        fuzz_assert_inert(calltree_name_of(tree, i)->text);
    }
    calltree_copy_deinit(&copy);
}

static void seed_pages(struct seeds *seeds)
{
    struct calltree tree = {0};
    struct page_cursor cursor = {0};
    calltree_init(&tree, 2);
    const struct file_identity identity = {{4, "abcd"}, {4096, 8192, 100}};
    uint32_t file =
        calltree_intern(&tree, &(struct frame_name){"/bin/app", FRAME_FILE, .identity = &identity}, true);
    uint32_t node = calltree_child(&tree, 1, calltree_name(&tree, FRAME_PROCESS, "app", 0, true), true);
    byte_vec input = {0}, piece = {0};
    for (char name[] = "a"; name[0] <= 'c'; name[0]++) {
        struct frame_name address = {
            "", FRAME_USER, file, calltree_name(&tree, FRAME_USER, name, file, true), 8200, NULL};
        node = calltree_child(&tree, node, calltree_intern(&tree, &address, true), true);
        calltree_count(&tree, node, 3, 3000);
        struct profile_page page = {.weighted = true};
        calltree_take_page(&tree, &cursor, &page);
        profile_encode_page(&page, &piece);
        fuzz_append_piece(&input, &piece);
        profile_page_deinit(&page);
    }
    seeds_take(seeds, &input);
    page_cursor_deinit(&cursor);
    calltree_deinit(&tree);
}

static uint32_t cpu_of(void *context, uint32_t tid)
{
    (void)context;
    return tid;
}

static void fit_clock(struct wire_bytes piece, uint64_t host_ns, struct clock_fit *clock)
{
    struct beacon_reply reply = {0};
    if (timeline_decode_beacon_reply(piece, &reply, NULL) < 0)
        return;
    clock_fit_add(clock, clock_sample_of_round_trip(host_ns - 100, reply.time_ns, host_ns + 100));
    VEC_EACH(stamp, &reply.stamps)
        clock_fit_add(clock, clock_sample_of_beacon(stamp->before_ns, host_ns, stamp->after_ns));
    VEC_FREE(&reply.stamps);
}

/* Beacon replies and timelines in turn. Whatever they say, no more exits get an owner than there were. */
static void run_timelines(struct wire_bytes input)
{
    struct watch watch = make_watch();
    struct join join = {0};
    struct clock_fit clock = {0};
    struct exit_reason reason = {.name = "cpuid"};
    struct wire_bytes beacon, piece;
    for (uint64_t now_ns = NS_PER_MS; fuzz_next_piece(&input, &beacon) && fuzz_next_piece(&input, &piece);
         now_ns += NS_PER_MS) {
        for (uint32_t i = 8; i > 0; i--, reason.count++)
            join_add_exit(&join, &(struct single_exit){now_ns - i * 100000, i % 2, 0});
        join_cut(&join, now_ns);
        fit_clock(beacon, now_ns, &clock);
        struct timeline timeline = {0};
        if (timeline_decode(piece, &watch, &timeline, NULL) == 0 && clock.count > 0)
            join_place(&join, &(struct join_input){&timeline, &clock, cpu_of, NULL});
        timeline_deinit(&timeline);

        struct exits reading = {.total = reason.count, .reasons = {&reason, 1, 1}};
        const struct exits *exits = join_finish(&join, &reading, NULL);
        uint64_t placed = exits->idle + exits->other;
        VEC_EACH(target, &exits->by_target) {
            placed += exit_reasons_total(&target->reasons);
            fuzz_assert_inert(target->name);
        }
        assert(placed <= reason.count);
    }
    join_deinit(&join);
    watch_deinit(&watch);
}

static void seed_timelines(struct seeds *seeds)
{
    byte_vec input = {0}, piece = {0};
    for (uint64_t now_ns = NS_PER_MS; now_ns <= 2 * NS_PER_MS; now_ns += NS_PER_MS) {
        struct beacon_stamp stamp = {0, now_ns - 10, now_ns + 10};
        timeline_encode_beacon_reply(&(struct beacon_reply){now_ns, {&stamp, 1, 1}}, &piece);
        fuzz_append_piece(&input, &piece);
        struct timeline_target targets[] = {{0, ""}, {1, "busy"}};
        struct timeline_span spans[] = {{now_ns - 650000, OWNER_IDLE},
                                        {now_ns - 350000, OWNER_FIRST_TARGET},
                                        {now_ns, OWNER_FIRST_TARGET + 1}};
        struct timeline_cpu cpu = {0, now_ns - NS_PER_MS, {spans, 3, 3}};
        timeline_encode(&(struct timeline){{targets, 2, 2}, {&cpu, 1, 1}}, &piece);
        fuzz_append_piece(&input, &piece);
    }
    seeds_take(seeds, &input);
}

static void run_event_list(struct wire_bytes input)
{
    char pattern[EVENT_NAME_SIZE];
    if (events_decode_request(input, pattern, NULL) == 0)
        fuzz_assert_inert(pattern);
    struct event_list list = {0};
    events_decode_list(input, &list, NULL);
    VEC_EACH(event, &list.events) {
        assert(event->status < EVENT_STATUS_COUNT);
        fuzz_assert_inert(event->name);
        fuzz_assert_inert(event->kind);
        fuzz_assert_inert(event->description);
    }
    VEC_FREE(&list.events);
}

static void seed_event_list(struct seeds *seeds)
{
    struct listed_event event = {"cycles", "hardware", true, EVENT_SUSPECT, false, "CPU cycles"};
    byte_vec bytes = {0};
    events_encode_list(&(struct event_list){.events = {&event, 1, 1}}, &bytes);
    seeds_take(seeds, &bytes);
}

static void run_devices(struct wire_bytes input)
{
    device_range_vec ranges = {0};
    devices_decode(input, &ranges, NULL);
    VEC_EACH(range, &ranges)
        fuzz_assert_inert(range->name);
    VEC_FREE(&ranges);
}

static void seed_devices(struct seeds *seeds)
{
    struct device_range range = {ROW_PORT, 0x3f8, 0x3ff, "serial"};
    byte_vec bytes = {0};
    devices_encode(&(device_range_vec){&range, 1, 1}, &bytes);
    seeds_take(seeds, &bytes);
}

static void run_settings(struct wire_bytes input)
{
    struct guest_settings settings;
    struct check_result results[CHECK_COUNT];
    if (settings_decode(input, &settings, NULL) < 0)
        return;
    checks_run(&(struct inspection){.vm = &(struct vm_identity){0}, .guest = &settings}, results);
    for (enum check_id id = 0; id < CHECK_COUNT; id++)
        fuzz_assert_inert(results[id].text);
}

static void seed_settings(struct seeds *seeds)
{
    byte_vec bytes = {0};
    settings_encode(
        &(struct guest_settings){.is_virtual = true, .clocksource = "hpet", .emulated_nic = "e1000"}, &bytes);
    seeds_take(seeds, &bytes);
}

const struct fuzz_parser fuzz_parsers[] = {
    {run_settings, seed_settings}, {run_small_messages, seed_small_messages},
    {run_facts, seed_facts},       {run_event_list, seed_event_list},
    {run_pages, seed_pages},       {run_timelines, seed_timelines},
    {run_devices, seed_devices},   {0},
};
