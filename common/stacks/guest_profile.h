/* What the collector has received of one guest's profile. */
#pragma once

#include "model/vm.h"
#include "stacks/paging.h"

struct guest_profile {
    struct vm_identity vm;
    bool is_local;
    struct profile_setup setup; /* all zeroes if sampling never began */
    struct calltree_copy copy;  /* a root for each selector */
    struct profile_flaws flaws;
    struct profile_sleeps sleeps;
    uint64_t samples, weight;
    bool matched[WATCH_TARGETS_MAX], denied[WATCH_TARGETS_MAX];
    profile_note_vec notes;
    char failure[PROFILE_NOTE_SIZE]; /* why it never began, or ended early; or empty */
};
