/* Tells the user how to get the names of functions that a language's runtime does not reveal by default. */
#pragma once

#include "base/notices.h"
#include "profile/aggregate/batch.h"
#include "stacks/calltree.h"

enum jit_runtime {
    RUNTIME_UNKNOWN,
    RUNTIME_JVM,
    RUNTIME_NODE,
    RUNTIME_DOTNET,
    RUNTIME_ERLANG,
};

/* The runtime that a mapped file is part of. */
enum jit_runtime runtime_of_file(const char *path);

/* For a process whose JIT code is mostly unnamed. One process of each runtime stands as the example for all.
 */
void runtime_hint_for_jit(struct notices *notes, enum jit_runtime runtime, pid_t pid, bool has_map);
/* For interpreters, whose own functions are all that the tree has. */
void runtime_hints_for_interpreters(struct notices *notes, const struct calltree *tree);
