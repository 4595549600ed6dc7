/*
 * Derives a verdict, its cause and its fix from facts. Pure: the same facts give the same verdict anywhere.
 */
#pragma once

#include "diagnose/platform.h"

struct requirements {
    struct probe_request events;
    int64_t min_counters; /* or 0 */
};

enum {
    DIAGNOSIS_TEXT_SIZE = 1024
};

struct diagnosis {
    enum vpmu_status status;
    char reason[VPMU_REASON_SIZE]; /* the stable code; empty when it works */
    const struct platform *platform;
    char cause[DIAGNOSIS_TEXT_SIZE]; /* a sentence or two, starting in lower case */
    char fix[DIAGNOSIS_TEXT_SIZE];   /* the same, or empty when it works */
    bool needs_power_cycle;
};

/* The machine that the verdict is about; NULL if its agent gave no facts. */
const struct machine_facts *rules_subject(const struct facts *facts);

/* Whether a guest's event opened with an encoding for the guest's CPU model, and the host has another. */
bool rules_is_for_other_cpu(const struct facts *facts, const struct event_facts *event);

/* Fails with a usage error if a required event is unknown on that machine or is not in the facts. */
int rules_judge(const struct facts *facts, const struct requirements *required, struct diagnosis *diagnosis,
                struct error *error);

/* Predicts a VM's verdict from the host's facts alone. Returns false if they are not enough. */
bool rules_predict(const struct facts *facts, struct diagnosis *diagnosis);

/* The likely causes of a problem during a measurement, although cycles and instructions passed the probe. */
void rules_explain_missing_event(const struct facts *facts, struct diagnosis *diagnosis);
void rules_explain_suspect(const struct facts *facts, struct diagnosis *diagnosis);

int rules_exit_status(enum vpmu_status status);
