#include <jansson.h>
#include <math.h>

#include "analysis/diff/cause.h"
#include "views/text/comparison_output.h"

static const char *const status_names[] = {
    [CHANGE_REAL] = "changed",
    [CHANGE_UNCLEAR] = "unclear",
    [CHANGE_NONE] = "unchanged",
    [CHANGE_NOT_COMPARABLE] = "not-comparable",
};

static json_t *number_json(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

static json_t *changes_json(const change_vec *changes)
{
    json_t *list = json_array();
    VEC_EACH(change, changes)
        json_array_append_new(
            list, json_pack("{s:s, s:s, s:o, s:o, s:o, s:o, s:s, s:b}", "metric", change->rate.key, "unit",
                            rate_unit_name(change->rate.unit), "before", number_json(change->values[BEFORE]),
                            "after", number_json(change->values[AFTER]), "change",
                            number_json(change_relative(change)), "noise", number_json(change->noise),
                            "status", status_names[change->status], "estimate", change->rate.estimate));
    return list;
}

static const char *explanation_of(const struct diff_cause *cause)
{
    return cause->explanation[0] ? cause->explanation : NULL;
}

static json_t *seconds_json(const struct target_snapshot *target)
{
    return target && target->span_ns != UNMEASURED ? json_real((double)target->span_ns / 1e9) : json_null();
}

static json_t *target_json(const struct target_comparison *target)
{
    const char *only_in = !target->targets[AFTER] ? "before" : !target->targets[BEFORE] ? "after" : NULL;
    return json_pack("{s:s, s:s?, s:{s:o, s:o}, s:s?, s:s, s:s?, s:o}", "name",
                     target_comparison_latest(target)->name, "only_in", only_in, "seconds", "before",
                     seconds_json(target->targets[BEFORE]), "after", seconds_json(target->targets[AFTER]),
                     "incomplete", incomplete_name(target_comparison_incomplete(target)), "cause",
                     diff_cause_code(target->attribution.id), "explanation",
                     explanation_of(&target->attribution), "rates", changes_json(&target->changes));
}

static json_t *side_json(const struct vm_snapshot *vm)
{
    if (!vm)
        return json_null();
    return json_pack("{s:s, s:s, s:f}", "name", vm->vm.name, "id", vm->vm.id, "seconds",
                     (double)vm->span_ns / 1e9);
}

void comparison_write_json(FILE *out, const struct comparison *comparison)
{
    VEC_EACH(vm, &comparison->vms) {
        json_t *targets = json_array();
        VEC_EACH(target, &vm->targets)
            json_array_append_new(targets, target_json(target));
        const struct vm_identity *identity = &vm_comparison_latest(vm)->vm;
        json_t *line = json_pack(
            "{s:i, s:s, s:{s:s, s:s}, s:o, s:o, s:s, s:s?, s:o, s:o}", "schema", 1, "type", "diff", "vm",
            "name", identity->name, "id", identity->id, "before", side_json(vm->vms[BEFORE]), "after",
            side_json(vm->vms[AFTER]), "cause", diff_cause_code(vm->attribution.id), "explanation",
            explanation_of(&vm->attribution), "rates", changes_json(&vm->changes), "targets", targets);
        json_dumpf(line, out, JSON_COMPACT | JSON_REAL_PRECISION(9));
        fputc('\n', out);
        json_decref(line);
    }
}
