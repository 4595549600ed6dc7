#include "symbols/go_table.h"

#include "base/text.h"

enum {
    SEARCHED_SIZE_MAX = 256 << 20,
    VALUE_STEPS_MAX = 1 << 14,
    /* Offsets in the record of a function. */
    FUNCTION_NAME = 4,
    FUNCTION_FRAME_SIZES = 16,
};

/* The runtime's pcHeader. */
struct go_header {
    uint32_t magic;
    uint16_t zero;
    uint8_t instruction_size, pointer_size;
    uint64_t function_count, file_count, text;
    uint64_t names, units, files, values, functions;
};

bool go_table_parse(struct go_table *table, const uint8_t *bytes, size_t size, uint64_t text)
{
    const uint32_t go_1_18 = 0xfffffff0, go_1_20 = 0xfffffff1;
    struct go_header header;
    if (size < sizeof header)
        return false;
    memcpy(&header, bytes, sizeof header);
    if ((header.magic != go_1_18 && header.magic != go_1_20) || header.zero || header.pointer_size != 8 ||
        header.names >= size || header.values >= size || header.functions >= size ||
        header.function_count >= (size - header.functions) / 8)
        return false;
    *table = (struct go_table){.bytes = bytes,
                               .size = size,
                               .text = header.text ? header.text : text,
                               .function_count = header.function_count,
                               .names = header.names,
                               .values = header.values,
                               .functions = header.functions,
                               .instruction_size = header.instruction_size};
    return true;
}

void go_table_init(struct go_table *table, const struct elf_image *image)
{
    static const char *const names[] = {".gopclntab", ".data.rel.ro.gopclntab", ".data.rel.ro"};
    *table = (struct go_table){0};
    bool is_go = elf_image_section(image, ".go.buildinfo").bytes || elf_image_section(image, names[0]).bytes;
    if (!image->is_native || !is_go)
        return;
    uint64_t text = elf_image_section(image, ".text").header.sh_addr;
    /* The C linker merges the table of a position-independent program into another section. */
    for (size_t i = 0; i < ARRAY_COUNT(names); i++) {
        struct elf_section section = elf_image_section(image, names[i]);
        for (size_t at = 0; at < MIN(section.size, (size_t)SEARCHED_SIZE_MAX); at += 8)
            if (go_table_parse(table, section.bytes + at, section.size - at, text))
                return;
    }
}

/* 0 outside the table. */
static uint32_t word_at(const struct go_table *table, uint64_t offset)
{
    uint32_t word = 0;
    if (offset < table->size && table->size - offset >= sizeof word)
        memcpy(&word, table->bytes + offset, sizeof word);
    return word;
}

static uint32_t take_varint(const struct go_table *table, uint64_t *offset)
{
    uint32_t value = 0;
    for (unsigned shift = 0; shift < 32 && *offset < table->size; shift += 7) {
        uint8_t byte = table->bytes[(*offset)++];
        value |= (uint32_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            break;
    }
    return value;
}

/* The sizes are pairs: the change from the previous size, in zigzag form, and how many instructions have it.
 */
static bool has_frame_at(const struct go_table *table, uint32_t sizes, uint64_t into_function)
{
    uint64_t offset = table->values + sizes, end = 0;
    uint32_t size = UINT32_MAX;
    for (int step = 0; sizes && step < VALUE_STEPS_MAX; step++) {
        uint32_t change = take_varint(table, &offset);
        if (!change)
            break;
        size += change & 1 ? ~(change >> 1) : change >> 1;
        end += (uint64_t)take_varint(table, &offset) * table->instruction_size;
        if (into_function < end)
            return size != 0;
    }
    return true;
}

/* A goroutine or a thread starts in these, and the scheduler in mcall. */
static bool is_outermost(const char *name)
{
    static const char *const names[] = {"runtime.goexit", "runtime.mstart", "runtime.rt0_go",
                                        "runtime.mcall"};
    return text_find(names, ARRAY_COUNT(names), name) >= 0;
}

/* The index has a pair for each function, its start and the offset of its record, and then the end of the
 * code. */
bool go_table_find(const struct go_table *table, uint64_t address, struct go_function *function)
{
    uint64_t into = address - table->text, after = 0;
    if (into >= word_at(table, table->functions + table->function_count * 8))
        return false;
    for (uint64_t end = table->function_count; after < end;) {
        uint64_t middle = after + (end - after) / 2;
        if (word_at(table, table->functions + middle * 8) <= into)
            after = middle + 1;
        else
            end = middle;
    }
    if (!after)
        return false;
    uint64_t pair = table->functions + (after - 1) * 8, record = table->functions + word_at(table, pair + 4);
    uint64_t name = table->names + word_at(table, record + FUNCTION_NAME);
    if (name >= table->size || !memchr(table->bytes + name, '\0', table->size - name))
        return false;
    function->name = (const char *)table->bytes + name;
    function->has_frame =
        has_frame_at(table, word_at(table, record + FUNCTION_FRAME_SIZES), into - word_at(table, pair));
    function->is_outermost = is_outermost(function->name);
    return true;
}
