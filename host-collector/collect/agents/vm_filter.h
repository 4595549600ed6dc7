/* Which guests a command is about: --vm, --agent and --local. */
#pragma once

#include "base/options.h"
#include "io/address.h"
#include "privsep/vm_process.h"

struct agent_option {
    char vm[VM_NAME_SIZE]; /* empty when no VM was given */
    struct address address;
};

/* All zeroes is every VM of this host. */
struct where {
    VEC(const char *) vms; /* as typed; borrowed */
    VEC(struct agent_option) agents;
    bool local;
};

void where_deinit(struct where *where);
struct option_group where_options(struct where *where);
/* Whether any of the three flags was given. */
bool where_given(const struct where *where);

/* The ways in which a --vm value can match a VM. */
enum where_match {
    WHERE_BY_NAME = 1,
    WHERE_BY_ID = 2, /* the id or the UUID */
    WHERE_BY_PID = 4,
};

/* The ways in which `pattern` matches, or 0. */
unsigned where_match(const char *pattern, const struct vm_identity *vm);

/* Gathers how one --vm value matches a set of VMs: set `pattern`, zero the rest, and offer each VM. */
struct where_search {
    const char *pattern;
    size_t offered, matches;
    unsigned common;                /* the ways in which all the matches match */
    struct vm_identity examples[2]; /* the first match and the last */
    char nearest[VM_NAME_SIZE];
    size_t nearest_distance;
};

void where_search_offer(struct where_search *search, const struct vm_identity *vm);
/* Fails if nothing matched (code ENOENT; it names the nearest), or the value is ambiguous (code 0). */
int where_search_finish(const struct where_search *search, struct error *error);
