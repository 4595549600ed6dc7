/*
 * Works out the stack frame at an arm64 instruction by following the code that leads to it. It is for the
 * vDSO and hand-written functions, which have no unwind data and often no frame record. The code is
 * untrusted: use this in the sandbox.
 */
#pragma once

#include "base/macros.h"

enum {
    ARM64_INSTRUCTIONS_MAX = 4096
};

/* Each is a number of bytes below the caller's stack pointer. A register's is 0 while it is not saved. */
struct arm64_frame {
    int32_t sp, saved_fp, saved_lr;
};

/*
 * `entries` and `wanted` are indexes of instructions: where functions start, and where the frame is wanted.
 * Returns false if no path that can be followed leads there.
 */
bool arm64_frame_find(const uint8_t *code, size_t count, const size_t *entries, size_t entry_count,
                      size_t wanted, struct arm64_frame *frame);
