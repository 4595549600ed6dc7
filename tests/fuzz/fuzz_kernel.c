/* What a kernel gives: a tracepoint's format, the records of a ring, lists of CPUs, and their times. */
#include "base/proc.h"
#include "base/scope.h"
#include "collect/exits/exit_format.h"
#include "count/times/busy.h"
#include "driver.h"
#include "perf/record.h"
#include "resources/statistics.h"
#include "system/container_files.h"

static void check_names(const struct exit_format *format, const trace_symbol_vec *symbols)
{
    VEC_EACH(symbol, symbols) {
        for (uint32_t kind = 0; kind < 3; kind++) {
            char name[EXIT_NAME_SIZE];
            exit_format_name(format, exit_key_of(kind, (uint32_t)symbol->value), name);
            assert(name[0]);
            fuzz_assert_inert(name);
        }
    }
}

static void run_format(struct wire_bytes input)
{
    struct exit_format format = {0};
    if (exit_format_parse(&format, input.data, input.size, NULL) < 0)
        return;
    exit_key key;
    char name[EXIT_NAME_SIZE];
    if (exit_format_key(&format, input.data, input.size, &key))
        exit_format_name(&format, key, name);
    check_names(&format, format.is_arm64 ? &format.traps : &format.vmx);
    check_names(&format, format.is_arm64 ? &format.exceptions : &format.svm);
    exit_format_deinit(&format);
}

static void seed_format(struct seeds *seeds)
{
    seeds_add_files(seeds, "tests/fixtures/exits/*.format");
}

static void assert_within(const void *part, size_t part_size, const void *whole, size_t size)
{
    size_t offset = (uintptr_t)part - (uintptr_t)whole;
    assert(part_size == 0 || (offset <= size && part_size <= size - offset));
}

/* Eight bytes of sample_type, whose top bit is sample_id_all, and then the record. */
static void run_record(struct wire_bytes input)
{
    uint64_t fields;
    if (input.size <= sizeof fields)
        return;
    memcpy(&fields, input.data, sizeof fields);
    struct perf_event_attr attr = {
        .sample_type = fields & PERF_RECORD_FIELDS, .sample_id_all = fields >> 63, .sample_regs_user = 3};
    size_t size = input.size - sizeof fields;
    AUTO_FREE void *bytes = memory_copy(input.data + sizeof fields, size);
    struct perf_record record;
    if (!perf_record_parse(&attr, bytes, size, &record))
        return;
    assert(record.sample.callchain_count <= size);
    assert_within(record.sample.callchain, record.sample.callchain_count * sizeof(uint64_t), bytes, size);
    assert_within(record.sample.raw, record.sample.raw_size, bytes, size);
    if (record.name)
        assert_within(record.name, strlen(record.name) + 1, bytes, size);
    assert_within(record.sample.registers, record.sample.registers ? 2 * sizeof(uint64_t) : 0, bytes, size);
    assert_within(record.sample.stack, record.sample.stack_size, bytes, size);

    byte_vec copy = {0};
    struct perf_record copied;
    perf_record_append(&copy, bytes, &record);
    assert(perf_record_parse(&attr, copy.items, copy.count, &copied));
    assert(copied.sample.stack_size == record.sample.stack_size);
    assert(!record.sample.stack_size ||
           !memcmp(copied.sample.stack, record.sample.stack, record.sample.stack_size));
    VEC_FREE(&copy);
}

static void seed_record(struct seeds *seeds)
{
    for (uint32_t type = 1; type < PERF_RECORD_MAX; type++) {
        struct {
            uint64_t fields;
            struct perf_event_header header;
            uint64_t words[20];
        } seed = {PERF_RECORD_FIELDS | UINT64_C(1) << 63, {type, 0, sizeof seed - sizeof seed.fields}, {0}};
        for (size_t i = 0; i < ARRAY_COUNT(seed.words); i++)
            seed.words[i] = 4;
        seeds_add(seeds, &seed, sizeof seed);
    }
    const uint64_t with_stack[] = {PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER,
                                   UINT64_C(64) << 48 | PERF_RECORD_SAMPLE,
                                   PERF_SAMPLE_REGS_ABI_64,
                                   1,
                                   2,
                                   16,
                                   3,
                                   4,
                                   5};
    seeds_add(seeds, with_stack, sizeof with_stack);
}

