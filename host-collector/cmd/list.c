#include "base/clock.h"
#include "base/command.h"
#include "base/log.h"
#include "base/options.h"
#include "base/text.h"
#include "cmd/commands.h"
#include "collect/agents/fleet.h"
#include "collect/agents/verdict.h"
#include "io/loop.h"
#include "views/text/formats.h"

/* Leaves time to print and to end within two seconds. */
enum {
    ANSWER_LIMIT_MS = 1700
};

static const struct option_spec specs[] = {
    {0, 0, "json", NULL, "one JSON object a line"},
    {0},
};

struct listing {
    struct fleet *fleet;
    struct verdict_source *verdicts;
    size_t waiting;
};

struct entry {
    struct listing *listing;
    struct guest_verdict *verdict;
    bool done;
};

static int apply_option(void *target, int id, const char *value, struct error *error)
{
    (void)id;
    (void)value;
    (void)error;
    *(bool *)target = true;
    return 0;
}

static void on_done(void *context)
{
    struct entry *entry = context;
    if (!entry->done && --entry->listing->waiting == 0)
        uv_stop(fleet_loop(entry->listing->fleet));
    entry->done = true;
}

static void on_added(void *context, struct guest *guest)
{
    static const event_spec_vec nothing_required;
    struct entry *entry = NEW(struct entry);
    entry->listing = context;
    entry->listing->waiting++;
    entry->verdict = guest_verdict_create(entry->listing->verdicts, guest, &nothing_required, on_done, entry);
    guest->owner = entry;
}

static void on_changed(void *context, struct guest *guest)
{
    (void)context;
    struct entry *entry = guest->owner;
    if (guest_agent_status(guest) == AGENT_CONNECTED)
        guest_verdict_ask(entry->verdict);
    else
        on_done(entry);
}

static void on_removed(void *context, struct guest *guest)
{
    (void)context;
    struct entry *entry = guest->owner;
    guest_verdict_destroy(entry->verdict);
    free(entry);
}

static void on_deadline(uv_timer_t *timer)
{
    uv_stop(timer->loop);
}

static const struct vpmu_state *vpmu_of(const struct guest *guest)
{
    const struct entry *entry = guest->owner;
    return guest_verdict_state(entry->verdict);
}

static void print_json(const struct guest *guest)
{
    json_t *object = json_pack("{si}", "schema", OUTPUT_SCHEMA);
    json_t *identity = json_of_vm(&guest->vm.identity);
    json_t *rest = json_pack("{so so so so}", "vmm", json_of_text(guest->vm.vmm), "cid",
                             guest->vm.cid ? json_integer(guest->vm.cid) : json_null(), "agent",
                             json_of_agent(guest_agent_status(guest)), "vpmu", json_of_vpmu(vpmu_of(guest)));
    json_object_update(object, identity);
    json_object_update(object, rest);
    json_decref(identity);
    json_decref(rest);
    json_write_line(stdout, object);
}

static const char *number_or_dash(uint32_t value, char text[TEXT_NUMBER_SIZE])
{
    text_format(text, TEXT_NUMBER_SIZE, "%u", value);
    return value ? text : "-";
}

static void print_table(const struct fleet *fleet)
{
    int name_width = 4, uuid_width = 4;
    for (size_t i = 0; i < fleet_count(fleet); i++) {
        name_width = MAX(name_width, (int)strlen(fleet_guest(fleet, i)->vm.identity.name));
        uuid_width = MAX(uuid_width, (int)strlen(fleet_guest(fleet, i)->vm.identity.uuid));
    }
#define ROW "%-*s  %-*s  %7s  %5s  %6s  %-12s  %s"
    printf(ROW "\n", name_width, "NAME", uuid_width, "UUID", "PID", "VCPUS", "CID", "AGENT", "VPMU");
    for (size_t i = 0; i < fleet_count(fleet); i++) {
        const struct guest *guest = fleet_guest(fleet, i);
        const struct vm_identity *vm = &guest->vm.identity;
        const struct vpmu_state *vpmu = vpmu_of(guest);
        char pid[TEXT_NUMBER_SIZE], vcpus[TEXT_NUMBER_SIZE], cid[TEXT_NUMBER_SIZE];
        printf(ROW, name_width, vm->name, uuid_width, vm->uuid[0] ? vm->uuid : "-",
               number_or_dash(vm->pid, pid), number_or_dash(vm->vcpus, vcpus),
               number_or_dash(guest->vm.cid, cid), agent_status_name(guest_agent_status(guest)),
               vpmu_status_name(vpmu->status));
        if (vpmu->reason[0] && vpmu->status != VPMU_UNKNOWN)
            printf(" (%s)", vpmu->reason);
        putchar('\n');
    }
}

/* The table cannot show that the trouble is on this side, such as a missing right. One example says it. */
static void explain_failed_dial(const struct fleet *fleet)
{
    for (size_t i = 0; i < fleet_count(fleet); i++) {
        const struct guest *guest = fleet_guest(fleet, i);
        if (guest->dial_failed) {
            log_message("%s: %s", guest->vm.identity.name, link_detail(guest->link));
            return;
        }
    }
}

static int list(struct listing *listing, bool json, uint64_t deadline_ns, struct error *error)
{
    struct fleet *fleet = listing->fleet;
    /* Held during the scan, so that the first guest with nothing to dial does not end the wait. */
    listing->waiting = 1;
    if (fleet_scan(fleet, error) < 0)
        return -1;
    if (--listing->waiting) {
        uv_timer_t *timer = loop_timer_create(fleet_loop(fleet), NULL);
        loop_timer_start_at(timer, on_deadline, deadline_ns);
        uv_run(fleet_loop(fleet), UV_RUN_DEFAULT);
        loop_handle_destroy(timer);
    }
    if (fleet_visibility_warning(fleet))
        log_message("%s", fleet_visibility_warning(fleet));
    explain_failed_dial(fleet);
    for (size_t i = 0; json && i < fleet_count(fleet); i++)
        print_json(fleet_guest(fleet, i));
    if (!fleet_count(fleet))
        log_message("no KVM VM was found on this machine");
    else if (!json)
        print_table(fleet);
    return 0;
}

int list_command(int argc, char **argv)
{
    uint64_t deadline_ns = clock_monotonic_ns() + ANSWER_LIMIT_MS * NS_PER_MS;
    bool json = false;
    const struct option_group group = {"Options", specs, apply_option, &json};
    struct options options = {
        .usage = "vmperf list [--json]",
        .about = "Lists every KVM VM on this host, with the state of its agent and its vPMU. It asks all "
                 "agents at\n"
                 "once, and ends within two seconds.",
        .groups = &group,
        .group_count = 1,
    };
    int status;
    if (!options_parse(&options, argc, argv, &status))
        return status;

    const struct vm_filter everywhere = {0};
    struct broker_plan plan = {0};
    struct listing listing = {.verdicts = verdict_source_create(&plan)};
    const struct fleet_options fleet = {
        .filter = &everywhere, .plan = &plan, .hooks = {&listing, on_added, on_changed, on_removed}};
    struct error error;
    listing.fleet = fleet_create(&fleet, &error);
    status = listing.fleet && list(&listing, json, deadline_ns, &error) == 0
                 ? STATUS_OK
                 : command_fail(STATUS_FAILED, &error);
    fleet_destroy(listing.fleet);
    verdict_source_destroy(listing.verdicts);
    broker_plan_deinit(&plan);
    return status;
}
