/* vmperf doctor: finds the settings that make a VM slow. */
#include "analysis/vm_match.h"
#include "base/command.h"
#include "base/log.h"
#include "base/scope.h"
#include "base/text.h"
#include "cmd/commands.h"
#include "cmd/emulated_vms.h"
#include "cmd/runtime.h"
#include "cmd/vm_flags.h"
#include "collect/agents/verdict.h"
#include "collect/settings/examination.h"
#include "io/loop.h"
#include "views/text/doctor_output.h"

enum {
    STATUS_WARNING = 20,
    /* It gives up on the agents once nothing has answered for this long. */
    SILENCE_LIMIT_MS = 2000,
};

enum {
    OPTION_JSON,
    OPTION_IGNORE,
};

static const struct option_spec specs[] = {
    {OPTION_JSON, 0, "json", NULL, "JSON Lines: an object for each VM"},
    {OPTION_IGNORE, 0, "ignore", "CODE,...", "leave these checks out, also of the exit status"},
    {0},
};

/* One VM of the host, or one guest. */
struct patient {
    struct doctor *doctor;
    struct examination *examination;
    const struct vm_process *vm;
    struct guest *guest;           /* NULL if it has no link to offer */
    struct guest_verdict *verdict; /* likewise */
    bool is_chosen, lacks_kvm, awaits_agent, is_done;
};

struct doctor {
    struct vm_filter filter;
    bool json, is_ignored[CHECK_COUNT];
    struct runtime runtime;
    struct fleet *fleet;
    struct host_probe *host_probe;
    struct examiner *examiner;
    uv_timer_t *timer;
    vm_process_vec emulated;
    VEC(struct patient *) patients;
    size_t waiting; /* for patients, and for the scan */
    int status;
};

static int ignore_check(struct doctor *doctor, const char *code, struct error *error)
{
    struct text_nearest nearest = {.typed = code};
    for (enum check_id id = 0; id < CHECK_COUNT; id++) {
        if (text_equal(check_table[id].code, code)) {
            doctor->is_ignored[id] = true;
            return 0;
        }
        text_nearest_offer(&nearest, check_table[id].code);
    }
    return error_set(error, "there is no check \"%s\"; the nearest is \"%s\"", code, nearest.best);
}

static int apply_option(void *target, int id, const char *value, struct error *error)
{
    struct doctor *doctor = target;
    doctor->json |= id == OPTION_JSON;
    AUTO_FREE char *list = id == OPTION_IGNORE ? memory_copy(value, strlen(value) + 1) : NULL;
    for (char *rest = list, *code; (code = strsep(&rest, ", "));)
        if (code[0] && ignore_check(doctor, code, error) < 0)
            return -1;
    return 0;
}

static void on_silence(uv_timer_t *timer)
{
    uv_stop(timer->loop);
}

static void count_down(struct doctor *doctor)
{
    if (--doctor->waiting == 0)
        uv_stop(&doctor->runtime.loop);
}

static void on_progress(void *context)
{
    struct patient *patient = context;
    uv_timer_start(patient->doctor->timer, on_silence, SILENCE_LIMIT_MS, 0);
    if (patient->is_done || patient->awaits_agent || !examination_is_complete(patient->examination))
        return;
    patient->is_done = true;
    count_down(patient->doctor);
}

static void on_verdict(void *context)
{
    ((struct patient *)context)->awaits_agent = false;
    on_progress(context);
}

static struct patient *add_patient(struct doctor *doctor, const struct vm_process *vm, struct guest *guest)
{
    struct patient *patient = NEW(struct patient);
    *patient = (struct patient){doctor, .vm = vm, .guest = guest, .is_chosen = guest, .awaits_agent = guest};
    patient->examination = examination_create(doctor->examiner, vm, guest, on_progress, patient);
    VEC_PUSH(&doctor->patients, patient);
    doctor->waiting++;
    return patient;
}

static void on_added(void *context, struct guest *guest)
{
    struct doctor *doctor = context;
    struct patient *patient = guest->owner = add_patient(doctor, &guest->vm, guest);
    patient->verdict = guest_verdict_create(
        &(struct verdict_options){&doctor->runtime.loop, doctor->host_probe, guest, on_verdict, patient},
        NULL);
}

static void on_changed(void *context, struct guest *guest)
{
    (void)context;
    struct patient *patient = guest->owner;
    examination_ask_guest(patient->examination);
    if (guest_agent_status(guest) == AGENT_CONNECTED)
        guest_verdict_ask(patient->verdict);
    else
        on_verdict(patient);
}

static bool is_chosen(const struct vm_filter *filter, const struct vm_identity *vm)
{
    VEC_EACH(pattern, &filter->vms)
        if (vm_match(*pattern, vm))
            return true;
    return !vm_filter_is_set(filter);
}

/* Returns whether any was chosen. Without the right to see which processes have KVM, all would seem to lack
 * it. */
static bool add_emulated_vms(struct doctor *doctor)
{
    bool any = false;
    if (doctor->runtime.plan.allows[REQUEST_SCAN] && !fleet_visibility_warning(doctor->fleet))
        emulated_vms_find(&doctor->emulated, fleet_host_vms(doctor->fleet));
    VEC_EACH(vm, &doctor->emulated) {
        if (!is_chosen(&doctor->filter, &vm->identity))
            continue;
        struct patient *patient = add_patient(doctor, vm, NULL);
        any = patient->is_chosen = patient->lacks_kvm = true;
    }
    return any;
}

