/* What `vmperf top` shows and how keys change it. It does no I/O. */
#pragma once

#include "views/top/history.h"

/* Beside these, a key is a byte of what was typed. */
enum view_key {
    VIEW_KEY_ENTER = '\n',
    VIEW_KEY_ESCAPE = 27,
    VIEW_KEY_BACKSPACE = 127,
    VIEW_KEY_UP = 256,
    VIEW_KEY_DOWN,
    VIEW_KEY_LEFT,
    VIEW_KEY_RIGHT,
    VIEW_KEY_PAGE_UP,
    VIEW_KEY_PAGE_DOWN,
    VIEW_KEY_HOME,
    VIEW_KEY_END,
};

enum view_overlay {
    OVERLAY_NONE,
    OVERLAY_HELP,
    OVERLAY_MESSAGES,
};

enum {
    VIEW_MESSAGES_MAX = 100,
    VIEW_BY_NAME = FIGURE_COUNT, /* in place of a column to sort by */
};

/* How one kind of row, VMs or targets, is chosen and ordered. */
struct view_order {
    int column;
    bool reversed; /* numbers fall and names rise, unless so */
    char filter[64];
};

struct view_row {
    const struct vm_snapshot *vm;
    const struct target_snapshot *target; /* NULL in a VM's row */
    const char *name;
    double value; /* of the column that is sorted by */
    bool reversed;
};

typedef VEC(struct view_row) view_row_vec;

struct view {
    struct snapshot interval;
    uint64_t interval_ns;
    struct history history;
    size_t missed;            /* intervals that came during the pause */
    struct vm_snapshot total; /* of the open VM, since the start; only its findings and its times are set */
    VEC(char *) messages;     /* the latest, oldest first */
    size_t unread;

    struct view_order vms, targets;
    /* The id of the VM under the cursor; empty until a key chooses one, and the cursor is on the first row.
     */
    char selected[VM_ID_SIZE];
    bool is_open; /* the selected VM's page is shown */
    enum view_overlay overlay;
    bool paused, typing, done;
    /* The first line in sight, which drawing keeps within the page, and the lines that fit. */
    int list_scroll, page_scroll, page_lines;
};

void view_init(struct view *view, uint64_t interval_ns);
void view_deinit(struct view *view);

/* Each copies what it needs. An interval is passed over while the view is paused. */
void view_take_interval(struct view *view, const struct snapshot *interval);
void view_take_totals(struct view *view, const struct snapshot *totals);
void view_take_message(struct view *view, const char *text);
void view_take_key(struct view *view, int key);
/* Whether the findings that it would show are older than its interval, or another VM's. */
bool view_wants_totals(const struct view *view);

/* Each replaces `rows` with those that pass the filter, in order. They are valid until the next interval. */
void view_vm_rows(const struct view *view, view_row_vec *rows);
void view_target_rows(const struct view *view, const struct vm_snapshot *vm, view_row_vec *rows);
/* The index of the row under the cursor; 0 if the selected VM is not among them. */
size_t view_cursor(const struct view *view, const view_row_vec *rows);
/* NULL if it has gone. */
const struct vm_snapshot *view_selected_vm(const struct view *view);
/* That of the page that is shown. */
struct view_order *view_current_order(struct view *view);
