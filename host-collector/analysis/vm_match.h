/* Which VMs a value of --vm means, among running VMs or those of a recording. */
#pragma once

#include "base/error.h"
#include "model/vm.h"

/* The ways in which a --vm value can match a VM. */
enum vm_match_kind {
    VM_MATCH_BY_NAME = 1, /* the name or an alias */
    VM_MATCH_BY_ID = 2,   /* the id or the UUID */
    VM_MATCH_BY_PID = 4,
};

/* The ways in which `pattern` matches, or 0. */
unsigned vm_match(const char *pattern, const struct vm_identity *vm);

/* Gathers how one --vm value matches a set of VMs: set `pattern`, zero the rest, and offer each VM. */
struct vm_search {
    const char *pattern;
    size_t offered, matches;
    unsigned common;                /* the ways in which all the matches match */
    struct vm_identity examples[2]; /* the first match and the last */
    char nearest[VM_NAME_SIZE];
    size_t nearest_distance;
};

void vm_search_offer(struct vm_search *search, const struct vm_identity *vm);
/* Fails if nothing matched (code ENOENT; it names the nearest), or the value is ambiguous (code 0). */
int vm_search_finish(const struct vm_search *search, struct error *error);
