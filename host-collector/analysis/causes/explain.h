/* The function of each cause, and what those share. Private to causes/. */
#pragma once

#include "analysis/causes/answer.h"

/* `target` is NULL for the VM itself. */
struct subject {
    const struct vm_snapshot *vm;
    const struct target_snapshot *target;
};

/* Each is given the cause with its figures set, and with its label as the message. */
#define CAUSE(id, ...) void explain_##id(struct cause *cause, struct subject subject);
#include "model/causes.def"

void cause_add_evidence(struct cause *cause, const char *format, ...) PRINTF_LIKE(2);
void cause_blame(struct cause *cause, const char *kind, const char *name, uint64_t pid);
/* Adds a VM's busiest process to the message, if it is known. `resource` is as in merge/neighbours.h. */
void cause_name_neighbours_process(struct cause *cause, const struct vm_snapshot *vm,
                                   const struct list_row *holder, enum row_kind resource);
/* Adds "cpu.max of X is 5000 100000" for the first row of a `cpu_quotas`, and how many more there are. */
void cause_cite_quotas(struct cause *cause, const struct list *quotas);
/* Adds a server's requests to the evidence. */
void cause_cite_requests(struct cause *cause, const struct target_snapshot *target);
/* Adds the function that it ran most, if one stands out. */
void cause_name_hot_function(struct cause *cause, const struct target_snapshot *target);
/* Suggests a command of vmperf for the subject. `flags` follow its selector, and start with a space. */
void cause_suggest(struct cause *cause, struct subject subject, const char *command, const char *flags);
