/* Judges a VM's settings by the table of checks. It does no I/O. */
#pragma once

#include "analysis/doctor/inspection.h"

enum check_id {
#define CHECK(id, ...) CHECK_##id,
#include "analysis/doctor/checks.def"
    CHECK_COUNT
};

enum check_outcome {
    CHECK_PASSED,
    CHECK_UNCHECKED,
    CHECK_NOTE,
    CHECK_WARNING,
};

struct check_type {
    const char *code, *layer, *cost;
    const char *fixes[VM_PLATFORM_COUNT];
};

extern const struct check_type check_table[CHECK_COUNT];

enum {
    CHECK_TEXT_SIZE = 512
};

struct check_result {
    enum check_outcome outcome;
    char text[CHECK_TEXT_SIZE]; /* what was seen, or why it could not be checked */
};

void checks_run(const struct inspection *inspection, struct check_result results[CHECK_COUNT]);
/* Sets the VM's `warnings` and `notes`. */
void checks_mark(const struct check_result results[CHECK_COUNT], struct vm_identity *vm);

static inline bool vm_has_finding(const struct vm_identity *vm, enum check_id id)
{
    return (vm->warnings | vm->notes) >> id & 1;
}

/* In the words of the VM's platform. Returns `text`. */
const char *check_fix(enum check_id id, const struct vm_identity *vm, char text[CHECK_TEXT_SIZE]);
