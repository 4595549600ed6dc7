#include "cmd/vm_flags.h"

#include "base/parse.h"
#include "base/text.h"

enum {
    OPTION_VM,
    OPTION_AGENT,
    OPTION_LOCAL
};

static const struct option_spec specs[] = {
    {OPTION_VM, 0, "vm", "VM", "a VM by name, alias or glob, or as id:ID, uuid:UUID or\npid:PID; repeatable"},
    {OPTION_AGENT, 0, "agent", "[VM=]ADDRESS",
     "where a VM's agent is, when that cannot be discovered:\nvsock:CID[:PORT], hybrid:PATH[:PORT] or "
     "unix:PATH; "
     "repeatable"},
    {OPTION_LOCAL, 0, "local", NULL, "this machine's own processes, with no host side"},
    {0},
};

static int add_vm(struct vm_filter *filter, const char *value, struct error *error)
{
    const char *pid = text_after(value, "pid:");
    uint64_t number;
    if (pid && parse_in_range("the pid after --vm pid:", pid, 1, INT32_MAX, &number, error) < 0)
        return -1;
    if (!value[0])
        return error_set(error, "the value of --vm is empty");
    VEC_PUSH(&filter->vms, value);
    return 0;
}

static int add_agent(struct vm_filter *filter, const char *value, struct error *error)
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
    VEC_EACH(other, &filter->agents) {
        if (agent.vm[0] && text_equal(other->vm, agent.vm))
            return error_set(error, "--agent is given twice for \"%s\"", agent.vm);
        if (!agent.vm[0] && !other->vm[0] &&
            memcmp(&other->address, &agent.address, sizeof agent.address) == 0)
            return error_set(error, "--agent %s is given twice", address);
    }
    VEC_PUSH(&filter->agents, agent);
    return 0;
}

static int apply_option(void *target, int id, const char *value, struct error *error)
{
    struct vm_filter *filter = target;
    if (id == OPTION_LOCAL)
        filter->local = true;
    else if ((id == OPTION_VM ? add_vm(filter, value, error) : add_agent(filter, value, error)) < 0)
        return -1;
    if (filter->local && (filter->vms.count || filter->agents.count))
        return error_set(error,
                         "--local means this machine itself, and cannot be given with --vm or --agent");
    return 0;
}

struct option_group vm_filter_options(struct vm_filter *filter)
{
    return (struct option_group){"Where (default: every VM on this host)", specs, apply_option, filter};
}
