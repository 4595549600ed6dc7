#include "driver.h"

#include <glob.h>
#include <limits.h>
#include <locale.h>
#include <wctype.h>

#include "base/file.h"
#include "base/scope.h"
#include "base/text.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

struct seeds {
    const char *folder;
    uint8_t parser;
    unsigned count;
};

void seeds_add(struct seeds *seeds, const void *data, size_t size)
{
    char path[PATH_MAX];
    TEXT_FORMAT(path, "%s/seed-%u", seeds->folder, seeds->count++);
    AUTO_FCLOSE FILE *file = fopen(path, "w");
    assert(file);
    fputc(seeds->parser, file);
    if (size)
        fwrite(data, 1, size, file);
}

void seeds_take(struct seeds *seeds, byte_vec *bytes)
{
    seeds_add(seeds, bytes->items, bytes->count);
    VEC_FREE(bytes);
}

void seeds_add_files(struct seeds *seeds, const char *pattern)
{
    char whole[PATH_MAX];
    TEXT_FORMAT(whole, "%s/%s", SOURCE, pattern);
    glob_t paths;
    int result = glob(whole, 0, NULL, &paths);
    assert(result == 0);
    for (size_t i = 0; i < paths.gl_pathc; i++) {
        byte_vec bytes = {0};
        result = file_read_all(&bytes, 1 << 20, "%s", paths.gl_pathv[i]);
        assert(result == 0);
        seeds_take(seeds, &bytes);
    }
    globfree(&paths);
}

char *fuzz_text(struct wire_bytes input)
{
    return memcpy(memory_allocate(input.size + 1, 1), input.data, input.size);
}

bool fuzz_next_piece(struct wire_bytes *input, struct wire_bytes *piece)
{
    if (input->size < 2)
        return false;
    *piece =
        (struct wire_bytes){input->data + 2, MIN(input->data[0] + 256U * input->data[1], input->size - 2)};
    *input = (struct wire_bytes){piece->data + piece->size, input->size - 2 - piece->size};
    return true;
}

void fuzz_append_piece(byte_vec *input, byte_vec *piece)
{
    VEC_PUSH(input, (uint8_t)piece->count);
    VEC_PUSH(input, (uint8_t)(piece->count >> 8));
    byte_vec_append(input, piece->items, piece->count);
    VEC_FREE(piece);
}

/* By the C library's idea of both, which is not the product's code. */
__attribute__((no_sanitize("coverage"))) void fuzz_assert_inert(const char *text)
{
    for (size_t left = strlen(text); left > 0;) {
        wchar_t character = (unsigned char)*text;
        int length = character >= ' ' && character <= '~' ? 1 : mbtowc(&character, text, left);
        assert(length > 0);
        assert(!iswcntrl((wint_t)character) || character == '\n' || character == '\t');
        text += length;
        left -= (size_t)length;
    }
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    setlocale(LC_CTYPE, "C.UTF-8");
    struct seeds seeds = {.folder = getenv("VMPERF_FUZZ_SEEDS")};
    for (; seeds.folder && fuzz_parsers[seeds.parser].run; seeds.parser++)
        fuzz_parsers[seeds.parser].seed(&seeds);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    size_t count = 1;
    while (fuzz_parsers[count].run)
        count++;
    if (size > 0)
        fuzz_parsers[data[0] % count].run((struct wire_bytes){data + 1, size - 1});
    return 0;
}
