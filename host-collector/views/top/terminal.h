/* The terminal, through ncurses: it shows a canvas, gives keys, and is put back as it was on any exit. */
#pragma once

#include <uv.h>

#include "base/error.h"
#include "views/top/canvas.h"

struct terminal;

struct terminal_hooks {
    void *context;
    void (*key)(void *context, int key); /* a byte or an enum view_key */
    void (*stale)(void *context);        /* draw again: keys have come, or the size has changed */
    void (*ended)(void *context);        /* the terminal has gone, or a signal asks to quit */
};

/*
 * Reads the locale and the terminal's description, so call it while the user's own files can be read. The
 * screen stays as it is. Standard input and output must be a terminal. There can be only one.
 */
struct terminal *terminal_create(struct error *error);
/* If it was started, stop it first and let the loop run. */
void terminal_destroy(struct terminal *terminal);

/* Takes over the screen, and gives it back. */
void terminal_start(struct terminal *terminal, uv_loop_t *loop, const struct terminal_hooks *hooks);
void terminal_stop(struct terminal *terminal);

/* A blank canvas of the screen's size, which terminal_show then shows. */
struct canvas *terminal_canvas(struct terminal *terminal);
void terminal_show(struct terminal *terminal);
