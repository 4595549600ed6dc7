#include "collect/agents/vm_filter.h"

#include <errno.h>
#include <fnmatch.h>
#include <strings.h>

#include "base/parse.h"
#include "base/text.h"

enum {
    OPTION_VM,
    OPTION_AGENT,
    OPTION_LOCAL
};

static const struct option_spec specs[] = {
    {OPTION_VM, 0, "vm", "VM", "a VM by name or glob, or as id:ID, uuid:UUID or pid:PID;\nrepeatable"},
    {OPTION_AGENT, 0, "agent", "[VM=]ADDRESS",
     "where a VM's agent is, when that cannot be discovered:\nvsock:CID[:PORT], hybrid:PATH[:PORT] or "
     "unix:PATH; "
     "repeatable"},
    {OPTION_LOCAL, 0, "local", NULL, "this machine's own processes, with no host side"},
    {0},
};

void where_deinit(struct where *where)
{
    VEC_FREE(&where->vms);
    VEC_FREE(&where->agents);
}

bool where_given(const struct where *where)
{
    return where->vms.count || where->agents.count || where->local;
}

static int add_vm(struct where *where, const char *value, struct error *error)
{
    const char *pid = text_after(value, "pid:");
    uint64_t number;
    if (pid && parse_in_range("the pid after --vm pid:", pid, 1, INT32_MAX, &number, error) < 0)
        return -1;
    if (!value[0])
        return error_set(error, "the value of --vm is empty");
    VEC_PUSH(&where->vms, value);
    return 0;
}

static int add_agent(struct where *where, const char *value, struct error *error)
{
    struct agent_option agent = {0};
    /* A path may hold "=" too. */
    bool bare = text_after(value, "unix:") || text_after(value, "hybrid:") || !strchr(value, '=');
    const char *address = bare ? value : strchr(value, '=') + 1;
    if (!bare) {
        char vm[VM_NAME_SIZE];
        if (!TEXT_FORMAT(vm, "%.*s", (int)(address - 1 - value), value) || !vm[0])
            return error_set(error, "the VM's name in --agent must have 1 to %d bytes", VM_NAME_SIZE - 1);
        TEXT_CLEAN(agent.vm, vm);
    }
    if (address_parse_remote(address, &agent.address, error) < 0)
        return -1;
    VEC_EACH(other, &where->agents) {
        if (agent.vm[0] && text_equal(other->vm, agent.vm))
            return error_set(error, "--agent is given twice for \"%s\"", agent.vm);
        if (!agent.vm[0] && !other->vm[0] &&
            memcmp(&other->address, &agent.address, sizeof agent.address) == 0)
            return error_set(error, "--agent %s is given twice", address);
    }
    VEC_PUSH(&where->agents, agent);
    return 0;
}

static int apply_option(void *target, int id, const char *value, struct error *error)
{
    struct where *where = target;
    if (id == OPTION_LOCAL)
        where->local = true;
    else if ((id == OPTION_VM ? add_vm(where, value, error) : add_agent(where, value, error)) < 0)
        return -1;
    if (where->local && (where->vms.count || where->agents.count))
        return error_set(error,
                         "--local means this machine itself, and cannot be given with --vm or --agent");
    return 0;
}

struct option_group where_options(struct where *where)
{
    return (struct option_group){"Where (default: every VM on this host)", specs, apply_option, where};
}

static bool is_pid_of(const char *text, const struct vm_identity *vm)
{
    uint64_t pid;
    return vm->pid && parse_u64(text, &pid) && pid == vm->pid;
}

static bool is_uuid_of(const char *text, const struct vm_identity *vm)
{
    return vm->uuid[0] && strcasecmp(text, vm->uuid) == 0;
}

unsigned where_match(const char *pattern, const struct vm_identity *vm)
{
    if (text_after(pattern, "id:"))
        return text_equal(text_after(pattern, "id:"), vm->id) ? WHERE_BY_ID : 0;
    if (text_after(pattern, "uuid:"))
        return is_uuid_of(text_after(pattern, "uuid:"), vm) ? WHERE_BY_ID : 0;
    if (text_after(pattern, "pid:"))
        return is_pid_of(text_after(pattern, "pid:"), vm) ? WHERE_BY_PID : 0;
    bool by_name = text_equal(pattern, vm->name) || fnmatch(pattern, vm->name, 0) == 0;
    bool by_id = text_equal(pattern, vm->id) || is_uuid_of(pattern, vm);
    return (by_name ? WHERE_BY_NAME : 0) | (by_id ? WHERE_BY_ID : 0) |
           (is_pid_of(pattern, vm) ? WHERE_BY_PID : 0);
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

void where_search_offer(struct where_search *search, const struct vm_identity *vm)
{
    char spelling[VM_NAME_SIZE];
    spell_like(search->pattern, vm, spelling);
    struct text_nearest nearest = {.typed = search->pattern};
    text_nearest_offer(&nearest, spelling);
    if (!search->offered++ || nearest.distance < search->nearest_distance) {
        TEXT_COPY(search->nearest, spelling);
        search->nearest_distance = nearest.distance;
    }
    unsigned ways = where_match(search->pattern, vm);
    if (!ways)
        return;
    search->common = search->matches ? search->common & ways : ways;
    search->examples[search->matches++ ? 1 : 0] = *vm;
}

int where_search_finish(const struct where_search *search, struct error *error)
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
