#include "views/text/why_output.h"

#include <math.h>

#include "analysis/derived.h"
#include "analysis/guest_findings.h"
#include "analysis/why/why.h"
#include "base/clock.h"
#include "base/text.h"
#include "views/text/formats.h"

enum {
    INDENT = 8
};

static void write_answer(FILE *file, const char *kind, const char *name, const struct vm_snapshot *vm,
                         const struct target_snapshot *target, const struct snapshot *others)
{
    struct why_answer answer;
    char summary[WHY_SUMMARY_SIZE];
    why_explain(&answer, vm, target, others);
    why_summarise(&answer, summary);
    fprintf(file, "\n%s%s%s%s%s\n", kind, name, summary[0] ? " " : ":", summary, summary[0] ? "." : "");
    VEC_EACH(cause, &answer.causes) {
        char share[TEXT_NUMBER_SIZE] = "?";
        if (cause->code != WHY_NOT_ENOUGH_EVIDENCE || answer.causes.count > 1)
            TEXT_FORMAT(share, "%s%.0f%%", cause->is_estimate ? "~" : "", 100 * cause->share);
        bool is_doubt = cause->code == WHY_NOT_ENOUGH_EVIDENCE;
        text_write_wrapped(
            file, fprintf(file, "%*s %s", INDENT - 2, share, is_doubt ? " not enough evidence:" : ""), INDENT,
            cause->message);
        /* It may hold a command, which must stay on one line. */
        fprintf(file, "%*stry: %s\n", INDENT, "", cause->next);
    }
    if (target && target->incomplete != INCOMPLETE_NONE && !isnan(answer.got_cpus))
        fprintf(file, "  Its times may be low: %s.\n", incomplete_explanation(target->incomplete));
    why_answer_deinit(&answer);
}

static int most_active_first(const void *left, const void *right)
{
    uint64_t one = quantity_or_zero(target_active_ns(*(const struct target_snapshot *const *)left));
    uint64_t other = quantity_or_zero(target_active_ns(*(const struct target_snapshot *const *)right));
    return (one < other) - (one > other);
}

void why_write_text(FILE *file, const struct vm_snapshot *vm, const struct snapshot *others)
{
    VEC(const struct target_snapshot *) targets = {0};
    VEC_EACH(target, &vm->targets)
        if (why_is_worth_showing(vm, target))
            VEC_PUSH(&targets, target);
    VEC_SORT(&targets, most_active_first);
    fprintf(file, "%s, over %.1f s", vm->vm.name, (double)vm->span_ns / (double)NS_PER_SECOND);
    if (vm->has_host && derived_ratio(vm_snapshot_timed_ns(vm), vm->span_ns) < 0.95)
        fprintf(file, ", of which the host measured %.1f s",
                (double)vm_snapshot_timed_ns(vm) / (double)NS_PER_SECOND);
    if (vm->agent != AGENT_CONNECTED)
        fprintf(file, " (agent %s)", agent_status_name(vm->agent));
    fputs(":\n", file);
    VEC_EACH(target, &targets)
        write_answer(file, "", (*target)->name, vm, *target, others);
    if (targets.count == 0 && vm->targets.count > 0)
        fputs("\nNo process in the guest was busy or waiting.\n", file);
    if (vm->has_host || targets.count == 0)
        write_answer(file, "The whole VM", "", vm, NULL, others);
    VEC_EACH(finding, &vm->findings)
        if (text_equal(finding->code, "observer-effect"))
            text_write_wrapped(file, fprintf(file, "\nNote:"), 2, finding->message);
    VEC_FREE(&targets);
}

static json_t *json_of_culprit(const struct why_culprit *culprit)
{
    if (!culprit->kind)
        return json_null();
    return json_pack("{ss so so so}", "kind", culprit->kind, "name", json_of_text(culprit->name), "pid",
                     culprit->pid ? json_integer(culprit->pid) : json_null(), "process",
                     json_of_text(culprit->process));
}

static json_t *json_of_causes(const struct vm_snapshot *vm, const struct target_snapshot *target,
                              const struct snapshot *others)
{
    struct why_answer answer;
    json_t *list = json_array();
    why_explain(&answer, vm, target, others);
    VEC_EACH(cause, &answer.causes)
        json_array_append_new(list,
                              json_pack("{ss sf sb so so so}", "code", why_code_name(cause->code), "share",
                                        round(cause->share * 1e4) / 1e4, "estimate", cause->is_estimate,
                                        "culprit", json_of_culprit(&cause->culprit), "message",
                                        json_of_text(cause->message), "next", json_of_text(cause->next)));
    why_answer_deinit(&answer);
    return list;
}

void why_write_json(FILE *file, const struct vm_snapshot *vm, const struct snapshot *others)
{
    json_t *targets = json_array();
    VEC_EACH(target, &vm->targets)
        json_array_append_new(targets, json_pack("{so so so so so}", "name", json_of_text(target->name),
                                                 "seconds", json_of_seconds(target->span_ns), "incomplete",
                                                 json_of_text(incomplete_name(target->incomplete)), "time",
                                                 json_of_time_parts(target), "causes",
                                                 json_of_causes(vm, target, others)));
    json_write_line(file, json_pack("{si ss so so so so so}", "schema", OUTPUT_SCHEMA, "type", "why", "vm",
                                    json_of_vm(&vm->vm), "agent", json_of_agent(vm->agent), "seconds",
                                    json_of_seconds(vm->span_ns), "causes", json_of_causes(vm, NULL, others),
                                    "targets", targets));
}
