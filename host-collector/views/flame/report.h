/* A finished profile of one or more guests: what every format reads. Its text has been through text_clean. */
#pragma once

#include "base/text.h"
#include "model/vm.h"
#include "stacks/calltree.h"

enum {
    /* A guest's stack, below the root, its VM and its target. */
    REPORT_DEPTH_MAX = PROFILE_DEPTH_MAX + 3,
};

/* One figure of the heading. */
struct report_fact {
    const char *label; /* static */
    char value[EVENT_NAME_SIZE];
    char detail[256];
};

struct report_guest {
    char name[VM_NAME_SIZE];
    VEC(struct report_fact) facts;
    profile_note_vec notes;
};

struct report_frame {
    uint32_t name;
    uint32_t depth;
    uint32_t end; /* the index past its last descendant */
    uint64_t self_samples, self_weight;
    uint64_t samples, weight; /* with its descendants' */
};

struct report {
    char title[512];
    uint64_t wall_ns, span_ns; /* its start and its length */
    VEC(struct report_guest) guests;

    /* What a weight counts: nanoseconds of CPU time if `timed`, microseconds asleep if `off_cpu`, else
     * `event`. Shares are of weight. */
    char event[EVENT_NAME_SIZE];
    bool timed, off_cpu;
    bool keeps_addresses; /* otherwise the addresses in a function are merged into one frame */
    uint64_t period_ns;   /* the weight of every sample, if they all have the same; else 0 */

    struct calltree tree; /* with one root; VMs and targets are frames only where there are several */
    /* From report_lay_out: the frames that have weight, the root first, each before its callees, by name. */
    VEC(struct report_frame) frames;
};

void report_init(struct report *report);
void report_deinit(struct report *report);

/* Gives the node of a VM or a target. The root is node 0. */
uint32_t report_add_group(struct report *report, uint32_t parent, enum frame_kind kind, const char *name);

/* Where the stacks under one root of a guest's tree go. */
struct report_place {
    uint32_t node;
    size_t busiest; /* if not 0, only so many of its processes are kept */
};

/* `places` has an entry for each root. Weights are multiplied by `scale`. */
void report_add_tree(struct report *report, const struct calltree *tree, const struct report_place *places,
                     double scale);

/* Once, after the last tree. */
void report_lay_out(struct report *report);

static inline const struct frame_name *report_name(const struct report *report, uint32_t name)
{
    return &report->tree.names.items[name];
}

/* For an off-CPU report: "15.2 ms". Returns `text`. */
const char *report_time_asleep(uint64_t weight, char text[TEXT_NUMBER_SIZE]);

/* The file that a name is in, or "". */
static inline const char *report_file(const struct report *report, uint32_t name)
{
    return report_name(report, report_name(report, name)->file)->text;
}
