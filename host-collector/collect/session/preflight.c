#include "collect/session/preflight.h"

#include <errno.h>

#include "base/command.h"
#include "perf/event.h"

/* People pass QEMU's pid to -p, as they would to perf. Returns whether they did. */
static bool notice_vmm_pids(struct notices *messages, const struct selector *selector,
                            const struct fleet *fleet)
{
    int_vec pids = {0};
    selector_pids(selector, &pids, NULL);
    bool noticed = false;
    VEC_EACH(pid, &pids) {
        const struct vm_process *vm = vm_process_find(fleet_host_vms(fleet), (uint32_t)*pid);
        if (vm)
            notices_say(
                messages,
                "-p takes pids inside a guest, and on this host %d is the VM %s; to choose that VM, use "
                "--vm pid:%d",
                *pid, vm->identity.name, *pid);
        noticed |= vm != NULL;
    }
    VEC_FREE(&pids);
    return noticed;
}

static int check_pids(struct session_shared *shared, const struct fleet *fleet)
{
    VEC_EACH(selector, &shared->watch->selectors) {
        if (selector->kind != TARGET_PID && selector->kind != TARGET_THREAD)
            continue;
        bool noticed = notice_vmm_pids(&shared->messages, selector, fleet);
        if (fleet_count(fleet) == 1)
            continue;
        if (!noticed)
            notices_say(&shared->messages,
                        "%s needs exactly one guest, and there are %zu; give one --vm or one --agent",
                        selector->kind == TARGET_PID ? "-p" : "-t", fleet_count(fleet));
        return STATUS_USAGE;
    }
    return STATUS_OK;
}

int preflight_check_guests(struct session_shared *shared, const struct fleet *fleet)
{
    if (fleet_visibility_warning(fleet))
        notices_say(&shared->messages, "%s", fleet_visibility_warning(fleet));
    struct error error;
    if (fleet_check_choice(fleet, &error) < 0) {
        bool may_come_later = shared->options->endless && error.code != 0;
        if (!may_come_later || error.code == ENOENT)
            notices_say(&shared->messages, "%s", error.text);
        if (!may_come_later)
            return error.code ? STATUS_FAILED : STATUS_USAGE;
    }
    return check_pids(shared, fleet);
}

static struct measured_vm *measured_vm_at(const struct fleet *fleet, size_t index)
{
    return fleet_guest(fleet, index)->owner;
}

/*
 * Only a name that neither this machine nor any guest knows is the user's mistake. With no guest to ask, a
 * tracepoint, a PMU's event or a vendor's gets the benefit of the doubt.
 */
static int check_event_name(struct session_shared *shared, const struct fleet *fleet, size_t event)
{
    const char *name = shared->watch->events.items[event].name, *guests_word = NULL;
    char key[EVENT_NAME_SIZE];
    event_name_key(name, key);
    for (size_t i = 0; i < fleet_count(fleet); i++) {
        const struct measured_vm *vm = measured_vm_at(fleet, i);
        const struct event_spec *counted = event_specs_find(&vm->watch.events, key);
        if (!vm->support.events.count)
            continue;
        /* A pattern that is gone has been expanded. */
        const struct event_support *support =
            counted ? &vm->support.events.items[counted - vm->watch.events.items] : NULL;
        if (!support || !support->unknown)
            return STATUS_OK;
        guests_word = support->detail;
    }
    struct error error;
    if ((!guests_word && (strpbrk(name, ":/") || event_name_is_for_cpu(name))) ||
        perf_check_name(name, &error) == PERF_NAME_KNOWN)
        return STATUS_OK;
    notices_say(&shared->messages, "%s", guests_word && guests_word[0] ? guests_word : error.text);
    return STATUS_USAGE;
}

static int check_required(struct session_shared *shared, const struct fleet *fleet)
{
    int first_status = STATUS_OK;
    for (size_t i = 0; shared->options->measure->required.count && i < fleet_count(fleet); i++) {
        char text[NOTICE_TEXT_SIZE];
        int status = guest_verdict_require(measured_vm_at(fleet, i)->verdict, text, sizeof text);
        if (status != STATUS_OK)
            notices_say(&measured_vm_at(fleet, i)->notices, "%s", text);
        first_status = first_status ? first_status : status;
    }
    return first_status;
}

int preflight_check_agents(struct session_shared *shared, const struct fleet *fleet)
{
    const struct session_options *options = shared->options;
    bool agents_were_asked = !options->no_counting && !options->endless;
    for (size_t i = 0; agents_were_asked && i < shared->watch->events.count; i++)
        if (check_event_name(shared, fleet, i) != STATUS_OK)
            return STATUS_USAGE;
    size_t declined = 0;
    for (size_t i = 0; i < fleet_count(fleet); i++)
        declined += measured_vm_at(fleet, i)->stage == STAGE_DECLINED;
    if (agents_were_asked && declined && declined == fleet_count(fleet))
        return STATUS_FAILED;
    return check_required(shared, fleet);
}
