#include <math.h>

#include "analysis/derived.h"
#include "base/text.h"
#include "views/text/comparison_output.h"

enum {
    LABEL_WIDTH = 32,
    CELL_SIZE = FIGURE_TEXT_SIZE + 8,
};

/* Which marks were used, for the legend. */
struct marks {
    bool real, unclear, estimate;
};

static const char *value_cell(const struct change *change, enum side side, char cell[CELL_SIZE])
{
    char number[FIGURE_TEXT_SIZE];
    text_format(cell, CELL_SIZE, "%s%s", change->rate.estimate && !isnan(change->values[side]) ? "~" : "",
                figure_format(change->rate.unit, change->values[side], number));
    return cell;
}

static const char *change_cell(const struct change *change, char cell[CELL_SIZE])
{
    double difference = change->values[AFTER] - change->values[BEFORE], relative = change_relative(change);
    char number[FIGURE_TEXT_SIZE];
    if (isnan(difference))
        text_copy(cell, CELL_SIZE, "-");
    else if (change->rate.unit == UNIT_SHARE)
        text_format(cell, CELL_SIZE, "%+.1f pt", 100 * difference);
    else if (relative < 10 && change->values[BEFORE] >= change->rate.least_change)
        text_format(cell, CELL_SIZE, "%+.1f%%", 100 * relative);
    else /* A percentage of next to nothing would mislead. */
        text_format(cell, CELL_SIZE, "%c%s", difference < 0 ? '-' : '+',
                    figure_format(change->rate.unit, fabs(difference), number));
    /* What rounds to nothing has no direction. */
    return isnan(difference) || strpbrk(cell, "123456789") ? cell : cell + 1;
}

static void write_changes(FILE *out, const change_vec *changes, int indent, struct marks *marks)
{
    VEC_EACH(change, changes) {
        bool rare = fmax(change->values[BEFORE], change->values[AFTER]) < change->rate.least_change;
        if ((change->rate.role == ROLE_EXIT_REASON && rare) ||
            (change->rate.role == ROLE_CAUSE && change->status >= CHANGE_NONE))
            continue;
        char label[RATE_KEY_SIZE], before[CELL_SIZE], after[CELL_SIZE], size[CELL_SIZE],
            noise[FIGURE_TEXT_SIZE];
        bool real = change->status == CHANGE_REAL, unclear = change->status == CHANGE_UNCLEAR;
        fprintf(out, "%*s%c %-*s %9s %9s %10s %9s\n", indent, "",
                real      ? '*'
                : unclear ? '?'
                          : ' ',
                LABEL_WIDTH - indent, rate_label(&change->rate, label), value_cell(change, BEFORE, before),
                value_cell(change, AFTER, after), change_cell(change, size),
                figure_format(change->rate.unit, change->noise, noise));
        marks->real |= real;
        marks->unclear |= unclear;
        marks->estimate |= change->rate.estimate;
    }
}

/* `said` is an explanation that is not worth repeating. */
static void write_attribution(FILE *out, const struct diff_cause *cause, bool before, bool after,
                              const char *said)
{
    const char *words = cause->id == NO_CAUSE                    ? "no change"
                        : cause->id == CAUSE_own_work            ? "the application's own work"
                        : cause->id == CAUSE_not_enough_evidence ? "not enough evidence"
                                                                 : cause_table[cause->id].code;
    if (!before || !after)
        fprintf(out, ": only %s\n", before ? "before" : "after");
    else if (cause->explanation[0] && !text_equal(cause->explanation, said))
        fprintf(out, ": %s: %s\n", words, cause->explanation);
    else
        fprintf(out, ": %s\n", words);
}

static void write_short_spans(FILE *out, const struct vm_comparison *vm,
                              const struct target_comparison *target)
{
    for (enum side side = BEFORE; side < SIDES; side++) {
        const struct target_snapshot *part = target->targets[side];
        char own[TEXT_NUMBER_SIZE], whole[TEXT_NUMBER_SIZE];
        if (part && vm->vms[side] && derived_ratio(part->span_ns, vm->vms[side]->span_ns) < 0.9)
            fprintf(out, "      %s: over only %s of %s\n", side == BEFORE ? "before" : "after",
                    text_duration(part->span_ns, own), text_duration(vm->vms[side]->span_ns, whole));
    }
}

static void write_vm(FILE *out, const struct vm_comparison *vm, struct marks *marks)
{
    const char *name = vm_comparison_latest(vm)->vm.name;
    fprintf(out, "\n%s", name);
    if (vm->vms[BEFORE] && !text_equal(vm->vms[BEFORE]->vm.name, name))
        fprintf(out, " (before: %s)", vm->vms[BEFORE]->vm.name);
    write_attribution(out, &vm->attribution, vm->vms[BEFORE], vm->vms[AFTER], "");
    if (vm->changes.count || vm->targets.count)
        fprintf(out, "  %*s %9s %9s %10s %9s\n", LABEL_WIDTH, "", "BEFORE", "AFTER", "CHANGE", "NOISE");
    write_changes(out, &vm->changes, 2, marks);
    VEC_EACH(target, &vm->targets) {
        fprintf(out, "  target %s", target_comparison_latest(target)->name);
        write_attribution(out, &target->attribution, target->targets[BEFORE], target->targets[AFTER],
                          vm->attribution.explanation);
        write_changes(out, &target->changes, 4, marks);
        write_short_spans(out, vm, target);
        enum incomplete incomplete = target_comparison_incomplete(target);
        if (incomplete != INCOMPLETE_NONE)
            fprintf(out, "      may be low: %s\n", incomplete_explanation(incomplete));
    }
}

void comparison_write_text(FILE *out, const struct comparison *comparison)
{
    struct marks marks = {0};
    VEC_EACH(vm, &comparison->vms)
        write_vm(out, vm, &marks);
    fputs("\nNOISE is the standard deviation of the intervals.\n", out);
    if (marks.real)
        fputs("* changed by more than the noise, and by enough to matter\n", out);
    if (marks.unclear)
        fputs("? differs, in too few intervals to tell that from noise\n", out);
    if (marks.estimate)
        fputs("~ an estimate\n", out);
}
