#include "base/clock.h"
#include "base/command.h"
#include "base/log.h"
#include "base/options.h"
#include "base/text.h"
#include "cmd/commands.h"
#include "cmd/runtime.h"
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
    struct runtime runtime;
    struct fleet *fleet;
    struct host_probe *host_probe;
    uint64_t deadline_ns;
    uv_timer_t *timer;
    size_t waiting; /* for VMs, and for the scan */
    struct error failure;
};

struct listed_vm {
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

static void count_down(struct listing *listing)
{
    if (--listing->waiting == 0)
        uv_stop(&listing->runtime.loop);
}

static void on_done(void *context)
{
    struct listed_vm *entry = context;
    if (!entry->done)
        count_down(entry->listing);
    entry->done = true;
}

static void on_added(void *context, struct guest *guest)
{
    struct listing *listing = context;
    struct listed_vm *entry = NEW(struct listed_vm);
    entry->listing = listing;
    listing->waiting++;
    const struct verdict_options options = {&listing->runtime.loop, listing->host_probe, guest, on_done,
                                            entry};
    entry->verdict = guest_verdict_create(&options, NULL);
    guest->owner = entry;
}

static void on_changed(void *context, struct guest *guest)
{
    (void)context;
    struct listed_vm *entry = guest->owner;
    if (guest_agent_status(guest) == AGENT_CONNECTED)
        guest_verdict_ask(entry->verdict);
    else
        on_done(entry);
}

static void on_removed(void *context, struct guest *guest)
{
    (void)context;
    struct listed_vm *entry = guest->owner;
    guest_verdict_destroy(entry->verdict);
    free(entry);
}

static void on_deadline(uv_timer_t *timer)
{
    uv_stop(timer->loop);
}

static void on_scanned(void *context, const struct error *failure)
{
    struct listing *listing = context;
    if (failure)
        listing->failure = *failure;
    /* A VMM that hangs holds up the scan, and that must not make the other VMs' agents look unreachable. */
    uint64_t earliest_ns = clock_monotonic_ns() + ANSWER_LIMIT_MS / 2 * NS_PER_MS;
    loop_timer_start_at(listing->timer, on_deadline, MAX(listing->deadline_ns, earliest_ns));
    count_down(listing);
}

static const struct vpmu_state *vpmu_of(const struct guest *guest)
{
    const struct listed_vm *entry = guest->owner;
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

/* With commas between them. */
static const char *aliases_text(const struct vm_identity *vm, char text[VM_ALIASES_SIZE])
{
    char alias[VM_NAME_SIZE];
    text[0] = '\0';
    for (size_t cursor = 0; vm_next_alias(vm, &cursor, alias);)
        text_append(text, VM_ALIASES_SIZE, "%s%s", text[0] ? "," : "", alias);
    return text;
}

static void print_table(const struct fleet *fleet)
{
    int name_width = 4, uuid_width = 4;
    for (size_t i = 0; i < fleet_count(fleet); i++) {
        name_width = MAX(name_width, text_width(fleet_guest(fleet, i)->vm.identity.name));
        uuid_width = MAX(uuid_width, (int)strlen(fleet_guest(fleet, i)->vm.identity.uuid));
    }
#define ROW "%-*s  %-*s  %7s  %5s  %6s  %-12s  %s"
    printf(ROW "\n", name_width, "NAME", uuid_width, "UUID", "PID", "VCPUS", "CID", "AGENT", "VPMU");
    for (size_t i = 0; i < fleet_count(fleet); i++) {
        const struct guest *guest = fleet_guest(fleet, i);
        const struct vm_identity *vm = &guest->vm.identity;
        const struct vpmu_state *vpmu = vpmu_of(guest);
        char pid[TEXT_NUMBER_SIZE], vcpus[TEXT_NUMBER_SIZE], cid[TEXT_NUMBER_SIZE];
        printf(ROW, text_field_width(vm->name, name_width), vm->name, uuid_width,
               vm->uuid[0] ? vm->uuid : "-", number_or_dash(vm->pid, pid), number_or_dash(vm->vcpus, vcpus),
               number_or_dash(guest->vm.cid, cid), agent_status_name(guest_agent_status(guest)),
               vpmu_status_name(vpmu->status));
        if (vpmu->reason[0] && vpmu->status != VPMU_UNKNOWN)
            printf(" (%s)", vpmu->reason);
        char aliases[VM_ALIASES_SIZE];
        if (vm->state == VM_STATE_PAUSED)
            fputs("  [paused]", stdout);
        if (vm->aliases[0])
            printf("  [also %s]", aliases_text(vm, aliases));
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

static void print_listing(const struct fleet *fleet, bool json)
{
    if (fleet_visibility_warning(fleet))
        log_message("%s", fleet_visibility_warning(fleet));
    explain_failed_dial(fleet);
    for (size_t i = 0; json && i < fleet_count(fleet); i++)
        print_json(fleet_guest(fleet, i));
    if (!fleet_count(fleet))
        log_message("no KVM VM was found on this machine");
    else if (!json)
        print_table(fleet);
}

static int list(struct listing *listing, bool json, struct error *error)
{
    static const struct vm_filter every_vm;
    struct runtime *runtime = &listing->runtime;
    fleet_plan(&runtime->plan, &every_vm);
    host_probe_plan(&runtime->plan, NULL);
    if (runtime_start(runtime, NULL, false, error) < 0)
        return -1;
    listing->host_probe = host_probe_create(runtime->broker);
    listing->fleet = runtime_create_fleet(
        runtime, (struct fleet_options){.filter = &every_vm,
                                        .hooks = {listing, on_scanned, on_added, on_changed, on_removed}});
    listing->timer = loop_timer_create(&runtime->loop, NULL);
    listing->waiting = 1;
    fleet_scan(listing->fleet);
    uv_run(&runtime->loop, UV_RUN_DEFAULT);
    *error = listing->failure;
    if (error->text[0])
        return -1;
    print_listing(listing->fleet, json);
    return 0;
}

int list_command(int argc, char **argv)
{
    struct listing listing = {.deadline_ns = clock_monotonic_ns() + ANSWER_LIMIT_MS * NS_PER_MS};
    bool json = false;
    const struct option_group group = {"Options", specs, apply_option, &json};
    struct options options = {
        .usage = "vmperf list [--json]",
        .about = "Lists every KVM VM on this host, with the state of its agent and its vPMU. It asks all "
                 "agents at\n"
                 "once, and waits two seconds at most for them.",
        .groups = &group,
        .group_count = 1,
    };
    int status;
    if (!options_parse(&options, argc, argv, &status))
        return status;

    struct error error;
    status = list(&listing, json, &error) == 0 ? STATUS_OK : command_fail(STATUS_FAILED, &error);
    loop_handle_destroy(listing.timer);
    fleet_destroy(listing.fleet);
    host_probe_destroy(listing.host_probe);
    runtime_deinit(&listing.runtime);
    return status;
}
