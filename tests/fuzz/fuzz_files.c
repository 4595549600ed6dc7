/* Files that come from elsewhere: saved facts, a recording's samples, and the symbols of a guest. */
#include <sys/auxv.h>
#include <sys/mman.h>

#include "analysis/merge.h"
#include "base/clock.h"
#include "base/file.h"
#include "outputs.h"
#include "store/sample_sections.h"
#include "symbols/elf_file.h"
#include "symbols/jit_map.h"
#include "symbols/kallsyms.h"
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
        struct event_spec event = {"cycles", 0};
        struct process_reading process = {7, 1, "worker", {&reading, 1, 1}};
        struct target_reading target = {
            .name = "app", .watched_ns = ns, .events = process.events, .by_process = {&process, 1, 1}};
        struct guest_reading guest = {ns, {&target, 1, 1}, 1, tick == 0, true, {&event, 1, 1}};
        struct host_event_reading host_event = {"cycles", reading, reading};
        struct vcpu_times times = {0, ns / 2, ns / 4};
        struct host_reading host = {ns / 2, ns / 4, 0, UNMEASURED, {&host_event, 1, 1}, {&times, 1, 1}};
        struct exit_reason reason = {"cpuid", tick, tick * 500, histogram};
        struct exit_reason share = {"cpuid", tick, UNMEASURED, NULL};
        struct target_exits owner = {"app", {&share, 1, 1}};
        struct exits exits = {
            .total = tick, .reasons = {&reason, 1, 1}, .attributed = true, .by_target = {&owner, 1, 1}};
        struct vm_sample vm = {
            {"web", "1", "", "kvm", 9, 1}, .guest = &guest, .host = &host, .exits = &exits};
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

static void look_up(const struct symbol_table *table)
{
    VEC_EACH(symbol, &table->symbols) {
        const char *name = symbol_table_find(table, symbol->start);
        assert(!name || !strchr(name, '\n'));
    }
}

static void run_symbols(struct wire_bytes input)
{
    AUTO_FREE char *text = fuzz_text(input);
    struct symbol_table table = {0};
    kallsyms_parse(&table, text);
    look_up(&table);
    symbol_table_deinit(&table);

    /* A JIT compiler's map grows between two readings. */
    AUTO_CLOSE int fd = memfd_create("map", 0);
    struct jit_map map = {0};
    for (size_t half = input.size / 2, done = 0; half > 0 && done < input.size; done += half) {
        ssize_t written = pwrite(fd, input.data + done, MIN(half, input.size - done), (off_t)done);
        assert(written > 0);
        jit_map_update(&map, fd);
    }
    look_up(&map.table);
    jit_map_deinit(&map);
}

static void seed_symbols(struct seeds *seeds)
{
    SEEDS_ADD_TEXT(seeds,
                   "ffffffff81000000 T _text\nffffffff81000000 t start\nffffffffc0001000 t read\t[ext4]\n");
    SEEDS_ADD_TEXT(seeds, "7f0000001000 40 Function:main a.js:1\n0x7f0000001020 0x100 int Main.run()\n");
}

static void run_elf(struct wire_bytes input)
{
    /* libelf wants the bytes aligned, as a mapped file's are. */
    AUTO_FREE char *bytes = fuzz_text(input);
    struct elf_file file;
    if (elf_file_init(&file, bytes, input.size))
        elf_file_add_debug(&file, bytes, input.size);
    for (uint64_t asked = 0; asked < input.size; asked += 61) {
        uint64_t offset = asked;
        const char *name = elf_file_find(&file, &offset);
        assert(name ? name[0] && offset == asked : offset <= asked);
    }
    elf_file_deinit(&file);
}

/* The vDSO is a whole ELF file, and a small one. Its section headers come last. */
static void seed_elf(struct seeds *seeds)
{
    const Elf64_Ehdr *vdso =
        (const Elf64_Ehdr *)getauxval(AT_SYSINFO_EHDR); /* NOLINT(performance-no-int-to-ptr) */
    assert(vdso);
    seeds_add(seeds, vdso, vdso->e_shoff + (size_t)vdso->e_shnum * vdso->e_shentsize);
}

const struct fuzz_parser fuzz_parsers[] = {
    {run_facts, seed_facts},
    {run_samples, seed_samples},
    {run_symbols, seed_symbols},
    {run_elf, seed_elf},
    {0},
};
