#include "analysis/vm_match.h"

#include <errno.h>
#include <fnmatch.h>
#include <strings.h>

#include "base/parse.h"
#include "base/text.h"

static bool is_pid_of(const char *text, const struct vm_identity *vm)
{
    uint64_t pid;
    return vm->pid && parse_u64(text, &pid) && pid == vm->pid;
}

static bool is_uuid_of(const char *text, const struct vm_identity *vm)
{
    return vm->uuid[0] && strcasecmp(text, vm->uuid) == 0;
}

static bool matches_name(const char *pattern, const char *name)
{
    return text_equal(pattern, name) || fnmatch(pattern, name, 0) == 0;
}

static bool matches_alias(const char *pattern, const struct vm_identity *vm)
{
    char alias[VM_NAME_SIZE];
    for (size_t cursor = 0; vm->aliases[cursor] && vm_next_alias(vm, &cursor, alias);) {
        if (matches_name(pattern, alias))
            return true;
    }
    return false;
}

unsigned vm_match(const char *pattern, const struct vm_identity *vm)
{
    if (text_after(pattern, "id:"))
        return text_equal(text_after(pattern, "id:"), vm->id) ? VM_MATCH_BY_ID : 0;
    if (text_after(pattern, "uuid:"))
        return is_uuid_of(text_after(pattern, "uuid:"), vm) ? VM_MATCH_BY_ID : 0;
    if (text_after(pattern, "pid:"))
        return is_pid_of(text_after(pattern, "pid:"), vm) ? VM_MATCH_BY_PID : 0;
    bool by_name = matches_name(pattern, vm->name) || matches_alias(pattern, vm);
    bool by_id = text_equal(pattern, vm->id) || is_uuid_of(pattern, vm);
    return (by_name ? VM_MATCH_BY_NAME : 0) | (by_id ? VM_MATCH_BY_ID : 0) |
           (is_pid_of(pattern, vm) ? VM_MATCH_BY_PID : 0);
}

/* The VM, written in the way that the pattern is. */
static void spell_like(const char *pattern, const struct vm_identity *vm, char text[VM_NAME_SIZE])
{
    if (text_after(pattern, "pid:") && vm->pid)
        text_format(text, VM_NAME_SIZE, "pid:%u", vm->pid);
    else if (text_after(pattern, "uuid:") && vm->uuid[0])
        text_format(text, VM_NAME_SIZE, "uuid:%s", vm->uuid);
    else if (text_after(pattern, "id:"))
        text_format(text, VM_NAME_SIZE, "id:%s", vm->id);
    else
        text_copy(text, VM_NAME_SIZE, vm->name);
}

void vm_search_offer(struct vm_search *search, const struct vm_identity *vm)
{
    char spelling[VM_NAME_SIZE];
    spell_like(search->pattern, vm, spelling);
    struct text_nearest nearest = {.typed = search->pattern};
    text_nearest_offer(&nearest, spelling);
    if (!search->offered++ || nearest.distance < search->nearest_distance) {
        TEXT_COPY(search->nearest, spelling);
        search->nearest_distance = nearest.distance;
    }
    unsigned ways = vm_match(search->pattern, vm);
    if (!ways)
        return;
    search->common = search->matches ? search->common & ways : ways;
    search->examples[search->matches++ ? 1 : 0] = *vm;
}

int vm_search_finish(const struct vm_search *search, struct error *error)
{
    if (search->matches && search->common)
        return 0;
    if (search->matches)
        return error_set(error, "--vm %s is ambiguous: write id:%s for %s, or id:%s for %s", search->pattern,
                         search->examples[0].id, search->examples[0].name, search->examples[1].id,
                         search->examples[1].name);
    if (search->offered)
        error_set(error, "no VM matches \"%s\"; the nearest is \"%s\"", search->pattern, search->nearest);
    else
        error_set(error, "no VM matches \"%s\": none was found at all", search->pattern);
    if (error)
        error->code = ENOENT;
    return -1;
}
