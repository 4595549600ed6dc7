/* The page's words and tables, which need no script. */
#include <inttypes.h>

#include "analysis/derived.h"
#include "analysis/merge/chain.h"
#include "base/clock.h"
#include "base/text.h"
#include "views/html/contents.h"
#include "views/markup/markup.h"

extern const char page_script[], page_style[];

#define LEAST_STOLEN_CPUS 0.02

enum {
    REASONS_SHOWN = 5,
    CAUSES_UNFOLDED = 1
};

/* `before` and `after` are markup; `text` is not. */
static void write_between(FILE *out, const char *before, const char *text, const char *after)
{
    fputs(before, out);
    markup_text(out, text);
    fputs(after, out);
}

static void write_figure(FILE *out, const char *element, enum figure_id id, const struct vm_snapshot *vm,
                         const struct target_snapshot *target)
{
    char text[FIGURE_TEXT_SIZE];
    fprintf(out, "<%s>%s", element, figure_is_estimate(id, vm, target) ? "~" : "");
    markup_text(out, figure_format(figure_table[id].rate.unit, figure_rate(id, vm, target), text));
    fprintf(out, "</%s>", element);
}

static void write_title(FILE *out, const char *element, enum figure_id id)
{
    fprintf(out, "<%s title=\"", element);
    markup_text(out, figure_table[id].rate.help);
    fprintf(out, "\">%s</%s>", figure_table[id].rate.title, element);
}

/* `when` may be NULL. */
static void write_finding(FILE *out, const struct page *page, const struct page_vm *vm,
                          const struct finding *finding, const struct passing_finding *when)
{
    fprintf(out, "<li%s><a href=\"#vm%td\">", when ? " class=\"passing\"" : "", vm - page->vms.items);
    write_between(out, "", vm->total->vm.name, "</a>");
    write_between(out, "<code>", finding->code, "</code>");
    write_between(out, "<p>", finding->message, "");
    char time[CLOCK_TEXT_SIZE];
    if (when)
        fprintf(out, " <small>At %s; found in %zu of %zu intervals, and not in the total.</small>",
                clock_format(when->first_wall_ns, time), when->intervals, page->span.intervals);
    fputs("</p></li>\n", out);
}

/* One box for each step of its first branch. */
static void write_chain(FILE *out, const struct chain *chain)
{
    char text[CAUSE_ADVICE_SIZE];
    for (const struct chain *step = chain; step->because.count; step = step->because.items) {
        chain_describe(step->because.items, step, text, sizeof text);
        fprintf(out, "<span class=\"step %s\">", cause_table[step->because.items[0].cause.id].code);
        write_between(out, "", text, "</span>");
    }
}

static void write_answer(FILE *out, const struct page *page, const struct page_vm *vm,
                         const struct target_snapshot *target)
{
    struct answer answer;
    char advice[CAUSE_ADVICE_SIZE];
    answer_find(&answer, vm->total, target);
    fprintf(out, "<article><h3><a href=\"#vm%td\">", vm - page->vms.items);
    write_between(out, "", target ? target->name : "The whole VM", "</a> ");
    fprintf(out, "<small>%s</small></h3>",
            answer.base_ns == UNMEASURED ? ""
            : answer.base_is_span        ? "shares of the time"
                                         : "shares of its active time");
    VEC_EACH(found, &answer.causes) {
        struct chain chain;
        chain_init(&chain, &page->scene, vm->total, target ? target->name : NULL, found, NULL);
        const struct cause *cause = &chain.cause;
        const struct chain *end = chain_end(&chain);
        bool is_doubt = cause->id == CAUSE_not_enough_evidence;
        fprintf(out, "<p class=\"%s\"><b>", cause_table[cause->id].code);
        if (cause->ns == UNMEASURED)
            fputs("?", out);
        else
            fprintf(out, "%s%.0f%%", cause->is_estimate ? "~" : "", 100 * cause->share);
        /* Only a problem has a culprit. */
        write_between(out, is_doubt ? "</b><span>not enough evidence: " : "</b><span>",
                      cause->is_problem || !cause_is_delay(cause->id) ? cause->message
                                                                      : cause_table[cause->id].label,
                      "");
        write_chain(out, &chain);
        if (cause->is_problem || is_doubt)
            write_between(out, "<small>try: ", cause_advice(&end->cause, &end->vm->vm, NULL, advice),
                          "</small>");
        fputs("</span></p>", out);
        chain_deinit(&chain);
    }
    fputs("</article>\n", out);
    answer_deinit(&answer);
}

static bool total_has(const struct page_vm *vm, const char *code)
{
    VEC_EACH(finding, &vm->total->findings)
        if (text_equal(finding->code, code))
            return true;
    return false;
}

