/* A picture with no script, for where a page cannot go: a ticket, a document, a chat. */
#include "base/text.h"
#include "views/flame/formats.h"
#include "views/flame/palette.h"
#include "views/markup/markup.h"

enum {
    WIDTH = 1200,
    MARGIN = 16,
    GRAPH_WIDTH = WIDTH - 2 * MARGIN,
    ROW = 18,
    TITLE_HEIGHT = 44,
    LEGEND_HEIGHT = 36,
    NOTE_CHARACTERS = 185,
};

#define NARROWEST_FRAME 0.3
#define CHARACTER_WIDTH 6.7

static double width_of(const struct report *report, const struct report_frame *frame)
{
    return GRAPH_WIDTH * (double)frame->weight / (double)report->frames.items[0].weight;
}

static size_t bytes_of_characters(const char *text, size_t count)
{
    size_t length = 0;
    for (; text[length]; length++)
        if ((text[length] & 0xc0) != 0x80 && count-- == 0)
            break;
    return length;
}

static void write_shortened(FILE *out, const char *text, size_t room)
{
    char shortened[FRAME_TEXT_SIZE];
    bool whole = !text[bytes_of_characters(text, room)];
    TEXT_FORMAT(shortened, "%.*s", (int)bytes_of_characters(text, whole ? room : room - 1), text);
    markup_text(out, shortened);
    fputs(whole ? "" : "…", out);
}

static void write_frame(FILE *out, const struct report *report, const struct report_frame *frame, double x,
                        int y)
{
    const struct frame_name *name = report_name(report, frame->name);
    double width = width_of(report, frame);
    char number[TEXT_NUMBER_SIZE];
    fputs("<g><title>", out);
    markup_text(out, name->text);
    if (report->off_cpu)
        fprintf(out, " (%s asleep", report_time_asleep(frame->weight, number));
    else
        fprintf(out, " (%s sample%s", text_thousands(frame->samples, number), frame->samples == 1 ? "" : "s");
    fprintf(out, ", %.2f%%)</title>", 100 * width / GRAPH_WIDTH);
    fprintf(out, "<rect x=\"%.1f\" y=\"%d\" width=\"%.1f\" height=\"%d\" rx=\"2\" fill=\"#%06x\"/>", x, y,
            width > 2 ? width - 0.7 : width, ROW - 1, palette_colour(name));
    double room = (width - 7) / CHARACTER_WIDTH;
    if (room >= 3) {
        fprintf(out, "<text x=\"%.1f\" y=\"%d\">", x + 4, y + 12);
        write_shortened(out, name->text, (size_t)room);
        fputs("</text>", out);
    }
    fputs("</g>\n", out);
}

static void write_frames(FILE *out, const struct report *report, int bottom)
{
    double next_x[REPORT_DEPTH_MAX + 2] = {MARGIN};
    fputs("<g font-family=\"DejaVu Sans Mono, Menlo, Consolas, monospace\" font-size=\"11\" "
          "fill=\"#1c1917\">\n",
          out);
    VEC_EACH(frame, &report->frames) {
        double x = next_x[frame->depth + 1] = next_x[frame->depth];
        next_x[frame->depth] += width_of(report, frame);
        if (width_of(report, frame) >= NARROWEST_FRAME)
            write_frame(out, report, frame, x, bottom - (int)(frame->depth + 1) * ROW);
    }
    fputs("</g>\n", out);
}

/* SVG does not wrap text. Returns false when nothing is left. */
static bool take_line(const char **rest, char line[PROFILE_NOTE_SIZE])
{
    size_t length = bytes_of_characters(*rest, NOTE_CHARACTERS);
    const char *space = (*rest)[length] ? memrchr(*rest, ' ', length) : NULL;
    if (space)
        length = (size_t)(space + 1 - *rest);
    text_format(line, PROFILE_NOTE_SIZE, "%.*s", (int)length, *rest);
    *rest += length;
    return length > 0;
}

static void write_guest(FILE *out, const struct report_guest *guest, int *y)
{
    fprintf(out, "<text x=\"%d\" y=\"%d\"><tspan font-weight=\"bold\">", MARGIN, *y += ROW);
    markup_text(out, guest->name);
    fputs("</tspan>", out);
    VEC_EACH(fact, &guest->facts) {
        fprintf(out, "<tspan dx=\"18\" fill=\"#6b7280\">%s </tspan><tspan>", fact->label);
        markup_text(out, fact->value);
        fputs("<title>", out);
        markup_text(out, fact->detail);
        fputs("</title>", out);
        fputs("</tspan>", out);
    }
    fputs("</text>\n", out);
    VEC_EACH(note, &guest->notes) {
        char line[PROFILE_NOTE_SIZE];
        for (const char *rest = note->text; take_line(&rest, line);) {
            fprintf(out, "<text x=\"%d\" y=\"%d\" font-size=\"11\" fill=\"#9a3412\">", MARGIN, *y += ROW);
            markup_text(out, line);
            fputs("</text>\n", out);
        }
    }
}

static size_t count_lines(const struct report_guest *guest)
{
    size_t lines = 1;
    char line[PROFILE_NOTE_SIZE];
    VEC_EACH(note, &guest->notes)
        for (const char *rest = note->text; take_line(&rest, line);)
            lines++;
    return lines;
}

static void write_heading(FILE *out, const struct report *report)
{
    char span[128];
    fprintf(out, "<text x=\"%d\" y=\"30\" font-size=\"18\" font-weight=\"bold\">", MARGIN);
    write_shortened(out, report->title, 80);
    fprintf(out, "</text>\n<text x=\"%d\" y=\"30\" text-anchor=\"end\" fill=\"#6b7280\">%s</text>\n",
            WIDTH - MARGIN, flame_describe_span(report, span, sizeof span));
    int y = TITLE_HEIGHT - 8;
    VEC_EACH(guest, &report->guests)
        write_guest(out, guest, &y);
}

static void write_legend(FILE *out, int y)
{
    int x = MARGIN;
    for (const enum frame_kind *kind = palette_legend; *kind != FRAME_FILE; kind++) {
        struct palette_key key = palette_key_of(*kind);
        fprintf(out, "<rect x=\"%d\" y=\"%d\" width=\"11\" height=\"11\" rx=\"2\" fill=\"#%06x\"/>", x,
                y - 10, key.colour);
        fprintf(out, "<text x=\"%d\" y=\"%d\" fill=\"#6b7280\">%s</text>\n", x + 16, y, key.label);
        x += 36 + 7 * (int)strlen(key.label);
    }
}

void flame_write_svg(FILE *out, const struct report *report)
{
    size_t lines = 0, depth = 0;
    VEC_EACH(guest, &report->guests)
        lines += count_lines(guest);
    VEC_EACH(frame, &report->frames)
        if (width_of(report, frame) >= NARROWEST_FRAME)
            depth = MAX(depth, frame->depth);
    int bottom = TITLE_HEIGHT + 8 + (int)(lines + depth + 1) * ROW, height = bottom + LEGEND_HEIGHT;

    fprintf(out,
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" viewBox=\"0 0 %d %d\" "
            "font-family=\"system-ui, sans-serif\" font-size=\"12\" fill=\"#111827\">\n"
            "<rect width=\"100%%\" height=\"100%%\" fill=\"#ffffff\"/>\n",
            WIDTH, height, WIDTH, height);
    write_heading(out, report);
    write_frames(out, report, bottom);
    write_legend(out, bottom + 22);
    fputs("</svg>\n", out);
}
