/* What people type: event names, patterns, addresses, times, and the settings file. */
#include "base/parse.h"
#include "base/scope.h"
#include "base/text.h"
#include "cmd/measure_flags.h"
#include "cmd/serve/config.h"
#include "driver.h"
#include "pattern/pattern.h"
#include "perf/event.h"
#include "store/replay.h"

/*
 * An unknown name is held against thousands of known ones, which would take nearly all of the time. So the
 * linker sends those calls here, and one name is enough.
 */
void __real_text_nearest_offer(struct text_nearest *nearest, const char *choice);
void __wrap_text_nearest_offer(struct text_nearest *nearest, const char *choice);
void __wrap_perf_tracepoint_offer(struct text_nearest *nearest);

void __wrap_text_nearest_offer(struct text_nearest *nearest, const char *choice)
{
    if (!nearest->best[0])
        __real_text_nearest_offer(nearest, choice);
}

void __wrap_perf_tracepoint_offer(struct text_nearest *nearest)
{
    (void)nearest;
}

static void run_events(struct wire_bytes input)
{
    AUTO_FREE char *text = fuzz_text(input);
    event_spec_vec events = {0};
    if (event_specs_parse(&events, text, NULL) == 0) {
        VEC_EACH(event, &events) {
            struct perf_encoding encoding;
            struct error error;
            if (perf_encode(event->name, &encoding, &error) == 0)
                assert(encoding.count >= 1 && encoding.count <= PERF_ENCODING_MAX);
            else
                fuzz_assert_inert(error.text);
        }
    }
    VEC_FREE(&events);
}

static void seed_events(struct seeds *seeds)
{
    SEEDS_ADD_TEXT(seeds, "{cycles,instructions}:uD,r01c4:kpp");
    SEEDS_ADD_TEXT(seeds, "L1-dcache-load-misses,PERF_COUNT_SW_CPU_CLOCK");
    SEEDS_ADD_TEXT(seeds, "software/config=2,name=x/u,msr/event=0x4/,msr/tsc/");
    SEEDS_ADD_TEXT(seeds, "sched:sched_switch,perf::BRANCHES:u=1");
    SEEDS_ADD_TEXT(seeds, "g{faults/name='a,b',period=1/u,l1d-miss},mem:0x10/8:rw,1:2,user_time");
}

/* What it accepts must compile and run within the fuzzer's limits on time and memory. */
static void run_pattern(struct wire_bytes input)
{
    AUTO_FREE char *text = fuzz_text(input);
    regex_t pattern;
    if (pattern_compile(&pattern, text, NULL) < 0)
        return;
    int result =
        regexec(&pattern, "/usr/bin/java -Xmx4g aaaaaaaaaaaaaaaaaaaaaaaa bbbb -jar app.jar", 0, NULL, 0);
    assert(result == 0 || result == REG_NOMATCH);
    regfree(&pattern);
}

static void seed_pattern(struct seeds *seeds)
{
    SEEDS_ADD_TEXT(seeds, "^(java|[[:alpha:]/]+){1,3} .*\\bapp\\.jar?$");
}

static void run_word(struct wire_bytes input)
{
    AUTO_FREE char *text = fuzz_text(input);
    struct address address, again;
    char formatted[ADDRESS_TEXT_SIZE];
    if (address_parse_remote(text, &address, NULL) == 0) {
        assert(address.kind != ADDRESS_VSOCK || address.cid >= ADDRESS_FIRST_GUEST_CID);
        int result = address_parse_remote(address_format(&address, formatted), &again, NULL);
        assert(result == 0 && again.kind == address.kind && again.cid == address.cid &&
               again.port == address.port && text_equal(again.path, address.path));
    }
    address_parse_listen(text, &address, NULL);
    struct endpoint listener;
    endpoint_parse(text, &listener, NULL);
    uint64_t ns;
    if (parse_duration(text, &ns, NULL) == 0)
        assert(ns <= QUANTITY_MAX);
    struct moment moment;
    if (moment_parse(text, &moment, NULL) < 0)
        return;
    assert((moment.kind == MOMENT_AFTER_START) == (text[0] == '+'));
    moment = moment_resolve(moment, (struct moment_bounds){UINT64_C(1) << 60, UINT64_C(1) << 61, 1000});
    assert(moment.kind == MOMENT_ABSOLUTE || moment.kind == MOMENT_AFTER_START);
}

static void seed_word(struct seeds *seeds)
{
    static const char *const words[] = {"vsock:42:817",
                                        "hybrid:/run/v:52",
                                        "unix:/a",
                                        "[::1]:9817",
                                        "1.5m",
                                        "+90s",
                                        "2026-12-25T09:00:01.5+01:00",
                                        "-2h",
                                        "03:00",
                                        "2026-12-30 03:00:10"};
    for (size_t i = 0; i < ARRAY_COUNT(words); i++)
        seeds_add(seeds, words[i], strlen(words[i]));
}

static void run_config(struct wire_bytes input)
{
    struct config config = {0};
    struct error error;
    if (config_parse(&config, "f", (const char *)input.data, input.size, &(event_spec_vec){0}, &error) < 0) {
        assert(text_after(error.text, "f:"));
        fuzz_assert_inert(error.text);
    }
    config_watch_for(&config, &(struct vm_identity){.name = "web1", .id = "1", .pid = 2});
    config_deinit(&config);
}

static void seed_config(struct seeds *seeds)
{
    SEEDS_ADD_TEXT(seeds,
                   "\xef\xbb\xbf[serve]\r\nlisten = :1\r\ninterval: 2 s\r\nexits=off\nagent = a=unix:/b\n"
                   "host_events = none\n");
    SEEDS_ADD_TEXT(seeds,
                   "[vm \"w[0-9]*\"] ; c\n name = a, 'b c' # d\nunit = e\nas = f\nevents = cs, faults\n"
                   "[VM id:1]\ncgroup = /g\nmatch = h(i|j)\ninherit = no\n[vm *]\nall = yes\n");
}

const struct fuzz_parser fuzz_parsers[] = {
    {run_events, seed_events},
    {run_pattern, seed_pattern},
    {run_word, seed_word},
    {run_config, seed_config},
    {0},
};
