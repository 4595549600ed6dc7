/* Loads the BPF program in another thread, since the verifier takes tens of milliseconds. */
#pragma once

#include <uv.h>

#include "shared/program.h"

struct loader;

/* Calls `done` on the loop. During that call, loader_take gives the result. */
struct loader *loader_start(uv_loop_t *loop, struct program_size size, void (*done)(void *context),
                            void *context);
/* Allowed until `done` is called, which it then is not. NULL is let be. */
void loader_cancel(struct loader *loader);

/* The same as program_create, which it calls if no loader has just finished. */
struct program *loader_take(struct program_size size, struct error *error);