/* What a folded VM shows of itself. */
static void write_state(FILE *out, const struct page *page, const struct page_vm *vm)
{
    size_t episodes = 0;
    VEC_EACH(each, &page->episodes)
        episodes += each->vm == vm;
    for (enum cause_id id = 0; id < CAUSE_COUNT; id++)
        if (total_has(vm, cause_table[id].code))
            fprintf(out, " <code>%s</code>", cause_table[id].code);
    fputs(" <small>", out);
    if (episodes)
        fprintf(out, "%zu episode%s &middot; ", episodes, episodes == 1 ? "" : "s");
    else if (!vm->total->findings.count)
        fputs("no problem in what was measured &middot; ", out);
    fprintf(out, "agent %s</small>", agent_status_name(vm->total->agent));
}

static void write_episodes(FILE *out, const struct page *page)
{
    fputs(page->episodes.count ? "<section id=\"episodes\"><h2>Episodes</h2><ul>\n" : "", out);
    VEC_EACH(each, &page->episodes) {
        const struct episode *episode = each->episode;
        char time[CLOCK_TEXT_SIZE], length[TEXT_NUMBER_SIZE], text[CAUSE_ADVICE_SIZE];
        fprintf(out,
                "<li><a href=\"#vm%td\" data-from=\"%" PRIu64 "\" data-to=\"%" PRIu64 "\">%.19sZ, for %s</a>",
                each->vm - page->vms.items, episode->from_ns / NS_PER_MS, episode->to_ns / NS_PER_MS,
                clock_format(episode->from_ns + NS_PER_SECOND / 2, time),
                text_duration(episode->span_ns, length));
        cause_describe(&episode->cause, episode->target[0] ? episode->target : NULL, text, sizeof text);
        write_between(out, " <b>", each->vm->total->vm.name, "</b>: ");
        write_between(out, "", text, ".</li>\n");
    }
    if (page->episodes_left_out)
        fprintf(out, "<li class=\"quiet\">and %zu smaller ones</li>", page->episodes_left_out);
    fputs(page->episodes.count ? "</ul></section>\n" : "", out);
}

/* With many VMs, each one's causes can be unfolded. */
static void write_causes(FILE *out, const struct page *page)
{
    fputs("<section id=\"causes\"><h2>Causes</h2>\n", out);
    VEC_EACH(vm, &page->vms) {
        fputs(vm - page->vms.items < CAUSES_UNFOLDED ? "<details open>" : "<details>", out);
        write_between(out, "<summary>", vm->total->vm.name, "");
        write_state(out, page, vm);
        fputs("</summary><div>", out);
        for (size_t i = 0; i < MIN(vm->targets.count, (size_t)PAGE_STACKED_MAX); i++)
            if (target_is_worth_showing(vm->total, vm->targets.items[i]))
                write_answer(out, page, vm, vm->targets.items[i]);
        write_answer(out, page, vm, NULL);
        fputs("</div></details>\n", out);
    }
    fputs("</section>\n", out);
}

static void write_findings(FILE *out, const struct page *page)
{
    bool any = false;
    fputs("<section id=\"findings\"><h2>Findings</h2><ul>\n", out);
    VEC_EACH(vm, &page->vms) {
        any |= vm->total->findings.count || vm->passing.count;
        VEC_EACH(finding, &vm->total->findings)
            write_finding(out, page, vm, finding, NULL);
    }
    VEC_EACH(vm, &page->vms)
        VEC_EACH(found, &vm->passing)
            if (!total_has(vm, found->first.code))
                write_finding(out, page, vm, &found->first, found);
    fprintf(out, "</ul>%s</section>\n", any ? "" : "<p class=\"quiet\">None in what was measured.</p>");
}

static void write_identity(FILE *out, const struct vm_snapshot *vm)
{
    write_between(out, "<h2>", vm->vm.name, "</h2><p class=\"quiet\">");
    if (vm->vm.vcpus)
        fprintf(out, "%" PRIu32 " vCPU%s &middot; ", vm->vm.vcpus, vm->vm.vcpus == 1 ? "" : "s");
    if (vm->vm.pid)
        fprintf(out, "pid %" PRIu32 " &middot; ", vm->vm.pid);
    if (vm->vm.state == VM_STATE_PAUSED)
        fputs("paused at the end &middot; ", out);
    fprintf(out, "agent %s &middot; vPMU %s", agent_status_name(vm->agent),
            vpmu_status_name(vm->vpmu.status));
    if (vm->vpmu.reason[0])
        write_between(out, " (", vm->vpmu.reason, ")");
    char alias[VM_NAME_SIZE];
    for (size_t cursor = 0; vm_next_alias(&vm->vm, &cursor, alias);)
        write_between(out, " &middot; also called ", alias, "");
    write_between(out, " &middot; id ", vm->vm.id, "</p>\n");
}

static void write_host_side(FILE *out, const struct vm_snapshot *vm)
{
    if (!vm->has_host && !vm->has_exits) {
        fputs("<p class=\"quiet\">The host's side was not measured.</p>\n", out);
        return;
    }
    fputs("<dl>", out);
    FIGURES_EACH(figure, SHOWN_IN_PAGE, false) {
        fputs("<div>", out);
        write_title(out, "dt", figure->id);
        write_figure(out, "dd", figure->id, vm, NULL);
        fputs("</div>", out);
    }
    fputs("</dl>\n", out);
    for (size_t i = 0; i < vm->exits.reasons.count && i < REASONS_SHOWN; i++) {
        const struct exit_reason *reason = &vm->exits.reasons.items[i];
        write_between(out, i ? ", " : "<p class=\"quiet\">Exits: ", reason->name, "");
        fprintf(out, "&nbsp;%.1f%%", 100.0 * (double)reason->count / (double)MAX(vm->exits.total, 1));
    }
    fputs(vm->exits.reasons.count ? "</p>\n" : "", out);
}

