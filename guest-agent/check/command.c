#include "base/command.h"
#include "base/scope.h"
#include "check/check.h"
#include "probe/probe.h"
#include "vpmu_check/check.h"

static int check_here(struct check *check)
{
    AUTO_FREE struct facts *facts = NEW(struct facts);
    struct error error;
    facts_init(facts, SCOPE_LOCAL);
    if (probe_machine(&check->required.events, false, &facts->guest, &error) < 0)
        return command_fail(STATUS_FAILED, &error);
    if (check_open_output(check) != STATUS_OK)
        return STATUS_FAILED;
    int status = check_conclude(check, facts);
    if (check->has_saved && output_file_step(&check->saved_facts, OUTPUT_PUBLISH, &error) < 0)
        return command_fail(STATUS_FAILED, &error);
    return status;
}

int agent_check_command(int argc, char **argv)
{
    struct check check;
    check_init(&check);
    const struct option_group groups[] = {check_options(&check)};
    struct options options = {
        .usage = "vmperf-agent check " CHECK_USAGE,
        .about = "Tests this machine's hardware counters on workloads with known counts. If they do not "
                 "work,\nit says why and how to fix it. It needs no daemon and no root, and changes "
                 "nothing.\n\n" CHECK_STATUSES,
        .examples = "  vmperf-agent check\n"
                    "  vmperf-agent check --require cycles,cache-misses --min-counters 4 --json",
        .groups = groups,
        .group_count = ARRAY_COUNT(groups),
    };
    int status;
    if (!options_parse(&options, argc, argv, &status))
        return status;
    status = check_prepare(&check, true);
    if (status == STATUS_OK)
        status = check.facts_path ? check_judge_file(&check, NULL) : check_here(&check);
    check_deinit(&check);
    return status;
}
