/* Draws the view. It does no I/O, and changes only the view's scrolling. */
#pragma once

#include "views/top/canvas.h"
#include "views/top/view.h"

/* The whole screen, onto a canvas that has been reset. */
void draw_screen(struct view *view, struct canvas *canvas);

/* The parts, each from the canvas's current line on. */
/* Returns the number of rows that are left below. */
int draw_list(struct view *view, struct canvas *canvas);
void draw_vm(const struct view *view, const struct vm_snapshot *vm, struct canvas *canvas);
/* With `details`, also the lines under each target: its other events, its processes, why it may be low. */
void draw_targets(const struct view *view, const struct vm_snapshot *vm, bool details, struct canvas *canvas);

/* What the parts share. Each of the last three fills a field of a table. */
enum {
    DRAW_NUMBER_WIDTH = 7
};

enum style draw_agent_style(enum agent_status status);
enum style draw_vpmu_style(enum vpmu_status status);
/* A count as a rate, with "~" before an estimate; or its status, where it has no number to believe. */
void draw_rate(struct canvas *canvas, const struct event_count *event, uint64_t span_ns);
void draw_number(struct canvas *canvas, int width, enum rate_unit unit, double value);
void draw_column(struct canvas *canvas, int width, enum figure_id id, const struct view_row *row);
/* Scaled to its own peak, but not to less than is worth a look. */
void draw_history(const struct view *view, struct canvas *canvas, int width, enum figure_id id,
                  const struct view_row *row);
