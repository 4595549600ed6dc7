/* The answer of `vmperf why`, as text and as JSON. */
#pragma once

#include <stdio.h>

#include "analysis/merge/chain.h"
#include "analysis/merge/verdict.h"

struct why_report {
    VEC(struct verdict) verdicts; /* the worst first */
    struct scene scene;           /* it may have more VMs */
    bool is_dated;                /* it may not be of today, so times are given with their dates */
    /* Then the problems of all VMs are one list, with the span that was read, and its times without data. */
    bool is_of_history;
    struct wall_span span;
    wall_span_vec gaps;
    /* The value of the --agent that reached a VM, or NULL. The function itself may be NULL. */
    const char *(*agent_of)(void *context, const struct vm_identity *vm);
    void *context;
};

void why_write_text(FILE *file, const struct why_report *report);
void why_write_json(FILE *file, const struct why_report *report);

static inline const char *why_advice(const struct why_report *report, const struct vm_snapshot *vm,
                                     const struct cause *cause, char text[CAUSE_ADVICE_SIZE])
{
    return cause_advice(cause, &vm->vm, report->agent_of ? report->agent_of(report->context, &vm->vm) : NULL,
                        text);
}
