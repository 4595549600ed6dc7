#include <math.h>

#include "base/clock.h"
#include "views/text/formats.h"
#include "views/text/why_output.h"

static json_t *json_of_culprit(const struct culprit *culprit)
{
    if (!culprit->kind)
        return json_null();
    return json_pack("{ss so so so}", "kind", culprit->kind, "name", json_of_text(culprit->name), "pid",
                     culprit->pid ? json_integer(culprit->pid) : json_null(), "process",
                     json_of_text(culprit->process));
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than CHAIN_STEPS_MAX */
static json_t *json_of_chain(const struct why_report *report, const struct chain *chain)
{
    const struct cause *cause = &chain->cause;
    const struct chain *end = chain_end(chain);
    const struct cause_type *type = &cause_table[cause->id];
    char advice[CAUSE_ADVICE_SIZE];
    json_t *evidence = json_array();
    for (size_t i = 0; i < cause->evidence_count; i++)
        json_array_append_new(evidence, json_of_text(cause->evidence[i]));
    json_t *because = json_array();
    VEC_EACH(next, &chain->because)
        json_array_append_new(because, json_of_chain(report, next));
    return json_pack("{ss sf sb so so so so sb ss so so ss? so}", "code", type->code, "share",
                     round(cause->share * 1e4) / 1e4, "estimate", cause->is_estimate, "culprit",
                     json_of_culprit(&cause->culprit), "message", json_of_text(cause->message), "next",
                     json_of_text(why_advice(report, end->vm, &end->cause, advice)), "seconds",
                     json_of_seconds(cause->ns), "problem", cause->is_problem, "layer",
                     cause_layer_name(cause->layer), "evidence", evidence, "function",
                     json_of_text(cause->function), "setting", cause->setting, "because", because);
}

static json_t *json_of_cause(const struct why_report *report, const struct vm_snapshot *vm,
                             const char *target, const struct cause *cause, const struct episode *when)
{
    struct chain chain;
    chain_init(&chain, &report->scene, vm, target, cause, when);
    json_t *object = json_of_chain(report, &chain);
    chain_deinit(&chain);
    return object;
}

static json_t *add_answer(json_t *object, const struct why_report *report, const struct vm_snapshot *vm,
                          const struct target_snapshot *target)
{
    struct answer answer;
    json_t *causes = json_array();
    answer_find(&answer, vm, target);
    VEC_EACH(cause, &answer.causes)
        json_array_append_new(causes, json_of_cause(report, vm, target ? target->name : NULL, cause, NULL));
    json_object_set_new(object, "causes", causes);
    json_object_set_new(object, "base",
                        answer.base_ns == UNMEASURED
                            ? json_null()
                            : json_pack("{ss so}", "kind", answer.base_is_span ? "span" : "active", "seconds",
                                        json_of_seconds(answer.base_ns)));
    answer_deinit(&answer);
    return object;
}

static json_t *json_of_episodes(const struct why_report *report, const struct verdict *verdict)
{
    json_t *list = json_array();
    char from[CLOCK_TEXT_SIZE], to[CLOCK_TEXT_SIZE];
    VEC_EACH(episode, verdict->episodes)
        json_array_append_new(
            list, json_pack("{ss ss so so so}", "from", clock_format(episode->from_ns, from), "to",
                            clock_format(episode->to_ns, to), "seconds", json_of_seconds(episode->span_ns),
                            "target", json_of_text(episode->target), "cause",
                            json_of_cause(report, verdict->vm, episode->target, &episode->cause, episode)));
    return list;
}

static json_t *json_of_gaps(const struct why_report *report)
{
    json_t *list = json_array();
    char from[CLOCK_TEXT_SIZE], to[CLOCK_TEXT_SIZE];
    VEC_EACH(gap, &report->gaps)
        json_array_append_new(list, json_pack("{ss ss}", "from", clock_format(gap->from_ns, from), "to",
                                              clock_format(gap->to_ns, to)));
    return list;
}

void why_write_json(FILE *file, const struct why_report *report)
{
    VEC_EACH(verdict, &report->verdicts) {
        const struct vm_snapshot *vm = verdict->vm;
        json_t *targets = json_array();
        VEC_EACH(target, &vm->targets) {
            json_t *entry = json_pack("{so so so so so}", "name", json_of_text(target->name), "seconds",
                                      json_of_seconds(target->span_ns), "incomplete",
                                      json_of_text(incomplete_name(target->incomplete)), "time",
                                      json_of_target_figures(target, "time"), "waits",
                                      json_of_target_figures(target, "waits"));
            json_array_append_new(targets, add_answer(entry, report, vm, target));
        }
        json_t *object =
            json_pack("{si ss so so so}", "schema", OUTPUT_SCHEMA, "type", "why", "vm", json_of_vm(&vm->vm),
                      "agent", json_of_agent(vm->agent), "seconds", json_of_seconds(vm->span_ns));
        json_object_set_new(add_answer(object, report, vm, NULL), "targets", targets);
        json_object_set_new(object, "episodes", json_of_episodes(report, verdict));
        if (report->is_of_history)
            json_object_set_new(object, "gaps", json_of_gaps(report));
        json_write_line(file, object);
    }
}
