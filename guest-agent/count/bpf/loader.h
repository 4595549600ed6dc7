/* Loads the BPF programs in another thread, since libbpf and the verifier take tens of milliseconds. */
#pragma once

#include <uv.h>

#include "count/bpf/programs.h"

struct loader;

/* Calls `done` on the loop. The loader is freed after that call. */
struct loader *loader_start(uv_loop_t *loop, void (*done)(void *context), void *context);
/* Allowed until `done` is called, which it then is not. NULL is let be. */
void loader_cancel(struct loader *loader);
/* Takes the programs of a loader that is calling `done`. */
struct programs *loader_take(struct loader *finished, struct error *error);
