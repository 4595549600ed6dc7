/* The causes of one VM or one target over a span, in words: who is to blame, the evidence, and what to try.
 */
#pragma once

#include "analysis/snapshot.h"

enum {
    CAUSE_EVIDENCE_MAX = 6,
    CAUSE_SENTENCE_SIZE = 512,
    CAUSE_ADVICE_SIZE = 2048,
};

struct culprit {
    const char *kind; /* static; NULL if there is no culprit */
    char name[TARGET_NAME_SIZE];
    uint32_t pid;                /* or 0 */
    char process[ROW_NAME_SIZE]; /* the busiest in a VM, or empty */
};

/* Of the service for which a target waits. Either may be 0. */
struct peer_address {
    uint64_t mac;
    uint16_t port;
};

struct cause {
    enum cause_id id;
    uint64_t ns;  /* UNMEASURED if nothing could be told */
    double share; /* of the answer's base */
    bool is_estimate, is_problem;
    enum cause_layer layer;
    struct culprit culprit;
    struct peer_address peer;
    char function[ROW_NAME_SIZE]; /* the application's that ran or waited; or empty */
    const char *setting;          /* static: the code of a finding of `doctor` that it bears out; or NULL */
    char message[CAUSE_SENTENCE_SIZE]; /* it completes "it spends its time" */
    char evidence[CAUSE_EVIDENCE_MAX][CAUSE_SENTENCE_SIZE];
    size_t evidence_count;
    /* What to try: words, and then perhaps a command. cause_advice puts them together. */
    char advice[CAUSE_SENTENCE_SIZE];
    const char *command; /* static, such as "profile"; or NULL */
    char arguments[CAUSE_SENTENCE_SIZE];
};

struct answer {
    /* What the shares are of: the active time; or the span, for something that mostly sleeps and has no
     * problem. */
    uint64_t base_ns;
    bool base_is_span;
    VEC(struct cause) causes; /* at least one: the problems, and then the others, each the largest first */
};

/* `target` is NULL for the VM itself. */
void answer_find(struct answer *answer, const struct vm_snapshot *vm, const struct target_snapshot *target);
void answer_deinit(struct answer *answer);
/* Fills in the cause and returns true if it is a problem, as it then is in the answer. */
bool answer_find_problem(struct cause *cause, enum cause_id id, const struct vm_snapshot *vm,
                         const struct target_snapshot *target);
/* Whether it cannot tell where most of the time went. */
bool answer_is_doubtful(const struct answer *answer);

/* False for a name of --top that did next to nothing, or that is vmperf itself. */
bool target_is_worth_showing(const struct vm_snapshot *vm, const struct target_snapshot *target);

/* "postgres spends ~71% of its active time waiting for I/O". `subject` is NULL for the VM. */
void cause_describe(const struct cause *cause, const char *subject, char *text, size_t size);
/* `agent` is the value of the --agent that reached the VM, or NULL. Returns `text`. */
const char *cause_advice(const struct cause *cause, const struct vm_identity *vm, const char *agent,
                         char text[CAUSE_ADVICE_SIZE]);
