/* The verdict on one guest's vPMU: its agent's facts, judged together with the host's. */
#pragma once

#include "collect/agents/fleet.h"
#include "collect/agents/host_probe.h"
#include "diagnose/rules.h"

enum {
    /* Room for any of the texts below. */
    VERDICT_TEXT_SIZE = 2 * DIAGNOSIS_TEXT_SIZE + 256
};

struct guest_verdict;

/* The pointers are borrowed. */
struct verdict_options {
    uv_loop_t *loop;
    struct host_probe *host;
    struct guest *guest;
    /* It never comes from inside one of the functions below, and may destroy the verdict. */
    void (*changed)(void *context);
    void *context;
};

/* `required` may be NULL or empty, and is copied. */
struct guest_verdict *guest_verdict_create(const struct verdict_options *options,
                                           const event_spec_vec *required);
/* For `check`: each answer comes from a new probe, and the verdict is not refreshed by itself. */
struct guest_verdict *guest_verdict_create_for_check(const struct verdict_options *options,
                                                     const struct probe_request *request);
/* The memory is freed when the loop next runs. */
void guest_verdict_destroy(struct guest_verdict *verdict);

/*
 * Call it when the link connects, and whenever counts are in doubt: it keeps the probes rare by itself.
 * `changed` always follows, once for all the calls that were made meanwhile. From then on the verdict is
 * refreshed now and then, and `changed` comes if it differs.
 */
void guest_verdict_ask(struct guest_verdict *verdict);

/* The last verdict on cycles and instructions, whatever is required. The pointer lasts as long as `verdict`.
 */
const struct vpmu_state *guest_verdict_state(struct guest_verdict *verdict);

/*
 * Both write "CAUSE\n  fix: ...": why a hardware event does not count, and why counts may be suspect. The
 * second can name more causes if the host has just been probed with HOST_DEPTH_FULL.
 */
void guest_verdict_explain(struct guest_verdict *verdict, char *text, size_t size);
void guest_verdict_explain_suspect(struct guest_verdict *verdict, char *text, size_t size);

/* 0 if the required events count; else the exit status that `check` would give, with its message in `text`.
 */
int guest_verdict_require(struct guest_verdict *verdict, char *text, size_t size);

/* Whether the guest is on this host, and sees an x86 CPU of another family or model than the real one. */
bool guest_verdict_has_other_cpu(struct guest_verdict *verdict);

/* All that is known now, the host's facts included. */
void guest_verdict_facts(struct guest_verdict *verdict, struct facts *facts);
