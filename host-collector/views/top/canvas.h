/* A screenful of styled characters, written line by line. It does no I/O; widths follow the C locale in
 * force. */
#pragma once

#include <wchar.h>

#include "base/vec.h"

enum style {
    STYLE_PLAIN,
    STYLE_DIM,
    STYLE_STRONG,
    STYLE_GOOD,
    STYLE_WARNING,
    STYLE_BAD,
    STYLE_ACCENT,
    STYLE_BAR, /* headings of tables */
    STYLE_SELECTED,
    STYLE_COUNT,
};

struct cell {
    wchar_t character; /* 0 in the right half of a wide one */
    enum style style;
};

struct canvas {
    int width, height;
    VEC(struct cell) cells; /* row after row */
    /* Where the next text goes. What falls outside the width, or the rows from `top` to before `bottom`, is
     * lost. */
    int row, column;
    int top, bottom;
};

void canvas_deinit(struct canvas *canvas);
/* Makes it blank, at that size, and starts at the top left. */
void canvas_reset(struct canvas *canvas, int width, int height);

/* What the locale cannot show becomes "?". */
void canvas_print(struct canvas *canvas, enum style style, const char *format, ...) PRINTF_LIKE(3);
/* In exactly `width` columns and a blank after them. Text that is too long loses its middle. */
void canvas_left(struct canvas *canvas, enum style style, int width, const char *text);
void canvas_right(struct canvas *canvas, enum style style, int width, const char *text);
/* Breaks lines at blanks and newlines, indents them to where the first starts, and ends the last. */
void canvas_paragraph(struct canvas *canvas, enum style style, const char *text);
/* One column for each value, as high as its share of `full`; NAN is a gap. A blank follows. */
void canvas_sparkline(struct canvas *canvas, const float *values, int count, double full);

/* Gives the whole of the current line one style. */
void canvas_restyle_line(struct canvas *canvas, enum style style);
void canvas_end_line(struct canvas *canvas);
