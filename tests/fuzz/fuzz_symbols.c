/* What a guest's users can give the symbolizer to parse, and the unwinder to follow. */
#include <dwarf.h>
#include <lzma.h>
#include <sanitizer/asan_interface.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#include "base/file.h"
#include "base/scope.h"
#include "driver.h"
#include "profile/unwind/unwinder.h"
#include "support/symbol_files.h"
#include "symbols/arm64_frame.h"
#include "symbols/cfi_expression.h"
#include "symbols/elf_file.h"
#include "symbols/jit_map.h"
#include "symbols/jitdump.h"
#include "symbols/kallsyms.h"
#include "symbols/mini_debug_info.h"
#include "symbols/protocol.h"

/*
 * libdw sizes a table by the highest register number that a file names. The symbolizer's memory is capped, so
 * a large allocation fails here as it does there.
 */
const char *__asan_default_options(void) /* NOLINT(bugprone-reserved-identifier) */
{
    return "allocator_may_return_null=1:max_allocation_size_mb=63";
}

static void look_up(const struct symbol_table *table)
{
    VEC_EACH(symbol, &table->symbols) {
        const char *name = symbol_table_find(table, symbol->start);
        assert(!name || name[0]);
    }
}

static void run_kallsyms(struct wire_bytes input)
{
    AUTO_FREE char *text = fuzz_text(input);
    struct symbol_table table = {0};
    kallsyms_parse(&table, text);
    VEC_EACH(symbol, &table.symbols) {
        const char *name = symbol_table_find(&table, symbol->start);
        assert(!name || !strchr(name, '\n'));
    }
    symbol_table_deinit(&table);
}

static void seed_kallsyms(struct seeds *seeds)
{
    SEEDS_ADD_TEXT(seeds,
                   "ffffffff81000000 T _text\nffffffff81000000 t start\nffffffffc0001000 t read\t[ext4]\n");
}

/* A JIT compiler's file grows between two readings. */
static void run_jit_files(struct wire_bytes input)
{
    AUTO_CLOSE int fd = memfd_create("jit", 0);
    struct jit_map map = {0};
    struct jitdump dump = {0};
    for (size_t half = input.size / 2, done = 0; half > 0 && done < input.size; done += half) {
        ssize_t written = pwrite(fd, input.data + done, MIN(half, input.size - done), (off_t)done);
        assert(written > 0);
        jit_map_update(&map, fd);
        jitdump_update(&dump, fd);
    }
    look_up(&map.table);
    look_up(&dump.table);
    jit_map_deinit(&map);
    jitdump_deinit(&dump);
}

static void seed_jit_files(struct seeds *seeds)
{
    SEEDS_ADD_TEXT(seeds, "7f0000001000 40 Function:main a.js:1\n0x7f0000001020 0x100 int Main.run()\n");
    byte_vec dump = {0};
    jitdump_write_header(&dump);
    jitdump_write_load(&dump, 1, 0x1000, 16, "JS:main");
    jitdump_write_move(&dump, 1, 0x2000, 16);
    seeds_take(seeds, &dump);
}

/* The agent must accept every rule that the child makes. */
static void assert_is_accepted(const struct unwind_rule *rule)
{
    byte_vec reply = {0};
    struct symbol_result result = {"", .rule = *rule};
    child_reply_append_symbol(&reply, &result);
    assert(child_reply_parse_symbols(reply.items, reply.count, &result, 1));
    VEC_FREE(&reply);
}

