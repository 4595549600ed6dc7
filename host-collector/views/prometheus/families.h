/* The table of the metrics that each VM has. docs/metrics.md lists them, and users rely on every name. */
#pragma once

#include "views/prometheus/metrics.h"
#include "views/prometheus/series.h"

/* One of `figure`, `list` and the functions is set. The function is called for each such thing in a VM, with
 * that thing's labels in place.
 */
struct family {
    const char *name, *help;
    const struct figure *figure;
    const struct list_type *list;
    /* Only inside families.c, for rows of the tables of figures and of lists. */
    bool (*stands_for)(const struct figure *figure);
    const struct list_type *stands_for_lists;
    size_t list_count;
    void (*of_vm)(struct series *series, const struct vm_metrics *vm);
    void (*of_target)(struct series *series, const struct target_metrics *target); /* that is up */
    void (*of_target_event)(struct series *series, const struct event_metrics *event);
    void (*of_host_event)(struct series *series, const struct event_metrics *event);
    void (*of_reason)(struct series *series, const struct exit_reason *reason);
    void (*of_vcpu)(struct series *series, const struct vcpu_metrics *vcpu);
};

/* NULL past the last. */
const struct family *family_get(size_t index);
/* Appends the lines that one VM has in the family. */
void family_write(const struct family *family, const struct vm_metrics *vm, struct series *series);
