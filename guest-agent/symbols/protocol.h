/* What the symbolizer and its child say to each other, in packets on the child's standard input. */
#pragma once

#include "symbols/symbolizer.h"

/* The child's first packet is a `struct error` with an empty text if it is in its sandbox. */

enum child_verb {
    CHILD_LOAD,  /* with a descriptor; the reply is a struct source_facts */
    CHILD_DEBUG, /* with a descriptor; the same reply */
    CHILD_FIND,  /* the reply has for each address 8 bytes of address, then a terminated name */
};

struct child_request {
    enum child_verb verb;
    uint32_t source;
    enum source_kind kind;
    uint32_t count;
    uint64_t addresses[SYMBOLIZER_BATCH];
};

enum {
    CHILD_REPLY_MAX = SYMBOLIZER_BATCH * (sizeof(uint64_t) + SYMBOL_NAME_SIZE)
};

/* The child is not trusted: each is false for a reply that is not of its kind. Names point into the reply. */
bool child_reply_parse_facts(const uint8_t *reply, size_t size, struct source_facts *facts);
bool child_reply_parse_answers(const uint8_t *reply, size_t size, struct symbol_answer *answers,
                               size_t count);