static void write_targets(FILE *out, const struct page_vm *vm)
{
    if (!vm->targets.count)
        return;
    fputs("<table><thead><tr><th>TARGET</th>", out);
    FIGURES_EACH(figure, SHOWN_IN_PAGE, true)
        write_title(out, "th", figure->id);
    fputs("</tr></thead><tbody>\n", out);
    VEC_EACH(target, &vm->targets) {
        fprintf(out, "<tr data-target=\"%td\"><th>", target - vm->targets.items);
        markup_text(out, (*target)->name);
        if ((*target)->incomplete != INCOMPLETE_NONE)
            write_between(out, " <small>may be low: ", incomplete_name((*target)->incomplete), "</small>");
        char span[TEXT_NUMBER_SIZE];
        if (derived_ratio((*target)->span_ns, vm->total->span_ns) < 0.9)
            write_between(out, " <small>over only ", text_duration((*target)->span_ns, span), "</small>");
        double stolen = derived_ratio((*target)->stolen_ns, (*target)->span_ns);
        if (stolen >= LEAST_STOLEN_CPUS)
            fprintf(out, " <small>%.2f of its CPU was stolen by the host</small>", stolen);
        fputs("</th>", out);
        FIGURES_EACH(figure, SHOWN_IN_PAGE, true)
            write_figure(out, "td", figure->id, vm->total, *target);
        fputs("</tr>\n", out);
    }
    fputs("</tbody></table>\n", out);
    if (vm->targets.count < vm->total->targets.count)
        fprintf(out, "<p class=\"quiet\">These are the busiest %zu of %zu targets.</p>\n", vm->targets.count,
                vm->total->targets.count);
}

static void write_head(FILE *out, const struct page *page, const struct page_heading *heading)
{
    fputs("<!DOCTYPE html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\n"
          "<meta http-equiv=\"Content-Security-Policy\""
          " content=\"default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'\">\n"
          "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n",
          out);
    write_between(out, "<title>", heading->title, " - vmperf</title>\n");
    fprintf(out, "<style>\n%s", page_style);
    for (enum cause_id id = 0; id < CAUSE_COUNT; id++)
        fprintf(out, ".%s { --part: %s; }\n", cause_table[id].code, cause_table[id].colour);
    fputs("</style></head><body>\n", out);
    write_between(out, "<header><h1>", heading->title, "</h1>\n");
    write_between(out, "<p class=\"quiet\">Recorded on ", heading->host, "<br>");
    write_between(out, "", heading->span, "</p>\n");
    if (heading->caveat[0])
        write_between(out, "<p class=\"warning\">Note: ", heading->caveat, ".</p>\n");
    char from[CLOCK_TEXT_SIZE], to[CLOCK_TEXT_SIZE];
    VEC_EACH(gap, page->span.gaps)
        fprintf(out, "<p class=\"warning\">There is no data from %s to %s.</p>\n",
                clock_format(gap->from_ns, from), clock_format(gap->to_ns, to));
    if (page->vms_left_out)
        fprintf(out,
                "<p class=\"warning\">%zu more VMs did not fit on this page: choose them with --vm.</p>\n",
                page->vms_left_out);
    fputs("</header>\n", out);
}

void page_write(FILE *out, const struct page *page, const struct page_heading *heading)
{
    write_head(out, page, heading);
    write_causes(out, page);
    write_episodes(out, page);
    write_findings(out, page);
    VEC_EACH(vm, &page->vms) {
        fprintf(out, "<section class=\"vm\" id=\"vm%td\">", vm - page->vms.items);
        write_identity(out, vm->total);
        fputs("<div class=\"totals\">", out);
        write_host_side(out, vm->total);
        write_targets(out, vm);
        fputs(
            "</div><div class=\"charts\"><noscript>The charts need JavaScript.</noscript></div></section>\n",
            out);
    }
    fputs("<footer class=\"quiet\">A gap or a - was not measured; ~ marks an estimate.", out);
    if (page->intervals_per_point > 1)
        fprintf(out,
                " Each step is the mean of %zu intervals, in a band from the lowest to the highest of them;"
                " a faint one has a gap in it. %s",
                page->intervals_per_point,
                page->has_detail ? "Zoom in to see each interval."
                                 : "For each interval, make a page of a shorter span or of fewer VMs.");
    fputs(" Times are in UTC.</footer>\n<script type=\"application/json\" id=\"data\">", out);
    chart_data_write(out, page);
    fprintf(out, "</script>\n<script>\n%s</script></body></html>\n", page_script);
}
