/* What qemu-guest-agent answers, and what guest.sh prints. The guest decides every byte. These parsers do no
 * I/O. */
#pragma once

#include <jansson.h>

#include "base/error.h"

enum {
    GUEST_TEXT_SIZE = 2048,
};

/* The value of "return" in an answer, for the caller to release; or NULL. */
json_t *guest_reply_result(const void *bytes, size_t size);

/* From the result of guest-info: the first command that we need and the agent lacks or forbids, or NULL. */
const char *guest_reply_missing_command(const json_t *info, bool needs_files);

struct guest_process {
    bool has_exited, has_succeeded;
    char output[GUEST_TEXT_SIZE]; /* the start of its stdout, not cleaned */
    char complaint[300];          /* the start of its stderr, cleaned and on one line */
};

/* From the result of guest-exec-status. */
int guest_reply_process(const json_t *status, struct guest_process *process, struct error *error);

/* What `guest.sh inspect` has found. Text is cleaned. */
struct guest_state {
    char system[32], machine[32];
    char release[32], systemd_version[32]; /* as the guest gives them, or empty */
    bool is_confined;      /* SELinux is enforcing, and confines what qemu-guest-agent starts */
    char missing_tool[32]; /* or empty */
    bool is_root;
    bool has_systemd;
    bool has_transient_files, has_persistent_files; /* perhaps only some, from a run that was cut short */
    bool is_persistent;                             /* our unit is enabled */
    bool own_agent_runs, other_agent_runs;
};

int guest_reply_state(const char *output, struct guest_state *state, struct error *error);
