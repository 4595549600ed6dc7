#include "views/top/canvas.h"

#include <langinfo.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/text.h"

void canvas_deinit(struct canvas *canvas)
{
    VEC_FREE(&canvas->cells);
}

void canvas_reset(struct canvas *canvas, int width, int height)
{
    *canvas = (struct canvas){.width = width, .height = height, .cells = canvas->cells, .bottom = height};
    canvas->cells.count = 0;
    for (int i = 0; i < width * height; i++)
        VEC_PUSH(&canvas->cells, ((struct cell){L' ', STYLE_PLAIN}));
}

/* NULL if it is out of sight. */
static struct cell *current_line(const struct canvas *canvas)
{
    bool visible = canvas->row >= MAX(canvas->top, 0) && canvas->row < MIN(canvas->bottom, canvas->height);
    return visible && canvas->width > 0 ? canvas->cells.items + canvas->row * canvas->width : NULL;
}

static bool has_unicode(void)
{
    return text_equal(nl_langinfo(CODESET), "UTF-8");
}

static void put(struct canvas *canvas, enum style style, wchar_t character)
{
    struct cell *line = current_line(canvas);
    int width = wcwidth(character);
    if (line && canvas->column + width <= canvas->width)
        for (int i = 0; i < width; i++)
            line[canvas->column + i] = (struct cell){i ? 0 : character, style};
    canvas->column += width;
}

/* Takes one character off the text. The result is one or two columns wide. */
static wchar_t next_character(const char **text)
{
    wchar_t character;
    mbstate_t state = {0};
    size_t length = mbrtowc(&character, *text, strnlen(*text, 4), &state);
    if (length >= 1 && length <= 4 && wcwidth(character) > 0) {
        *text += length;
        return character;
    }
    do
        ++*text;
    while ((**text & 0xc0) == 0x80);
    return L'?';
}

static int width_of(const char *text, const char *end)
{
    int width = 0;
    while (text < end)
        width += wcwidth(next_character(&text));
    return width;
}

static void put_text(struct canvas *canvas, enum style style, const char *text, const char *end)
{
    while (text < end)
        put(canvas, style, next_character(&text));
}

static void pad_to(struct canvas *canvas, int column)
{
    while (canvas->column < column)
        put(canvas, STYLE_PLAIN, L' ');
}

void canvas_print(struct canvas *canvas, enum style style, const char *format, ...)
{
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    put_text(canvas, style, text, strchr(text, '\0'));
}

void canvas_left(struct canvas *canvas, enum style style, int width, const char *text)
{
    const char *end = strchr(text, '\0');
    int start = canvas->column, left = width_of(text, end);
    if (left > width) {
        /* Names of VMs and processes tend to differ at their ends. */
        while (text < end && canvas->column - start < width / 2 - 1) {
            wchar_t character = next_character(&text);
            put(canvas, style, character);
            left -= wcwidth(character);
        }
        put(canvas, style, has_unicode() ? L'…' : L'~');
        while (text < end && canvas->column + left > start + width)
            left -= wcwidth(next_character(&text));
    }
    put_text(canvas, style, text, end);
    pad_to(canvas, start + width + 1);
}

void canvas_right(struct canvas *canvas, enum style style, int width, const char *text)
{
    int used = MIN(width, width_of(text, strchr(text, '\0')));
    pad_to(canvas, canvas->column + width - used);
    canvas_left(canvas, style, used, text);
}

void canvas_paragraph(struct canvas *canvas, enum style style, const char *text)
{
    int indent = canvas->column;
    while (*text) {
        const char *end = text + strcspn(text, " \n");
        if (canvas->column > indent && canvas->column + width_of(text, end) > canvas->width) {
            canvas_end_line(canvas);
            pad_to(canvas, indent);
        }
        put_text(canvas, style, text, end);
        if (*end == '\n') {
            canvas_end_line(canvas);
            pad_to(canvas, indent);
        } else {
            put(canvas, STYLE_PLAIN, L' ');
        }
        text = end + (*end != '\0');
    }
    canvas_end_line(canvas);
}

void canvas_sparkline(struct canvas *canvas, const float *values, int count, double full)
{
    const wchar_t *levels = has_unicode() ? L"▁▂▃▄▅▆▇█" : L"_.-=+*%#";
    for (int i = 0; i < count; i++) {
        double share = full > 0 ? fmin(fmax(values[i] / full, 0), 1) : 0;
        put(canvas, STYLE_ACCENT, isnan(values[i]) ? L' ' : levels[lround(share * 7)]);
    }
    put(canvas, STYLE_PLAIN, L' ');
}

void canvas_restyle_line(struct canvas *canvas, enum style style)
{
    struct cell *line = current_line(canvas);
    for (int i = 0; line && i < canvas->width; i++)
        line[i].style = style;
}

void canvas_end_line(struct canvas *canvas)
{
    canvas->row++;
    canvas->column = 0;
}
