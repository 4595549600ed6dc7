/* The unprivileged side of parser.h. */
#pragma once

#include "parser/parser.h"

/* It comes with two descriptors: what to read, and the socket for the reply, which is a struct parsed. */
struct parse_request {
    enum parse_kind kind;
    struct parsed parsed;
};

/* Confines this process, reports that on the channel, and forks a child for each request until it closes. */
int sandboxed_serve(int channel);
