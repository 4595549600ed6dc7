/* cause-alerts: prints the rules of host-collector/package/alerts.yml that come from the table of causes. */
#include <stdio.h>

#include "analysis/delays.h"

static void write_rule(const struct cause_type *cause, const char *name, bool is_of_vm)
{
    const char *metric = is_of_vm ? "vmperf_vm_delay_seconds_total" : "vmperf_target_delay_seconds_total";
    printf("      - alert: %s\n"
           "        expr: |\n"
           "          (rate(%s{cause=\"%s\"}[5m]) >= %g)\n"
           "            / ignoring (cause) sum without (cause) (rate(%s[5m])) >= %g\n"
           "        for: 10m\n"
           "        labels:\n"
           "          severity: warning\n"
           "        annotations:\n"
           "          summary: \"%s{{ $labels.vm }} spends {{ $value | humanizePercentage }} of its active "
           "time %s\"\n"
           "          description: 'On its host, this says why: vmperf why --vm id:{{ $labels.vm_id }}'\n",
           name, metric, cause->code, cause->problem.cpus, metric, cause->problem.share,
           is_of_vm ? "" : "{{ $labels.target }} in ", cause->label);
}

int main(void)
{
    puts("  # The thresholds of these rules are those at which vmperf why calls a cause a problem.\n"
         "  - name: vmperf-causes\n"
         "    rules:");
    for (const struct cause_type *cause = cause_table; cause < cause_table + CAUSE_COUNT; cause++) {
        if (cause->alert)
            write_rule(cause, cause->alert, true);
        if (cause->target_alert)
            write_rule(cause, cause->target_alert, false);
    }
    return 0;
}
