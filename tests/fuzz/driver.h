/* What the fuzzers share. Each lists its parsers, and an input's first byte chooses among them. */
#pragma once

#include <assert.h>

#include "wire/wire.h"

struct seeds;

struct fuzz_parser {
    void (*run)(struct wire_bytes input);
    void (*seed)(struct seeds *seeds);
};

/* Each fuzz_NAME.c defines it. All zeroes ends it. */
extern const struct fuzz_parser fuzz_parsers[];

void seeds_add(struct seeds *seeds, const void *data, size_t size);
/* A literal or an array of characters, with any zero bytes in it. */
#define SEEDS_ADD_TEXT(seeds, text) seeds_add(seeds, text, sizeof(text) - 1)
/* Frees the bytes. */
void seeds_take(struct seeds *seeds, byte_vec *bytes);
/* Each file of the repository that a glob matches. There must be one. */
void seeds_add_files(struct seeds *seeds, const char *pattern);

/* A terminated copy with no room to spare. Free it. */
char *fuzz_text(struct wire_bytes input);

/* For an input of several messages: each has a length of two bytes. Appending empties `piece`. */
bool fuzz_next_piece(struct wire_bytes *input, struct wire_bytes *piece);
void fuzz_append_piece(byte_vec *input, byte_vec *piece);

/* Aborts unless the text is UTF-8, with no control character but newlines and tabs. */
void fuzz_assert_inert(const char *text);
