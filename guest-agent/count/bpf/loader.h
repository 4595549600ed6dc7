/* Loads the BPF program in another thread, since the verifier takes tens of milliseconds. */
#pragma once

#include <uv.h>

#include "count/bpf/program.h"

struct loader;

/* Calls `done` on the loop. The loader is freed after that call. */
struct loader *loader_start(uv_loop_t *loop, struct program_size size, void (*done)(void *context),
                            void *context);
/* Allowed until `done` is called, which it then is not. NULL is let be. */
void loader_cancel(struct loader *loader);

/* Takes the program of a loader that is calling `done`. If `finished` is NULL, it loads one now. */
struct program *loader_take(struct loader *finished, struct program_size size, struct error *error);
