#include "views/top/terminal.h"

#define NCURSES_WIDECHAR 1
#include <curses.h>
#include <fcntl.h>
#include <locale.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <time.h>
#include <unistd.h>

#include "base/text.h"
#include "views/top/view.h"

static const int watched_signals[] = {SIGWINCH, SIGTSTP, SIGHUP, SIGQUIT};
static const int fatal_signals[] = {SIGSEGV, SIGBUS,  SIGFPE,  SIGILL, SIGABRT,
                                    SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU};

struct terminal {
    SCREEN *screen;
    attr_t attributes[STYLE_COUNT];
    struct canvas canvas;
    struct terminal_hooks hooks;
    bool polling;
    uv_poll_t input;
    uv_signal_t signals[ARRAY_COUNT(watched_signals)];
};

/* All that the handler of a fatal signal needs. It is global because a handler is given no context. */
static struct {
    struct termios modes;
    char sequence[256];
    struct sigaction previous[NSIG];
} rescue;

static void on_fatal_signal(int number)
{
    ssize_t written = write(STDOUT_FILENO, rescue.sequence, strlen(rescue.sequence));
    (void)written;
    tcsetattr(STDIN_FILENO, TCSANOW, &rescue.modes);
    sigaction(number, &rescue.previous[number], NULL);
    raise(number);
}

static void arm_rescue(void)
{
    static const char *const capabilities[] = {"sgr0", "cnorm", "rmkx", "rmcup"};
    for (size_t i = 0; i < ARRAY_COUNT(capabilities); i++) {
        const char *sequence = tigetstr(capabilities[i]);
        if (sequence && !strstr(sequence, "$<"))
            TEXT_APPEND(rescue.sequence, "%s", sequence);
    }
    struct sigaction action = {.sa_handler = on_fatal_signal};
    for (size_t i = 0; i < ARRAY_COUNT(fatal_signals); i++)
        sigaction(fatal_signals[i], &action, &rescue.previous[fatal_signals[i]]);
}

static void choose_styles(struct terminal *terminal)
{
    static const struct {
        attr_t plain, coloured;
        short foreground, background;
    } styles[STYLE_COUNT] = {
        [STYLE_PLAIN] = {A_NORMAL, A_NORMAL, -1, -1},
        [STYLE_DIM] = {A_DIM, A_DIM, -1, -1},
        [STYLE_STRONG] = {A_BOLD, A_BOLD, -1, -1},
        [STYLE_GOOD] = {A_NORMAL, A_NORMAL, COLOR_GREEN, -1},
        [STYLE_WARNING] = {A_BOLD, A_NORMAL, COLOR_YELLOW, -1},
        [STYLE_BAD] = {A_BOLD, A_BOLD, COLOR_RED, -1},
        [STYLE_ACCENT] = {A_NORMAL, A_NORMAL, COLOR_CYAN, -1},
        [STYLE_BAR] = {A_UNDERLINE, A_NORMAL, COLOR_BLACK, COLOR_CYAN},
        [STYLE_SELECTED] = {A_REVERSE, A_REVERSE, -1, -1},
    };
    const char *no_color = getenv("NO_COLOR");
    bool colours =
        !(no_color && *no_color) && has_colors() && start_color() == OK && use_default_colors() == OK;
    for (int style = 0; style < STYLE_COUNT; style++) {
        bool paired = colours && styles[style].foreground >= 0 &&
                      init_pair((short)style, styles[style].foreground, styles[style].background) == OK;
        terminal->attributes[style] =
            paired ? styles[style].coloured | COLOR_PAIR(style) : styles[style].plain;
    }
}

struct terminal *terminal_create(struct error *error)
{
    setlocale(LC_CTYPE, "");
    tzset();
    tcgetattr(STDIN_FILENO, &rescue.modes);

    /* ncurses would handle these itself, in the helper processes that are forked next too. */
    static const int taken[] = {SIGINT, SIGTERM, SIGTSTP, SIGWINCH};
    struct sigaction before[ARRAY_COUNT(taken)];
    for (size_t i = 0; i < ARRAY_COUNT(taken); i++)
        sigaction(taken[i], NULL, &before[i]);
    SCREEN *screen = newterm(NULL, stdout, stdin);
    bool can_move = screen && tigetstr("cup");
    if (screen)
        endwin();
    for (size_t i = 0; i < ARRAY_COUNT(taken); i++)
        sigaction(taken[i], &before[i], NULL);

    if (!can_move) {
        const char *name = getenv("TERM");
        error_format(error, 0, "top cannot draw on a terminal of type \"%s\"; set TERM, or use vmperf stat",
                     name ? name : "");
        if (screen)
            delscreen(screen);
        return NULL;
    }
    struct terminal *terminal = NEW(struct terminal);
    terminal->screen = screen;
    return terminal;
}

