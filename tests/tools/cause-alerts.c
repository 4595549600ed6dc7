/* cause-alerts: prints the rules of host-collector/package/alerts.yml that come from the table of causes. */
#include <stdio.h>

#include "analysis/delays.h"

/* `level` is "vm" or "target". The recorded series exists only while the cause is a problem. */
static void write_rules(const struct cause_type *cause, const char *name, const char *level)
{
    printf(
        "      - record: vmperf:%s_held_up:ratio5m\n"
        "        expr: |\n"
        "          (rate(vmperf_%s_delay_seconds_total{cause=\"%s\"}[5m]) >= %g)\n"
        "            / ignoring (cause) sum without (cause) (rate(vmperf_%s_delay_seconds_total[5m])) >= %g\n"
        "        labels:\n"
        "          cause: %s\n",
        level, level, cause->code, cause->problem.cpus, level, cause->problem.share, cause->code);
    printf("      - alert: %s\n"
           "        expr: max without (cause) (vmperf:%s_held_up:ratio5m{cause=\"%s\"})\n"
           "        for: 10m\n"
           "        labels:\n"
           "          severity: warning\n"
           "        annotations:\n"
           "          summary: \"%s{{ $labels.vm }} spends {{ $value | humanizePercentage }} of its active "
           "time %s\"\n"
           "          description: 'On its host, this says why: vmperf why --vm id:{{ $labels.vm_id }} --at "
           "@{{ query \"vector(time() - 150)\" | first | value | printf \"%%.0f\" }}'\n",
           name, level, cause->code, level[0] == 'v' ? "" : "{{ $labels.target }} in ", cause->label);
}

int main(void)
{
    puts("  # The thresholds of these rules are those at which vmperf why calls a cause a problem.\n"
         "  - name: vmperf-causes\n"
         "    rules:");
    for (const struct cause_type *cause = cause_table; cause < cause_table + CAUSE_COUNT; cause++) {
        if (cause->alert)
            write_rules(cause, cause->alert, "vm");
        if (cause->target_alert)
            write_rules(cause, cause->target_alert, "target");
    }
    return 0;
}
