/* One page that needs nothing else. The heading is written here; flame.js draws the rest from the data. */
#include <inttypes.h>

#include "views/flame/formats.h"
#include "views/flame/idle_waits.h"
#include "views/flame/palette.h"
#include "views/flame/ranking.h"
#include "views/markup/markup.h"

extern const char flame_script[], flame_style[];

static void write_element(FILE *out, const char *tag, const char *class_name, const char *text)
{
    fprintf(out, "<%s class=\"%s\">", tag, class_name);
    markup_text(out, text);
    fprintf(out, "</%s>", tag);
}

static void write_guest(FILE *out, const struct report *report, const struct report_guest *guest)
{
    fputs("<section class=\"guest\">", out);
    if (report->guests.count > 1)
        write_element(out, "h2", "vm", guest->name);
    fputs("<dl>", out);
    VEC_EACH(fact, &guest->facts) {
        fputs("<div>", out);
        write_element(out, "dt", "label", fact->label);
        write_element(out, "dd", "value", fact->value);
        write_element(out, "dd", "detail", fact->detail);
        fputs("</div>", out);
    }
    fputs("</dl>", out);
    VEC_EACH(note, &guest->notes)
        write_element(out, "p", "note", note->text);
    fputs("</section>\n", out);
}

static void write_body(FILE *out, const struct report *report)
{
    char span[128];
    fputs("<header>", out);
    write_element(out, "h1", "title", report->title);
    write_element(out, "span", "span", flame_describe_span(report, span, sizeof span));
    fputs("</header>\n<div id=\"guests\">", out);
    VEC_EACH(guest, &report->guests)
        write_guest(out, report, guest);
    fputs(
        "</div>\n<nav><input id=\"search\" type=\"search\" placeholder=\"Search functions ( / )\" "
        "aria-label=\"Search functions\" spellcheck=\"false\">"
        "<button id=\"next\" disabled>Next match</button><button id=\"out\" disabled>Zoom out</button>"
        "<button id=\"reset\" disabled>Reset zoom</button><output id=\"matched\"></output><ul id=\"legend\">",
        out);
    for (const enum frame_kind *kind = palette_legend; *kind != FRAME_FILE; kind++) {
        struct palette_key key = palette_key_of(*kind);
        fprintf(out, "<li><i style=\"background:#%06x\"></i>%s</li>", key.colour, key.label);
    }
    fputs("</ul></nav>\n<noscript>The graph needs JavaScript. For a plain picture, write an .svg "
          "file.</noscript>\n"
          "<div><div id=\"view\"><div id=\"graph\" tabindex=\"0\" role=\"application\" "
          "aria-label=\"Flame graph\" aria-describedby=\"help\"></div></div>"
          "<div id=\"selection\" aria-live=\"polite\"></div></div><div id=\"tip\" hidden></div>\n"
          "<p id=\"help\"><span class=\"keys\">Click a frame to zoom. In the graph, the arrow keys select a "
          "frame, "
          "Enter zooms in, Backspace zooms out, and Esc resets.</span>"
          "<span class=\"touch\">Tap a frame for its figures, and again to zoom.</span></p>\n",
          out);
    fprintf(out,
            "<h2 id=\"ranking-title\"></h2><table id=\"ranking\"><thead><tr><th>Self<th>Total<th>%s"
            "<th>Function<th>File</thead><tbody></tbody></table>\n",
            report->off_cpu ? "Asleep" : "Samples");
}

/* For each frame, the index of the one whose own time its time asleep is, and whether it waits for work. */
static void write_sleeps(FILE *out, const struct report *report)
{
    struct report busy = *report;
    size_t owners[REPORT_DEPTH_MAX + 1] = {0};
    VEC_UNSHARE(&busy.frames);
    idle_waits_remove(&busy);
    fputs("],\n\"sleeps\":[", out);
    for (size_t i = 0; i < report->frames.count; i++) {
        const struct report_frame *frame = &report->frames.items[i];
        size_t owner = i ? owners[frame->depth - 1] : 0;
        owners[frame->depth] =
            i && ranking_passes_time_on(report, frame->name, report->frames.items[owner].name) ? owner : i;
        fprintf(out, "%s%zu,%d", i ? "," : "", owners[frame->depth],
                busy.frames.items[i].self_weight < frame->self_weight);
    }
    VEC_FREE(&busy.frames);
}

/* "names" has [text, file, colour]; "frames" has a name, a depth, samples and a weight for each in turn. */
static void write_data(FILE *out, const struct report *report)
{
    fprintf(out, "<script id=\"data\" type=\"application/json\">{\"offCpu\":%d,\"names\":[", report->off_cpu);
    VEC_EACH(name, &report->tree.names) {
        fputs(name == report->tree.names.items ? "[" : ",\n[", out);
        markup_script_string(out, name->text);
        fprintf(out, ",%" PRIu32 ",\"#%06x\"]", name->file, palette_colour(name));
    }
    fputs("],\n\"frames\":[", out);
    VEC_EACH(frame, &report->frames)
        fprintf(out, "%s%" PRIu32 ",%" PRIu32 ",%" PRIu64 ",%" PRIu64, frame->depth ? "," : "", frame->name,
                frame->depth, frame->self_samples,
                report->period_ns ? frame->self_samples : frame->self_weight);
    if (report->off_cpu)
        write_sleeps(out, report);
    fputs("]}</script>\n", out);
}

void flame_write_html(FILE *out, const struct report *report)
{
    fputs("<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
          "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
          "<meta http-equiv=\"Content-Security-Policy\" "
          "content=\"default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'\">\n<title>",
          out);
    markup_text(out, report->title);
    fprintf(out, " - vmperf profile</title>\n<style>\n%s</style>\n<body>\n", flame_style);
    write_body(out, report);
    write_data(out, report);
    fprintf(out, "<script>\n%s</script>\n</body>\n</html>\n", flame_script);
}
