#include "diagnose/evidence.h"

#include <inttypes.h>

#include "base/text.h"
#include "diagnose/outcome.h"
#include "diagnose/rules.h"

struct evidence_writer {
    evidence_line_fn *line;
    void *context;
    const char *prefix;
    char text[1024];
};

#define SAY(writer, ...)                                                                                     \
    (TEXT_COPY((writer)->text, (writer)->prefix), TEXT_APPEND((writer)->text, __VA_ARGS__),                  \
     (writer)->line((writer)->context, (writer)->text))

static void describe_trial(enum event_kind kind, const struct trial *trial, char *text, size_t size)
{
    char number[TEXT_NUMBER_SIZE];
    if (trial->running_ns == 0) {
        text_append(text, size, "never got a counter");
        return;
    }
    struct expected_count expected = outcome_expected_count(kind, trial);
    text_append(text, size, "read %s", text_thousands(trial->count, number));
    if (trial->running_ns < trial->enabled_ns)
        text_append(text, size, " in part of the run");
    else if (expected.exact != UNMEASURED)
        text_append(text, size, ", expected %s", text_thousands(expected.exact, number));
    else if (trial->count > expected.max)
        text_append(text, size, ", expected at most %s", text_thousands(expected.max, number));
    else if (expected.min == 0)
        text_append(text, size, ", with no expected count");
    else
        text_append(text, size, ", expected at least %s", text_thousands(expected.min, number));
}

void evidence_describe_event(const struct event_facts *event, char *text, size_t size)
{
    text[0] = '\0';
    if (event->open != OPEN_OK) {
        text_append(text, size, "does not open (%s)", open_result_names[event->open]);
        return;
    }
    if (event->kind == KIND_SOFTWARE) {
        text_append(text, size, "opens, and needs no PMU");
        return;
    }
    describe_trial(event->kind, &event->alone, text, size);
    if (event->together.rounds > 0 && !outcome_is_good(outcome_of_trial(event->kind, &event->together))) {
        text_append(text, size, "; together with the other events it ");
        describe_trial(event->kind, &event->together, text, size);
    }
}

static void list_identity(struct evidence_writer *writer, const struct machine_facts *machine)
{
    if (machine->kernel[0])
        SAY(writer, "Linux %s on %s", machine->kernel, machine->architecture);
    if (machine->dmi_vendor[0] || machine->dmi_product[0])
        SAY(writer, "DMI says \"%s\", \"%s\"", machine->dmi_vendor, machine->dmi_product);
    else if (machine->acpi_oem[0])
        SAY(writer, "ACPI's OEM id is \"%s\"", machine->acpi_oem);
    else if (machine->qemu_device_tree == 1)
        SAY(writer, "the device tree is QEMU's");
    if (machine->hypervisor[0])
        SAY(writer, "CPUID's hypervisor is \"%s\"", machine->hypervisor);
    if (machine->confidential[0])
        SAY(writer, "it is a confidential VM (%s)", machine->confidential);
    if (machine->kernel_log[0])
        SAY(writer, "the kernel's log says \"%s\"", machine->kernel_log);
    if (strstr(machine->kernel_log, "Broken PMU"))
        SAY(writer, "that line means that the PMU's registers did not keep what was written, as in a VM with "
                    "no vPMU");
}

static void list_access(struct evidence_writer *writer, const struct machine_facts *machine)
{
    if (machine->software != OPEN_OK)
        SAY(writer, "even task-clock, a software event, does not open (%s)",
            open_result_names[machine->software]);
    else if (outcome_alone(machine_facts_event(machine, "cycles")) == OUTCOME_MISSING)
        SAY(writer, "software events open, so permissions are not the problem");
    else if (machine->privileged == 0 && machine->paranoid == 2)
        SAY(writer, "this user may count only user mode (:u) of its own processes");
}

static void list_counters(struct evidence_writer *writer, const struct machine_facts *machine)
{
    char holders[HOLDERS_TEXT_SIZE];
    if (machine->counters_offered > machine->counters && machine->counters >= 0 &&
        machine->counters_free >= 0)
        SAY(writer, "the PMU claims %" PRId64 " counters; free: %" PRId64 "; counting correctly: %" PRId64,
            machine->counters_offered, machine->counters_free, machine->counters);
    if (machine->samples == 0)
        SAY(writer, "counting works, but no overflow interrupt arrives: sample cpu-clock instead");
    if (machine->nmi_watchdog == 1 && machine->core_pmus > 0)
        SAY(writer, "the NMI watchdog holds a counter");
    if (machine->holder_count > 0)
        SAY(writer, "perf events are open in %s", holders_describe(machine, holders));
    else if (machine->holders_seen == 0)
        SAY(writer, "no other process has perf events open");
}

static void list_host(struct evidence_writer *writer, const struct host_facts *host)
{
    if (host->machine.hybrid == 1)
        SAY(writer, "the CPU is hybrid: it has the PMUs cpu_core and cpu_atom");
    if (host->enable_pmu == 0)
        SAY(writer, "kvm.enable_pmu is N");
    if (host->mediated == 1)
        SAY(writer, "the mediated vPMU is on, so vmperf counts nothing in guest mode from the host");
}

static void list_host_of_vm(struct evidence_writer *writer, const struct facts *facts)
{
    const struct machine_facts *host = &facts->host.machine;
    if (text_equal(facts->vm.vmm, "qemu") && facts->vm.cpu_option[0])
        SAY(writer, "QEMU's CPU is \"%s\"", facts->vm.cpu_option);
    writer->prefix = "host: ";
    char description[256];
    evidence_describe_event(machine_facts_event(host, "instructions"), description, sizeof description);
    SAY(writer, "instructions %s", description);
    list_counters(writer, host);
}

void evidence_list(const struct facts *facts, evidence_line_fn *line, void *context)
{
    struct evidence_writer writer = {.line = line, .context = context, .prefix = ""};
    const struct machine_facts *machine = rules_subject(facts);
    if (machine) {
        list_identity(&writer, machine);
        list_access(&writer, machine);
        list_counters(&writer, machine);
    }
    if (facts->has_host && facts->scope != SCOPE_HOST)
        list_host_of_vm(&writer, facts);
    if (facts->has_host)
        list_host(&writer, &facts->host);
}
