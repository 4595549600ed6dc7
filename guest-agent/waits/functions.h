/* Names the application's function in a thread's stack. It blocks, as a profile's aggregate does. */
#pragma once

#include "model/lists.h"
#include "profile/unwind/unwinder.h"
#include "waits/layout.h"

struct function_namer;

/* Each is empty if there is none. */
struct function_names {
    char function[ROW_NAME_SIZE], caller[ROW_NAME_SIZE];
};

/* NULL if the guest has too little memory. */
struct function_namer *function_namer_create(void);
/* NULL is ignored. */
void function_namer_destroy(struct function_namer *namer);

/* For a thread that runs, it is the innermost one that is also in many of that program's recent stacks. */
void function_namer_find(struct function_namer *namer, const struct wait_thread *thread,
                         const struct user_stack *stack, bool is_running, struct function_names *names);