static void on_scanned(void *context, const struct error *failure)
{
    struct doctor *doctor = context;
    struct error error;
    if (fleet_visibility_warning(doctor->fleet))
        log_message("%s", fleet_visibility_warning(doctor->fleet));
    if (failure)
        doctor->status = command_fail(STATUS_FAILED, failure);
    else if (!add_emulated_vms(doctor) && fleet_check_choice(doctor->fleet, &error) < 0)
        doctor->status = command_fail(error.code ? STATUS_FAILED : STATUS_USAGE, &error);
    if (doctor->status != STATUS_OK) {
        uv_stop(&doctor->runtime.loop);
        return;
    }
    /* The others may be pinned to the same CPUs. */
    VEC_EACH(vm, fleet_host_vms(doctor->fleet)) {
        bool is_known = !vm_filter_is_set(&doctor->filter);
        for (size_t i = 0; !is_known && i < fleet_count(doctor->fleet); i++)
            is_known = fleet_guest(doctor->fleet, i)->vm.identity.pid == vm->identity.pid;
        if (!is_known)
            add_patient(doctor, vm, NULL);
    }
    uv_timer_start(doctor->timer, on_silence, SILENCE_LIMIT_MS, 0);
    count_down(doctor);
}

static void write_results(struct doctor *doctor)
{
    struct check_result results[CHECK_COUNT];
    bool is_first = true;
    VEC_EACH(each, &doctor->patients) {
        const struct patient *patient = *each;
        if (!patient->is_chosen)
            continue;
        examination_judge(patient->examination,
                          patient->verdict ? guest_verdict_state(patient->verdict) : NULL, patient->lacks_kvm,
                          results);
        for (enum check_id id = 0; id < CHECK_COUNT; id++) {
            results[id].outcome = doctor->is_ignored[id] ? CHECK_PASSED : results[id].outcome;
            doctor->status = results[id].outcome == CHECK_WARNING ? STATUS_WARNING : doctor->status;
        }
        fputs(is_first || doctor->json ? "" : "\n", stdout);
        is_first = false;
        (doctor->json ? doctor_write_json : doctor_write_text)(stdout, &patient->vm->identity, results);
    }
}

static void examine(struct doctor *doctor)
{
    struct runtime *runtime = &doctor->runtime;
    struct error error;
    fleet_plan(&runtime->plan, &doctor->filter);
    examiner_plan(&runtime->plan);
    if (runtime->plan.allows[REQUEST_SCAN])
        host_probe_plan(&runtime->plan, NULL);
    if (runtime_start(runtime, NULL, doctor->filter.local, &error) < 0) {
        doctor->status = command_fail(STATUS_FAILED, &error);
        return;
    }
    doctor->host_probe = host_probe_create(runtime->broker);
    doctor->examiner = examiner_create(runtime->broker);
    doctor->timer = loop_timer_create(&runtime->loop, NULL);
    doctor->fleet = runtime_create_fleet(
        runtime, (struct fleet_options){.filter = &doctor->filter,
                                        .hooks = {doctor, on_scanned, on_added, .changed = on_changed}});
    doctor->waiting = 1;
    fleet_scan(doctor->fleet);
    uv_run(&runtime->loop, UV_RUN_DEFAULT);
    if (doctor->status == STATUS_OK)
        write_results(doctor);
}

static void doctor_deinit(struct doctor *doctor)
{
    VEC_EACH(each, &doctor->patients) {
        examination_destroy((*each)->examination);
        if ((*each)->verdict)
            guest_verdict_destroy((*each)->verdict);
        free(*each);
    }
    VEC_FREE(&doctor->patients);
    VEC_FREE(&doctor->emulated);
    loop_handle_destroy(doctor->timer);
    fleet_destroy(doctor->fleet);
    examiner_destroy(doctor->examiner);
    host_probe_destroy(doctor->host_probe);
    runtime_deinit(&doctor->runtime);
    vm_filter_deinit(&doctor->filter);
}

int doctor_command(int argc, char **argv)
{
    struct doctor doctor = {0};
    const struct option_group groups[] = {vm_filter_options(&doctor.filter),
                                          {"Options", specs, apply_option, &doctor}};
    struct options options = {
        .usage = "vmperf doctor [--vm VM | --agent ADDRESS | --local] [--json] [--ignore CODE,...]",
        .about = "Finds the settings that make a VM slow, in its VMM, its host and its guest, and gives the "
                 "fix for\n"
                 "each. It changes nothing. The exit status is 20 if there is a warning.",
        .examples = "  sudo vmperf doctor\n  sudo vmperf doctor --vm web1 --json --ignore user-networking\n"
                    "  vmperf doctor --local",
        .groups = groups,
        .group_count = ARRAY_COUNT(groups),
    };
    if (options_parse(&options, argc, argv, &doctor.status)) {
        doctor.status = STATUS_OK;
        examine(&doctor);
    }
    doctor_deinit(&doctor);
    return doctor.status;
}