static void run_cpu_list(struct wire_bytes input)
{
    AUTO_FREE char *text = fuzz_text((struct wire_bytes){input.data, MIN(input.size, 64)});
    int_vec cpus = {0};
    if (proc_parse_cpu_list(text, &cpus))
        assert(cpus.count == 0 || cpus.items[cpus.count - 1] >= 0);
    VEC_FREE(&cpus);
}

static void seed_cpu_list(struct seeds *seeds)
{
    SEEDS_ADD_TEXT(seeds, "0-3,8,10-11\n");
}

static void run_cpu_times(struct wire_bytes input)
{
    AUTO_FREE char *text = fuzz_text(input);
    struct busy_sample sample = {0};
    if (busy_parse(text, 10000000, &sample))
        assert(sample.cpus > 0 && sample.cpus < input.size);
}

static void seed_cpu_times(struct seeds *seeds)
{
    SEEDS_ADD_TEXT(seeds, "cpu  9 0 4 700 3 0 1 2 0 0\ncpu0 9 0 4 700 3 0 1 2 0 0\nintr 5\n");
}

static void run_statistics(struct wire_bytes input)
{
    AUTO_FREE char *text = fuzz_text(input);
    struct list lists[] = {statistics_parse_disks(text), statistics_parse_interfaces(text), {0}};
    for (size_t i = 0; i < ARRAY_COUNT(lists); i++) {
        VEC_EACH(row, &lists[i]) {
            fuzz_assert_inert(row->name);
            for (size_t figure = 0; figure < ROW_FIGURES; figure++)
                assert(row->figures[figure] <= QUANTITY_MAX);
        }
    }
    lists[2] =
        statistics_take_disk_rises(&lists[0], statistics_parse_disks(text + strlen(text) / 2), 1 << 30);
    lists_release(lists, ARRAY_COUNT(lists));
    uint64_t found[] = {statistics_find(text, "wiops"), statistics_find_column(text, "Tcp:", "RetransSegs")};
    for (size_t i = 0; i < ARRAY_COUNT(found); i++)
        assert(found[i] == UNMEASURED || found[i] <= QUANTITY_MAX);
}

static void seed_statistics(struct seeds *seeds)
{
    SEEDS_ADD_TEXT(seeds, " 254 0 vda 9 0 72 4 3 1 24 60 1 64 64\n 254 0 vda 9 0 72 4 3 1 24 60 1 99 64\n");
    SEEDS_ADD_TEXT(seeds, "face |bytes\n  tap0:10 2 0 1 0 0 0 0 20 3 0 4 0 0 0 0\n");
    SEEDS_ADD_TEXT(seeds, "Tcp: MaxConn RetransSegs\nTcp: -1 7\n8:0 rbps=max wiops=30\n");
}

static void run_cgroup_name(struct wire_bytes input)
{
    AUTO_FREE char *text = fuzz_text(input);
    struct container_id id;
    /* An id becomes part of a path. */
    if (container_id_of_cgroup(text, &id))
        assert(strlen(id.text) >= 32 && !id.text[strspn(id.text, "0123456789abcdef-")]);
}

static void seed_cgroup_name(struct seeds *seeds)
{
    SEEDS_ADD_TEXT(seeds, "kubepods-burstable-pod0a1b2c3d_0000_4000_8000_00000000000a.slice");
    SEEDS_ADD_TEXT(seeds, "crio-0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef.scope");
}

const struct fuzz_parser fuzz_parsers[] = {
    {run_cgroup_name, seed_cgroup_name},
    {run_statistics, seed_statistics},
    {run_format, seed_format},
    {run_record, seed_record},
    {run_cpu_list, seed_cpu_list},
    {run_cpu_times, seed_cpu_times},
    {0},
};