void terminal_destroy(struct terminal *terminal)
{
    delscreen(terminal->screen);
    canvas_deinit(&terminal->canvas);
    free(terminal);
}

static int translate_key(int key)
{
    static const int pairs[][2] = {
        {KEY_UP, VIEW_KEY_UP},
        {KEY_DOWN, VIEW_KEY_DOWN},
        {KEY_LEFT, VIEW_KEY_LEFT},
        {KEY_RIGHT, VIEW_KEY_RIGHT},
        {KEY_PPAGE, VIEW_KEY_PAGE_UP},
        {KEY_NPAGE, VIEW_KEY_PAGE_DOWN},
        {KEY_HOME, VIEW_KEY_HOME},
        {KEY_END, VIEW_KEY_END},
        {KEY_ENTER, VIEW_KEY_ENTER},
        {'\r', VIEW_KEY_ENTER},
        {'\b', VIEW_KEY_BACKSPACE},
        {KEY_BACKSPACE, VIEW_KEY_BACKSPACE},
        {KEY_F(1), '?'},
        {KEY_F(10), 'q'},
    };
    for (size_t i = 0; i < ARRAY_COUNT(pairs); i++)
        if (pairs[i][0] == key)
            return pairs[i][1];
    return key < KEY_MIN ? key : 0;
}

static void on_input(uv_poll_t *input, int status, int events)
{
    struct terminal *terminal = input->data;
    if (status < 0 || events & UV_DISCONNECT || !isatty(STDIN_FILENO)) {
        uv_poll_stop(input);
        terminal->hooks.ended(terminal->hooks.context);
        return;
    }
    for (int key; (key = getch()) != ERR;) {
        if (key == ('L' & 0x1f))
            clearok(curscr, TRUE);
        else if (translate_key(key))
            terminal->hooks.key(terminal->hooks.context, translate_key(key));
    }
    terminal->hooks.stale(terminal->hooks.context);
}

static void follow_size(void)
{
    struct winsize size;
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row > 0 && size.ws_col > 0)
        resize_term(size.ws_row, size.ws_col);
    clearok(curscr, TRUE);
}

static void on_signal(uv_signal_t *handle, int number)
{
    struct terminal *terminal = handle->data;
    if (number == SIGHUP || number == SIGQUIT) {
        terminal->hooks.ended(terminal->hooks.context);
        return;
    }
    if (number == SIGTSTP) {
        endwin();
        raise(SIGSTOP);
        refresh();
    }
    follow_size();
    terminal->hooks.stale(terminal->hooks.context);
}

void terminal_start(struct terminal *terminal, uv_loop_t *loop, const struct terminal_hooks *hooks)
{
    terminal->hooks = *hooks;
    arm_rescue();
    refresh();
    choose_styles(terminal);
    cbreak();
    noecho();
    keypad(stdscr, TRUE);
    nodelay(stdscr, TRUE);
    set_escdelay(25);
    curs_set(0);
    follow_size();

    for (size_t i = 0; i < ARRAY_COUNT(watched_signals); i++) {
        uv_signal_init(loop, &terminal->signals[i]);
        terminal->signals[i].data = terminal;
        uv_signal_start(&terminal->signals[i], on_signal, watched_signals[i]);
    }
    /* libuv makes what it polls non-blocking, and the shell shares that flag: put it back at once. */
    int flags = fcntl(STDIN_FILENO, F_GETFL);
    terminal->polling = uv_poll_init(loop, &terminal->input, STDIN_FILENO) == 0;
    fcntl(STDIN_FILENO, F_SETFL, flags);
    terminal->input.data = terminal;
    if (terminal->polling)
        uv_poll_start(&terminal->input, UV_READABLE | UV_DISCONNECT, on_input);
}

void terminal_stop(struct terminal *terminal)
{
    endwin();
    for (size_t i = 0; i < ARRAY_COUNT(fatal_signals); i++)
        sigaction(fatal_signals[i], &rescue.previous[fatal_signals[i]], NULL);
    for (size_t i = 0; i < ARRAY_COUNT(watched_signals); i++)
        uv_close((uv_handle_t *)&terminal->signals[i], NULL);
    if (terminal->polling)
        uv_close((uv_handle_t *)&terminal->input, NULL);
}

struct canvas *terminal_canvas(struct terminal *terminal)
{
    canvas_reset(&terminal->canvas, COLS, LINES);
    return &terminal->canvas;
}

void terminal_show(struct terminal *terminal)
{
    const struct canvas *canvas = &terminal->canvas;
    erase();
    for (int i = 0; i < canvas->width * canvas->height; i++) {
        const struct cell *cell = &canvas->cells.items[i];
        if (!cell->character || (cell->character == L' ' && cell->style == STYLE_PLAIN))
            continue;
        attrset(terminal->attributes[cell->style]);
        mvaddnwstr(i / canvas->width, i % canvas->width, &cell->character, 1);
    }
    refresh();
}