static void run_elf(struct wire_bytes input)
{
    /* libelf wants the bytes aligned, as a mapped file's are. */
    AUTO_FREE char *bytes = fuzz_text(input);
    struct elf_file file;
    if (elf_file_init(&file, bytes, input.size))
        elf_file_add_debug(&file, bytes, input.size);
    for (uint64_t offset = 0; offset < input.size; offset += 61) {
        struct elf_location location;
        struct unwind_rule rule;
        elf_file_find(&file, offset, &location);
        assert(location.name[0] ? location.function_offset == offset : location.function_offset <= offset);
        elf_file_unwind(&file, location.address, &rule);
        assert_is_accepted(&rule);
        char inlined[INLINED_NAMES_SIZE];
        elf_file_find_inlined(&file, location.address, 1 << 20, inlined);
        assert(!inlined[0] || text_ends_with(inlined, "\n"));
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
    byte_vec library = {0};
    int result = file_read_all(&library, 1 << 20, "%s", SEED_LIBRARY);
    assert(result == 0);
    seeds_take(seeds, &library);
}

static void run_go_table(struct wire_bytes input)
{
    struct go_table table;
    struct go_function function;
    if (!go_table_parse(&table, input.data, input.size, 0x1000))
        return;
    for (uint64_t into = 0; into < 256; into += 7)
        if (go_table_find(&table, table.text + into, &function))
            assert(strlen(function.name) < input.size);
}

static void seed_go_table(struct seeds *seeds)
{
    byte_vec table = {0};
    go_write_table(&table);
    seeds_take(seeds, &table);
}

static void run_mini_debug_info(struct wire_bytes input)
{
    byte_vec unpacked = {0};
    if (mini_debug_info_unpack(input.data, input.size, &unpacked))
        assert(unpacked.count <= (1 << 20) + 64 * input.size);
    VEC_FREE(&unpacked);
}

static void seed_mini_debug_info(struct seeds *seeds)
{
    uint8_t plain[512] = "\177ELF", packed[512];
    size_t size = 0;
    lzma_ret result =
        lzma_easy_buffer_encode(0, LZMA_CHECK_NONE, NULL, plain, sizeof plain, packed, &size, sizeof packed);
    assert(result == LZMA_OK);
    seeds_add(seeds, packed, size);
}

/* Each operation is three bytes: its code and two signed operands. */
static void run_expression(struct wire_bytes input)
{
    Dwarf_Op operations[64];
    size_t count = MIN(input.size / 3, ARRAY_COUNT(operations));
    for (size_t i = 0; i < count; i++) {
        const int8_t *bytes = (const int8_t *)input.data + 3 * i;
        operations[i] = (Dwarf_Op){(uint8_t)bytes[0], (Dwarf_Word)bytes[1], (Dwarf_Word)bytes[2], 0};
    }
    struct unwind_value value;
    if (cfi_expression_reduce(operations, count, input.size % 3 == 1, 0x100b, &value))
        assert(value.base <= UNWIND_CFA);
}

static void seed_expression(struct seeds *seeds)
{
    const uint8_t plt[][3] = {{DW_OP_breg7, 8}, {DW_OP_breg16}, {DW_OP_lit15}, {DW_OP_and}, {DW_OP_lit11},
                              {DW_OP_ge},       {DW_OP_lit3},   {DW_OP_shl},   {DW_OP_plus}};
    seeds_add(seeds, plt, sizeof plt);
}

static void run_arm64_code(struct wire_bytes input)
{
    struct arm64_frame frame;
    if (arm64_frame_find(input.data, input.size / 4, &(size_t){0}, 1, input.size / 4 - 1, &frame))
        assert(frame.sp >= 0);
}

static void seed_arm64_code(struct seeds *seeds)
{
    const uint32_t code[] = {0xb40000a0, 0xa9bd7bfd, 0xd14007ff, 0x94000002,
                             0xa8c37bfd, 0xf81f0ffe, 0xd65f03c0};
    seeds_add(seeds, code, sizeof code);
}

enum {
    RULES = 4,
    FRAMES_MAX = 256,
};

struct walk_input {
    struct symbol_result results[RULES];
    size_t frames;
};

static struct unwind_code rule_of(void *context, uint64_t address, enum visit_purpose purpose)
{
    struct walk_input *walk = context;
    walk->frames += purpose != VISIT_TRIAL;
    return (struct unwind_code){walk->frames < FRAMES_MAX ? &walk->results[address % RULES].rule : NULL,
                                address >> 2 & 1, address % 64 == 0};
}

/* Rules from a child that was taken over, and a stack of any content. Its start is also the registers. */
static void run_unwinder(struct wire_bytes input)
{
    struct walk_input walk = {0};
    struct wire_bytes reply;
    uint64_t registers[UNWIND_REGISTERS];
    if (!fuzz_next_piece(&input, &reply) || input.size < sizeof registers ||
        !child_reply_parse_symbols(reply.data, reply.size, walk.results, RULES))
        return;
    memcpy(registers, input.data, sizeof registers);
    struct user_stack stack = {registers, 8, registers, registers[UNWIND_SP], input.data, input.size};
    unwind_stack(&stack, input.size % 2, rule_of, &walk);
    assert(walk.frames >= 1 && walk.frames <= FRAMES_MAX);
}

static void seed_unwinder(struct seeds *seeds)
{
    const struct unwind_rule rules[RULES] = {
        unwind_rule_at_entry(), {.method = UNWIND_NO_DATA}, {.method = UNWIND_GO}, {.method = UNWIND_PYTHON}};
    byte_vec input = {0}, reply = {0};
    for (size_t i = 0; i < RULES; i++)
        child_reply_append_symbol(&reply, &(struct symbol_result){"", .rule = rules[i]});
    fuzz_append_piece(&input, &reply);
    for (uint64_t word = 0; word < 64; word++)
        byte_vec_append(&input, &(uint64_t){word == UNWIND_SP ? 0 : 8 * word + 16 + word % 3}, sizeof word);
    seeds_take(seeds, &input);
}

const struct fuzz_parser fuzz_parsers[] = {
    {run_kallsyms, seed_kallsyms},
    {run_jit_files, seed_jit_files},
    {run_elf, seed_elf},
    {run_go_table, seed_go_table},
    {run_mini_debug_info, seed_mini_debug_info},
    {run_expression, seed_expression},
    {run_arm64_code, seed_arm64_code},
    {run_unwinder, seed_unwinder},
    {0},
};
