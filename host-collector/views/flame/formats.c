#include "views/flame/formats.h"

#include "base/clock.h"
#include "base/text.h"

static const struct flame_format formats[] = {
    {".html", flame_write_html, false},
    {".svg", flame_write_svg, false},
    {".folded", flame_write_folded, false},
    {".pb.gz", flame_write_pprof, true},
};

const struct flame_format *flame_format_of(const char *path)
{
    for (size_t i = 0; i < ARRAY_COUNT(formats); i++)
        if (text_ends_with(path, formats[i].ending))
            return &formats[i];
    return NULL;
}

const char *flame_describe_span(const struct report *report, char *text, size_t size)
{
    char length[TEXT_NUMBER_SIZE], start[CLOCK_TEXT_SIZE];
    text_format(text, size, "%s from %s", text_duration(report->span_ns, length),
                clock_format(report->wall_ns, start));
    return text;
}
