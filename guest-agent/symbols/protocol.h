/* The protocol between the symbolizer and its child: packets on the child's standard input. */
#pragma once

#include "base/vec.h"
#include "symbols/symbolizer.h"

/* The child's first packet is a `struct error`, whose text is empty if it has entered its sandbox. */

enum child_operation {
    CHILD_LOAD,  /* with a descriptor; the reply is a struct dso_info */
    CHILD_DEBUG, /* with a descriptor; the same reply */
    CHILD_FIND,  /* the reply has a result for each address */
};

struct child_request {
    enum child_operation operation;
    uint32_t dso_id;
    enum dso_kind kind;
    struct symbol_details details;
    uint32_t count;
    uint64_t addresses[SYMBOLIZER_BATCH];
};

enum {
    CHILD_OUT_OF_MEMORY = 3, /* an exit status */
    CHILD_REPLY_MAX =
        SYMBOLIZER_BATCH * (sizeof(struct symbol_result) + SYMBOL_NAME_SIZE + INLINED_NAMES_SIZE)
};

void child_reply_append_symbol(byte_vec *reply, const struct symbol_result *result);

/* The child is not trusted: these return false for a malformed reply. Names point into the reply. */
bool child_reply_parse_dso_info(const uint8_t *reply, size_t size, struct dso_info *info);
bool child_reply_parse_symbols(const uint8_t *reply, size_t size, struct symbol_result *results,
                               size_t count);
